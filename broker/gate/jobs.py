"""Work that was delegated, as the parent sees it."""

from collections.abc import Callable, Mapping
from typing import Any

from broker import wire
from broker.core.reasons import Reason, Refusal
from broker.gate.calling import Call
from broker.gate.errors import denied
from broker.gate.holding import Holding, Wait, new_id
from broker.gate.link import Link
from broker.gate.values import Claim, claim_from, from_json, sendable, to_json
from broker.v1 import broker_pb2 as pb

_WAITING = [wire.REASON_NUMBERS[reason] for reason in (Reason.STILL_RUNNING, Reason.APPROVAL_REQUIRED)]


class JobView:
    """What needs no word with the broker, in either style."""

    def __init__(self, link: Link, holding: Holding, view: pb.Job) -> None:
        self._link = link
        self._holding = holding
        self._view = pb.Job()
        self._view.CopyFrom(view)
        self.id = view.id
        """What `gate.job` takes."""
        self.agent = view.agent
        self.grant = view.grant
        """For the callee's `accept`. Empty for a remote agent."""

    @property
    def ended(self) -> bool:
        """As of the broker's last answer. If so, `result` does not wait."""
        return self._view.reason not in _WAITING

    @property
    def claims(self) -> list[Claim]:
        """What the result says was done, each with its verdict. Set by `result`."""
        return [claim_from(claim) for claim in self._view.claims]

    @property
    def message(self) -> str:
        """The peer's own words when it failed, declined or asked for input. Untrusted."""
        return self._view.message


class Job(JobView):
    async def result(self, timeout: float | None = None) -> Any:
        """Wait for the result, which is the peer's word and so untrusted.

        Raises Denied if the job ended any other way, or the peer wants input. If `timeout` seconds pass first, raises
        ApprovalRequired while the job waits for a person, and StillRunning otherwise.
        """
        request = pb.JobRequest(grant=self._holding.token, id=self.id)
        view = await self._link.poll("Broker.GetJob", request, timeout, lambda job: job.reason not in _WAITING)
        self._view.CopyFrom(view)
        if view.reason:
            reason = wire.reason_from(view.reason)
            raise denied(
                Refusal(reason, view.message or f"the job of {self.agent} has no result", approval_id=view.approval_id)
            )
        return from_json(view.result_json)

    async def reply(self, text: str = "", *, input: Any = None, id: str | None = None, wait: Wait = None) -> None:
        """Answer a remote agent that asked for input; then call `result` again."""
        request = pb.ReplyRequest(
            grant=self._holding.token,
            id=self.id,
            reply_id=sendable(id or new_id(), "id"),
            text=sendable(text, "text"),
            input_json="" if input is None else to_json(input, "input", Reason.INVALID_HANDOFF),
        )
        link = self._link
        self._view.CopyFrom(
            await self._holding.with_approval(link, lambda: link.ask("Broker.ReplyToJob", request), wait)
        )

    async def cancel(self) -> None:
        """End the job and everything below it. A job that has ended stays as it is."""
        self._view.CopyFrom(
            await self._link.ask("Broker.CancelJob", pb.JobRequest(grant=self._holding.token, id=self.id))
        )

    async def check_claim(
        self, index: int, tool: str, args: Mapping[str, Any], fn: Callable[..., Any], holds: Callable[[Any], bool]
    ) -> Claim:
        """Check `claims[index]` with a gated read of the system of record, whose result `holds` judges."""
        call = Call(self._link, self._holding, tool, args, None)
        found = await call.run(fn)
        request = pb.CheckClaimRequest(
            grant=self._holding.token, id=self.id, claim=index, call_id=call.id, holds=bool(holds(found))
        )
        self._view.CopyFrom(await self._link.ask("Broker.CheckClaim", request))
        return self.claims[index]
