"""The Broker service: what agents call. Each method is the RPC of the same name in protos/."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from broker import wire
from broker.core import (
    approvals,
    budget,
    calls,
    claims,
    delegation,
    endings,
    jsontext,
    outcomes,
    refusals,
    remote_requests,
    tasks,
)
from broker.core.approvals import Approval
from broker.core.authority import Authority
from broker.core.chain import Chain
from broker.core.handoffs import Content
from broker.core.ledger import Ledger
from broker.core.principals import User
from broker.core.reasons import Reason, Refusal
from broker.core.remote_requests import Sending
from broker.core.state import Claim, Grant, Outcome
from broker.identity.grants import GrantClaims
from broker.service import queries, views
from broker.service.runtime import Service, line_of
from broker.v1 import broker_pb2 as pb

_OUTCOMES: dict[int, outcomes.How] = {
    pb.ReportRequest.OUTCOME_DONE: "done",
    pb.ReportRequest.OUTCOME_FAILED: "failed",
    pb.ReportRequest.OUTCOME_UNKNOWN: "unknown",
    pb.ReportRequest.OUTCOME_TIMED_OUT: "timed_out",
    pb.ReportRequest.OUTCOME_INVALID_RESULT: "invalid_result",
}
_LOCAL_REFUSALS = (Reason.INVALID_ARGUMENTS, Reason.ARGUMENT_NOT_ALLOWED, Reason.TOO_LARGE)
_KEEP_WAITING = [wire.REASON_NUMBERS[reason] for reason in (Reason.STILL_RUNNING, Reason.APPROVAL_REQUIRED)]
MAX_ASKED_TOOLS = 10_000
MAX_NOTE_CHARS = 65_536


class AgentApi:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def start_task(self, agent: str, request: pb.StartTaskRequest) -> pb.Grant:
        service = self._service
        if not request.HasField("conversation"):
            raise Refusal(Reason.INVALID_REQUEST, 'conversation is required; send "" for a one-off')
        asked = tasks.TaskRequest(
            wire.name(request.id, "id"),
            wire.text(request.request, "request"),
            wire.name(request.conversation, "conversation", required=False),
            list(request.labels),
            wire.name(request.channel, "channel", required=False),
            request.traceparent[: wire.MAX_NAME_CHARS],
            wire.cap_from(request.budget),
        )
        signed_in: User | Refusal | None
        try:
            signed_in = await service.authenticator.user(request.user_token) if request.user_token else None
        except Refusal as refusal:
            signed_in = refusal

        def start(ledger: Ledger, authority: Authority) -> tuple[pb.Grant, GrantClaims]:
            user = None
            try:
                if isinstance(signed_in, Refusal):
                    raise signed_in
                user = signed_in or tasks.user_without_token(authority, agent)
                chain = tasks.start(ledger, authority, agent, user, asked)
            except Refusal as refusal:
                refusals.record_without_task(ledger, refusal, "start_task", agent, user)
                raise
            return views.grant(chain), service.claims(chain)

        grant, token_claims = await service.decide(start, line_of(agent, signed_in))
        grant.token = service.tokens.sign(token_claims)
        return grant

    async def accept(self, agent: str, request: pb.GrantRequest) -> pb.Grant:
        grant = await self._service.as_holder(agent, request.grant, "accept", views.grant)
        grant.token = request.grant
        return grant

    async def get_rules(self, agent: str, request: pb.GrantRequest) -> pb.Rules:
        def rules(chain: Chain) -> pb.Rules:
            rulebook = chain.authority.rulebook(chain.permissions())
            return pb.Rules(digest=rulebook.digest, rules=rulebook.encode())

        return await self._service.as_holder(agent, request.grant, "get_rules", rules)

    async def get_status(self, agent: str, request: pb.GrantRequest) -> pb.Status:
        return await self._service.as_holder(agent, request.grant, "get_status", views.status, must_be_open=False)

    async def finish(self, agent: str, request: pb.FinishRequest) -> pb.Empty:
        def finish(chain: Chain) -> None:
            match request.WhichOneof("outcome"):
                case "failure":
                    endings.give_up(chain, Reason.PEER_FAILED, request.failure[:MAX_NOTE_CHARS], failed=True)
                case "declined":
                    endings.give_up(chain, Reason.PEER_DECLINED, request.declined[:MAX_NOTE_CHARS], failed=None)
                case _:
                    endings.complete(chain, request.result_json, [_claim(claim) for claim in request.claims])

        await self._service.as_holder(agent, request.grant, "finish", finish, must_be_open=False)
        return pb.Empty()

    async def delegate(self, agent: str, request: pb.DelegateRequest) -> pb.Job:
        def delegate(chain: Chain) -> tuple[tuple[pb.Job, GrantClaims | None], Sending | None]:
            made = delegation.delegate(chain, _delegation_request(request), remote_requests.vet)
            view = (views.new_job if made.content else views.job)(made.job, request.id)
            return (view, self._claims(made.job)), remote_requests.first_sending(chain, made)

        callee = self._service.policy.agents.get(request.agent)
        admitted = self._service.as_holder(agent, request.grant, "delegate", delegate, target=request.agent)
        delivered = self._deliver(admitted)
        return self._signed(*await (asyncio.shield(delivered) if callee and callee.remote else delivered))

    async def get_job(self, agent: str, request: pb.JobRequest) -> pb.Job:
        def look(chain: Chain) -> tuple[tuple[pb.Job, GrantClaims | None], Sequence[str]]:
            job = chain.job(request.id)
            endings.expire_if_overdue(job)
            view = views.job(job, request.id)
            rows = (Grant.kind + job.grant.id, Outcome.kind + job.grant.id) if view.reason in _KEEP_WAITING else ()
            return (view, self._claims(job)), rows

        service = self._service
        return self._signed(
            *await service.poll(
                lambda: service.as_holder(agent, request.grant, "get_job", look, must_be_open=False), request.wait_ms
            )
        )

    async def reply_to_job(self, agent: str, request: pb.ReplyRequest) -> pb.Job:
        def reply(chain: Chain) -> tuple[pb.Job, Sending]:
            job, text = chain.job(request.id), wire.text(request.text, "text")
            if not job.grant.remote:
                raise Refusal(Reason.INVALID_REQUEST, "the job is not waiting for input")
            data = jsontext.decode(request.input_json.encode() or b"null", "input", Reason.INVALID_HANDOFF)
            reply_id = wire.name(request.reply_id, "reply_id")
            sending = remote_requests.later_message(chain, job, reply_id, Content(text, input=data), must_wait=True)
            return views.job(job, request.id), sending

        return await asyncio.shield(self._deliver(self._service.as_holder(agent, request.grant, "reply", reply)))

    async def cancel_job(self, agent: str, request: pb.JobRequest) -> pb.Job:
        def cancel(job: Chain) -> None:
            endings.expire_if_overdue(job)
            endings.end(job, Reason.CANCELLED)

        return await self._on_job(agent, request.grant, request.id, "cancel", cancel)

    async def check_claim(self, agent: str, request: pb.CheckClaimRequest) -> pb.Job:
        def check(job: Chain) -> None:
            claims.check_by_parent(job, request.claim, request.call_id, request.holds)

        return await self._on_job(agent, request.grant, request.id, "check_claim", check)

    async def admit(self, agent: str, request: pb.AdmitRequest) -> pb.Admission:
        service, tool, args = self._service, request.tool, request.args_json

        def admit(chain: Chain) -> calls.Admission:
            asked = calls.CallRequest(
                tool,
                args,
                wire.name(request.id, "id", required=False),
                wire.name(request.attempt, "attempt", required=False),
                request.rules_digest,
                _local_refusal(request) if request.local_refusal else None,
            )
            return calls.admit(chain, asked, service.read_secret)

        await queries.check_ahead(service, agent, request.grant, tool, args)
        leave = await service.as_holder(agent, request.grant, "call", admit, target=tool, args=args)
        return pb.Admission(
            call_id=leave.call_id,
            run=leave.run,
            args_json=leave.args.decode(),
            result_json=leave.result,
            secret=leave.secret,
            flags=leave.flags,
        )

    async def ask_ahead(self, agent: str, request: pb.AdmitRequest) -> pb.PendingApproval:
        def ask(chain: Chain) -> pb.PendingApproval:
            asked = calls.CallRequest(request.tool, request.args_json, wire.name(request.id, "id", required=False))
            try:
                calls.ask_ahead(chain, asked)
            except Refusal as refusal:
                if refusal.reason is Reason.APPROVAL_REQUIRED:
                    return views.pending_approval(chain, chain.ledger.need(Approval, refusal.approval_id))
            return pb.PendingApproval()

        await queries.check_ahead(self._service, agent, request.grant, request.tool, request.args_json)
        return await self._service.as_holder(agent, request.grant, "ask_ahead", ask)

    async def report(self, agent: str, request: pb.ReportRequest) -> pb.Empty:
        def report(chain: Chain) -> None:
            if request.outcome not in _OUTCOMES:
                raise Refusal(Reason.INVALID_REQUEST, "outcome is required")
            outcome = outcomes.Report(
                _OUTCOMES[request.outcome],
                request.result_json,
                wire.name(request.result_digest, "result_digest", required=False),
                request.error[:MAX_NOTE_CHARS],
                wire.text(request.notes_json, "notes_json"),
            )
            if request.run:
                outcomes.report(chain, request.call_id, request.run, outcome)
            else:
                outcomes.reconcile(chain, request.call_id, outcome, request.stopped_run)

        await self._service.as_holder(agent, request.grant, "report", report, must_be_open=not request.run)
        return pb.Empty()

    async def follow_approval(self, agent: str, request: pb.FollowApprovalRequest) -> pb.PendingApproval:
        def look(chain: Chain) -> tuple[pb.PendingApproval, Sequence[str]]:
            approval = approvals.follow(chain, request.approval_id, wire.text(request.preview, "preview"))
            view = views.pending_approval(chain, approval)
            return view, [Approval.kind + approval.id] if view.state == "pending" else []

        service = self._service
        return await service.poll(
            lambda: service.as_holder(agent, request.grant, "follow_approval", look, must_be_open=False),
            request.wait_ms,
        )

    async def reserve(self, agent: str, request: pb.SpendRequest) -> pb.Empty:
        await self._service.as_holder(
            agent, request.grant, "reserve", lambda chain: budget.reserve(chain, *_spend(request))
        )
        return pb.Empty()

    async def settle(self, agent: str, request: pb.SpendRequest) -> pb.Empty:
        await self._service.as_holder(
            agent, request.grant, "settle", lambda chain: budget.settle(chain, *_spend(request)), must_be_open=False
        )
        return pb.Empty()

    async def _on_job(self, agent: str, token: str, job_id: str, action: str, act: Callable[[Chain], None]) -> pb.Job:
        def on_job(chain: Chain) -> pb.Job:
            job = chain.job(job_id)
            if action != "cancel":  # the jobs of a grant that has ended are cancelled already
                endings.require_open(chain)
            act(job)
            return views.job(job, job_id)

        return await self._service.as_holder(agent, token, action, on_job, must_be_open=False)

    async def _deliver[T](self, admitted: Awaitable[tuple[T, Sending | None]]) -> T:
        """Shield this: a message that is admitted must be sent even if its caller has gone, as no repeat sends it."""
        answer, sending = await admitted
        if sending:
            self._service.remote_work.deliver(sending)
        return answer

    def _claims(self, job: Chain) -> GrantClaims | None:
        return None if job.grant.remote else self._service.claims(job)

    def _signed(self, job: pb.Job, token_claims: GrantClaims | None) -> pb.Job:
        if token_claims:
            job.grant = self._service.tokens.sign(token_claims)
        return job


def _delegation_request(request: pb.DelegateRequest) -> delegation.DelegationRequest:
    handoff, tools = request.handoff, None
    if request.HasField("tools"):
        if len(request.tools.names) > MAX_ASKED_TOOLS:
            raise Refusal(Reason.TOO_LARGE, f"at most {MAX_ASKED_TOOLS} tools may be named")
        tools = frozenset(wire.name(tool, "a tool's name") for tool in request.tools.names)
    return delegation.DelegationRequest(
        wire.name(request.id, "id"),
        wire.name(request.agent, "agent"),
        wire.text(handoff.goal, "goal"),
        handoff.user,
        handoff.constraints_json,
        handoff.input_json,
        wire.cap_from(handoff.budget) if handoff.HasField("budget") else None,
        tools,
    )


def _claim(claim: pb.Claim) -> Claim:
    parts = (claim.text, claim.tool, claim.args_json, claim.result_json)
    text, tool, args, result = (wire.text(part, "a claim", MAX_NOTE_CHARS) for part in parts)
    return Claim(text, tool, args, result)


def _local_refusal(request: pb.AdmitRequest) -> Refusal:
    reason = wire.reason_from(request.local_refusal)
    reason = reason if reason in _LOCAL_REFUSALS else Reason.INVALID_ARGUMENTS
    return Refusal(reason, request.local_detail[:MAX_NOTE_CHARS], cause="gate")


def _spend(request: pb.SpendRequest) -> tuple[str, int, int]:
    return (
        wire.name(request.id, "id"),
        wire.amount(request.tokens, "tokens"),
        wire.amount(request.cost_micros, "cost_micros"),
    )
