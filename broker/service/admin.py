"""The Admin service: what approvers and operators call. Each method is the RPC of the same name in protos/."""

from broker import wire
from broker.core import breaker, endings, labels, outcomes, reviews
from broker.core.approvals import Approval
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.ledger import Ledger
from broker.core.people import require_duty, tenant_scope
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.state import TRACE_ID_LENGTH, Call, Grant, Handoff
from broker.service import views
from broker.service.runtime import Service
from broker.v1 import admin_pb2 as pb
from broker.v1.broker_pb2 import Empty

PAGE_SIZE = 100
SUMMARY_CHARS = 2000
_VERDICTS: dict[int, reviews.Verdict] = {
    pb.DecideApprovalRequest.VERDICT_APPROVE: "approve",
    pb.DecideApprovalRequest.VERDICT_EDIT: "edit",
    pb.DecideApprovalRequest.VERDICT_REJECT: "reject",
}


class AdminApi:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def list_approvals(self, person: Person, request: pb.ListApprovalsRequest) -> pb.Approvals:
        def page(ledger: Ledger, authority: Authority) -> pb.Approvals:
            rows = reviews.inbox(ledger, authority, person, request.after, PAGE_SIZE)
            found = pb.Approvals(next=rows[-1].id if len(rows) == PAGE_SIZE else "")
            for row in rows:
                view = _approval(*reviews.find(ledger, authority, person, row.approval))
                if len(view.args_json) + len(view.preview) > SUMMARY_CHARS:
                    view.args_json = view.preview = ""
                if view.state == "pending":
                    found.approvals.append(view)
            return found

        return await self._service.decide(page)

    async def get_approval(self, person: Person, request: pb.ApprovalRequest) -> pb.Approval:
        return await self._service.decide(
            lambda ledger, authority: _approval(*reviews.find(ledger, authority, person, request.id))
        )

    async def decide_approval(self, person: Person, request: pb.DecideApprovalRequest) -> pb.Approval:
        def decide(ledger: Ledger, authority: Authority) -> pb.Approval:
            chain, approval = reviews.find(ledger, authority, person, request.id)
            verdict = _VERDICTS.get(request.verdict)
            if verdict is None or (verdict == "edit") != bool(request.args_json):
                raise Refusal(Reason.INVALID_REQUEST, "give a verdict, and arguments only with an edit")
            endings.expire_if_overdue(chain)
            note = wire.text(request.note, "note")
            reviews.decide(chain, approval, person, verdict, request.args_json, request.payload, note)
            return _approval(chain, approval)

        return await self._service.decide(decide)

    async def get_task(self, person: Person, request: pb.TaskRequest) -> pb.Task:
        def task(ledger: Ledger, authority: Authority) -> pb.Task:
            root = _operated_on(ledger, authority, person, request.trace_id[:TRACE_ID_LENGTH])
            user = root.task.user
            view = pb.Task(trace_id=root.task.id, tenant=user.tenant, user=user.id, labels=labels.current(root))
            for grant in sorted([root.grant, *ledger.scan(Grant, root.task.id)], key=lambda grant: grant.issued_at):
                used, cap = wire.budget_from(grant.used), wire.budget_from(grant.cap)
                view.grants.add(grant_id=grant.id, agent=grant.agent, state=grant.state, used=used, cap=cap)
            for call in ledger.scan(Call, root.task.id):
                if call.state in ("running", "unknown") and not call.same_as:
                    view.unsettled_calls.add(
                        call_id=call.id, agent=call.agent, tool=call.tool, state=call.state, run=call.run
                    )
            return view

        return await self._service.decide(task)

    async def revoke(self, person: Person, request: pb.RevokeRequest) -> Empty:
        def revoke(ledger: Ledger, authority: Authority) -> None:
            chain = _operated_on(ledger, authority, person, request.grant_id)
            endings.end(chain, Reason.REVOKED, facts={"by": person.id}, text={"note": wire.text(request.note, "note")})

        await self._service.decide(revoke)
        return Empty()

    async def settle_call(self, person: Person, request: pb.SettleCallRequest) -> Empty:
        def settle(ledger: Ledger, authority: Authority) -> None:
            root = _operated_on(ledger, authority, person, request.call_id[:TRACE_ID_LENGTH])
            if not request.HasField("happened"):
                raise Refusal(Reason.INVALID_REQUEST, "say whether the call happened")
            note = wire.text(request.note, "note")
            report = outcomes.Report("done" if request.happened else "failed", request.result_json, message=note)
            outcomes.settle_by_operator(root, outcomes.find(root, request.call_id), request.run or 1, report, person.id)

        await self._service.decide(settle)
        return Empty()

    async def clear_labels(self, person: Person, request: pb.ClearLabelsRequest) -> Empty:
        def clear(ledger: Ledger, authority: Authority) -> None:
            tenant = _tenant(authority, person, request.tenant)
            labels.clear(ledger, tenant, request.conversation, person.id, wire.text(request.note, "note"))

        await self._service.decide(clear)
        return Empty()

    async def list_breakers(self, person: Person, request: Empty) -> pb.Breakers:
        def breakers(ledger: Ledger, authority: Authority) -> pb.Breakers:
            tenant = tenant_scope(authority, person, "operator")
            rows = ledger.scan(breaker.Breaker, "" if tenant is None else breaker.breaker_id(tenant, ""))
            return pb.Breakers(breakers=map(_breaker, rows))

        return await self._service.decide(breakers)

    async def reset_breaker(self, person: Person, request: pb.ResetBreakerRequest) -> pb.Breaker:
        def reset(ledger: Ledger, authority: Authority) -> pb.Breaker:
            return _breaker(breaker.reset(ledger, _tenant(authority, person, request.tenant), request.peer, person.id))

        return await self._service.decide(reset)


def _operated_on(ledger: Ledger, authority: Authority, person: Person, grant_id: str) -> Chain:
    tenant_scope(authority, person, "operator")
    chain = Chain.load(ledger, authority, grant_id)
    require_duty(authority, person, "operator", chain.task.user.tenant, Chain.MISSING)
    return chain


def _tenant(authority: Authority, person: Person, asked: str) -> str:
    tenant = asked or person.tenant
    require_duty(authority, person, "operator", tenant, "no such tenant")
    return tenant


def _approval(chain: Chain, approval: Approval) -> pb.Approval:
    request = chain.ledger.need(Handoff, chain.task.id).goal
    return pb.Approval(
        id=approval.id,
        state=views.pending_approval(chain, approval).state,
        trace_id=chain.task.id,
        tenant=chain.task.user.tenant,
        user=chain.task.user.id,
        chain=chain.agents,
        action=approval.action,
        args_json=approval.args,
        payload=approval.payload,
        why=approval.why,
        risks=approval.risks,
        labels=approval.labels,
        preview=approval.preview,
        request=request if len(request) <= SUMMARY_CHARS else request[:SUMMARY_CHARS] + "…",
        approved_by=approval.approved_by,
        reviewers=approval.rule.reviewers,
        not_requester=approval.rule.not_requester,
        edited=bool(approval.edit),
        created_at=approval.created_at,
        expires_at=approval.expires_at,
    )


def _breaker(row: breaker.Breaker) -> pb.Breaker:
    return pb.Breaker(tenant=row.tenant, peer=row.peer, state=row.state, failures=row.failures, opened_at=row.opened_at)
