"""What the gate raises."""

from typing import Any

from broker.core.reasons import Reason, Refusal


class Denied(Refusal):
    """The broker, or the gate for want of an answer, said no. `reason` is a stable lower-case code."""

    def for_model(self) -> dict[str, str]:
        """A short tool error that shows nothing of the policy."""
        payload = {"error": str(self.reason), "hint": self.hint, "approval_id": self.approval_id}
        return {name: value for name, value in payload.items() if value}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.detail), self.__dict__


class ApprovalRequired(Denied):
    """A person must decide `approval_id` first. Repeat the request once they have, or pass `wait=`."""

    def expired(self) -> Denied:
        hint = "Nobody approved this in time. It has not been done."
        return Denied(Reason.APPROVAL_CLOSED, "the approval expired", hint=hint, approval_id=self.approval_id)


class StillRunning(Denied, TimeoutError):
    """The job has not ended within the time that the caller would wait. It goes on."""


class ToolFailed(Exception):
    """Raise this from a tool when it is certain that nothing happened, so that the call may run again.

    Any other exception from a tool with side effects leaves its outcome unknown. So does this one when it comes from
    another gated tool that this one called.
    """

    raised_in = ""
    """The ID of the call that it speaks for, once it has left a gate."""

    def speaks_for(self, call_id: str) -> bool:
        self.raised_in = self.raised_in or call_id
        return self.raised_in == call_id


def denied(refusal: Refusal) -> Denied:
    kinds = {Reason.APPROVAL_REQUIRED: ApprovalRequired, Reason.STILL_RUNNING: StillRunning}
    error = kinds.get(refusal.reason, Denied)(refusal.reason, refusal.detail)
    error.__dict__.update(refusal.__dict__)
    return error
