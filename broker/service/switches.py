"""The Switches service: disabling an agent or a user. Each method is the RPC of the same name in protos/."""

from contextlib import suppress
from functools import partial

from broker import wire
from broker.audit.terms import other_case
from broker.core import disabled, endings
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.disabled import Disabled, What
from broker.core.ledger import Ledger
from broker.core.people import require_duty, tenant_scope
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.state import Timer
from broker.service.runtime import TIMERS_AT_ONCE, Service
from broker.store.log import Log
from broker.v1 import switches_pb2 as pb
from broker.v1.broker_pb2 import Empty


class SwitchesApi:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def disable(self, person: Person, request: pb.SwitchRequest) -> pb.Switched:
        def disable(ledger: Ledger, authority: Authority) -> tuple[str, bool]:
            what, name, tenant = _subject(ledger, authority, person, request)
            if what == "agent" and name not in authority.policy.agents:
                raise Refusal(Reason.NOT_FOUND, "the policy has no such agent")
            disabled.disable(ledger, what, name, tenant, person.id, wire.text(request.note, "note"))
            return tenant, tenant_scope(authority, person, "operator") is None

        def hint(log: Log) -> str:
            of_tenant = tenant and sees_all_tenants and other_case(log, ["tenant"], tenant, None)
            return of_tenant or (request.user and other_case(log, ["user", "by"], request.user, tenant))

        tenant, sees_all_tenants = await self._service.decide(disable)
        done = pb.Switched(tenant=tenant, grants_ended=await self._end_affected())
        if tenant and not done.grants_ended:  # it may be meant in advance, or be a slip that leaves somebody at work
            with suppress(Refusal):  # the disabling stands, whatever ails the log
                await self._service.sealer.seal()
                if slip := await self._service.sealer.read(hint):
                    done.hint = slip
        return done

    async def enable(self, person: Person, request: pb.SwitchRequest) -> pb.Switched:
        def find(ledger: Ledger, authority: Authority) -> Disabled:
            what, name, tenant = _subject(ledger, authority, person, request)
            row = ledger.get(Disabled, disabled.row_id(tenant, what, name))
            if row is None:
                where = f"tenant {tenant}" if tenant else "all tenants"
                raise Refusal(Reason.NOT_FOUND, f"that {what} was not disabled for {where}")
            return row

        def enable(ledger: Ledger, authority: Authority) -> str:
            row = find(ledger, authority)
            disabled.enable(ledger, row, person.id, wire.text(request.note, "note"))
            return row.tenant

        await self._service.decide(find)
        ended = await self._end_affected()  # in case `disable` was cut short: no old grant may come back
        return pb.Switched(tenant=await self._service.decide(enable), grants_ended=ended)

    async def list_disabled(self, person: Person, request: Empty) -> pb.DisabledList:
        def listing(ledger: Ledger, authority: Authority) -> pb.DisabledList:
            tenant, found = tenant_scope(authority, person, "operator"), pb.DisabledList()
            for prefix in [""] if tenant is None else [disabled.row_id(""), disabled.row_id(tenant)]:
                for row in ledger.scan(Disabled, prefix):
                    found.disabled.add(what=row.what, name=row.name, tenant=row.tenant, by=row.by, at=row.at)
            return found

        return await self._service.decide(listing)

    async def _end_affected(self) -> int:
        """The grants are useless already. Ending them withdraws their approvals, and cancels their remote jobs."""
        after, total = "", 0
        while True:
            after, ended = await self._service.decide(partial(_end_page, after=after))
            total += ended
            if not after:
                return total


def _subject(ledger: Ledger, authority: Authority, person: Person, request: pb.SwitchRequest) -> tuple[What, str, str]:
    scope = tenant_scope(authority, person, "operator")
    if bool(request.agent) == bool(request.user):
        raise Refusal(Reason.INVALID_REQUEST, "name either an agent or a user")
    tenant = wire.name(request.tenant, "tenant", required=False) or scope or ""
    require_duty(authority, person, "operator", tenant, "no such tenant")
    if request.agent:
        return "agent", wire.name(request.agent, "agent"), tenant
    if not tenant:  # a guess would leave the user at work, and the operator sure of the opposite
        raise Refusal(Reason.INVALID_REQUEST, "name the user's tenant")
    return "user", wire.name(request.user, "user"), tenant


def _end_page(ledger: Ledger, authority: Authority, after: str) -> tuple[str, int]:
    """Every open task has one timer."""
    timers, ended = ledger.scan(Timer, after=after, limit=TIMERS_AT_ONCE), 0
    for timer in timers:
        root = Chain.load(ledger, authority, timer.task)
        grants = [root.grant, *endings.open_below(root)]
        for grant in grants:
            endings.end_if_disabled(root.at(grant.id))
        ended += sum(not grant.open for grant in grants)
    return timers[-1].id if len(timers) == TIMERS_AT_ONCE else "", ended
