"""Why something was refused. These codes are stable, and mirror the Reason enum in protos/."""

from enum import StrEnum


class Reason(StrEnum):
    # Who is asking
    UNAUTHENTICATED = "unauthenticated"
    FORBIDDEN = "forbidden"
    INVALID_USER = "invalid_user"
    NOT_ENTRY_AGENT = "not_entry_agent"
    INVALID_GRANT = "invalid_grant"
    WRONG_HOLDER = "wrong_holder"
    GRANT_ENDED = "grant_ended"
    NO_GATE = "no_gate"
    # What is asked
    INVALID_REQUEST = "invalid_request"
    TOO_LARGE = "too_large"
    NOT_FOUND = "not_found"
    ID_REUSED = "id_reused"
    STALE_RULES = "stale_rules"
    TOOL_NOT_ALLOWED = "tool_not_allowed"
    INVALID_ARGUMENTS = "invalid_arguments"
    ARGUMENT_NOT_ALLOWED = "argument_not_allowed"
    CHANNEL_NOT_ALLOWED = "channel_not_allowed"
    RULE_VIOLATED = "rule_violated"
    FLOW_DENIED = "flow_denied"
    AGENT_NOT_ALLOWED = "agent_not_allowed"
    INVALID_HANDOFF = "invalid_handoff"
    CYCLE = "cycle"
    CARD_NOT_APPROVED = "card_not_approved"
    INVALID_CARD = "invalid_card"
    # Limits
    DEPTH_EXCEEDED = "depth_exceeded"
    FAN_OUT_EXCEEDED = "fan_out_exceeded"
    DELEGATIONS_EXCEEDED = "delegations_exceeded"
    BUDGET_EXCEEDED = "budget_exceeded"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    TOOL_LIMIT_EXCEEDED = "tool_limit_exceeded"
    RATE_LIMITED = "rate_limited"
    LOOP_WARNING = "loop_warning"
    LOOP_DETECTED = "loop_detected"
    TOO_MANY_REFUSALS = "too_many_refusals"
    BREAKER_OPEN = "breaker_open"
    # People
    APPROVAL_REQUIRED = "approval_required"
    APPROVAL_REJECTED = "approval_rejected"
    APPROVAL_CLOSED = "approval_closed"
    # How work ended
    INVALID_RESULT = "invalid_result"
    OUTCOME_UNKNOWN = "outcome_unknown"
    TOOL_TIMEOUT = "tool_timeout"
    PEER_FAILED = "peer_failed"
    PEER_DECLINED = "peer_declined"
    INPUT_REQUIRED = "input_required"
    AUTH_REQUIRED = "auth_required"
    STILL_RUNNING = "still_running"
    CANCELLED = "cancelled"
    REVOKED = "revoked"
    # The broker itself
    OVERLOADED = "overloaded"
    UNAVAILABLE = "unavailable"
    INTERNAL = "internal"


class Refusal(Exception):
    """A decision against the caller.

    `detail` is for developers and auditors, and may quote the policy, but never an argument's value.
    `hint` is for the model: it says what to change, such as an argument's name, and nothing of the policy.
    `cause` names the limit or rule that was met, for the audit record.
    `stopped_run` is the number of the run whose outcome is unknown, if its tool can no longer be at work.
    """

    def __init__(
        self,
        reason: Reason,
        detail: str = "",
        *,
        hint: str = "",
        cause: str = "",
        approval_id: str = "",
        call_id: str = "",
        stopped_run: str = "",
    ) -> None:
        super().__init__(f"{reason}: {detail}" if detail else str(reason))
        self.reason = reason
        self.detail = detail
        self.hint = hint
        self.cause = cause
        self.approval_id = approval_id
        self.call_id = call_id
        self.stopped_run = stopped_run
