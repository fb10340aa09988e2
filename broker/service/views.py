"""Answers, built inside the transaction so that they show the state that was committed."""

from broker import wire
from broker.core import approvals, budget, endings, labels
from broker.core.approvals import Approval
from broker.core.chain import Chain
from broker.core.reasons import Reason
from broker.core.state import Handoff, Outcome
from broker.v1 import broker_pb2 as pb

_STILL_RUNNING = wire.REASON_NUMBERS[Reason.STILL_RUNNING]


def remaining(chain: Chain) -> pb.Budget:
    return wire.budget_from(budget.remaining(chain), max(0, chain.time_left_ms()))


def grant(chain: Chain) -> pb.Grant:
    handoff, permissions = chain.ledger.need(Handoff, chain.grant.id), chain.permissions()
    return pb.Grant(
        id=chain.grant.id,
        trace_id=chain.task.id,
        chain=chain.agents,
        tenant=chain.task.user.tenant,
        handoff=pb.Handoff(
            goal=handoff.goal,
            user=chain.task.user.id,
            constraints_json=handoff.constraints,
            budget=remaining(chain),
            input_json=handoff.input,
        ),
        rules_digest=chain.authority.rulebook(permissions).digest,
        facts=chain.facts(),
        delegates_to=sorted(permissions.delegates_to),
        trusted_hosts=chain.authority.policy.trusted.url_hosts,
        ungated={agent: pb.ToolNames(names=names) for agent, names in chain.authority.policy.ungated.items()},
        isolated=chain.grant.isolated,
    )


def status(chain: Chain) -> pb.Status:
    pending = [pending_approval(chain, approval) for approval in approvals.pending_below(chain)]
    jobs = [grant.job_id for grant in endings.open_below(chain) if grant.id.rpartition(".")[0] == chain.grant.id]
    return pb.Status(remaining=remaining(chain), labels=labels.current(chain), approvals=pending, open_jobs=jobs)


def pending_approval(chain: Chain, approval: Approval) -> pb.PendingApproval:
    asker = chain.at(approval.grant).grant
    state = approval.state_at(chain.ledger.now)
    if state == "approved" and not asker.open:
        state = "withdrawn"
    return pb.PendingApproval(id=approval.id, agent=asker.agent, action=approval.action, state=state)


def new_job(chain: Chain, job_id: str) -> pb.Job:
    return pb.Job(id=job_id, agent=chain.grant.agent, reason=_STILL_RUNNING)


def job(chain: Chain, job_id: str) -> pb.Job:
    view, child = new_job(chain, job_id), chain.grant
    outcome = chain.ledger.get(Outcome, child.id)
    if outcome and child.open == bool(outcome.waits_for):  # a question no longer stands once the job has ended
        view.result_json, view.message = outcome.result, outcome.message
        for claim in outcome.claims:
            view.claims.add(
                text=claim.text, tool=claim.tool, args_json=claim.args, result_json=claim.result, verdict=claim.verdict
            )
    if not child.open:
        view.ClearField("reason")
        if child.ending:
            view.reason = wire.REASON_NUMBERS[child.ending]
    elif outcome and outcome.waits_for:
        view.reason = wire.REASON_NUMBERS[outcome.waits_for]
    elif pending := approvals.pending_below(chain):
        view.reason, view.approval_id = wire.REASON_NUMBERS[Reason.APPROVAL_REQUIRED], pending[0].id
    return view
