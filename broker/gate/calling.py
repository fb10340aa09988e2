"""One gated call: ask leave, run the tool with the checked arguments, and report how it went."""

import inspect
import logging
import traceback
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from broker import wire
from broker.core import jsontext
from broker.core.policy import Tier, Tool
from broker.core.reasons import Reason, Refusal
from broker.core.redaction import hidden_in, masked
from broker.core.sql import row_count
from broker.gate import results
from broker.gate.errors import ApprovalRequired, Denied, ToolFailed, denied
from broker.gate.holding import Holding, Wait, new_id
from broker.gate.link import NEEDS_ASYNC_GATE, Link, ToolTimeout
from broker.gate.paths import followed
from broker.gate.values import arguments_json, from_json, sendable
from broker.v1 import broker_pb2 as pb

Report = pb.ReportRequest
MAX_PREVIEW_CHARS = 65_536

log = logging.getLogger("broker.gate")


@dataclass
class CallContext:
    """What a tool can learn about the call that it is serving."""

    id: str
    """The same on every retry: pass it downstream as an idempotency key."""
    secret: str = field(default="", repr=False)
    """The credential that the policy gives this tool."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Whatever the tool puts here goes into the audit record."""


_current_call: ContextVar[CallContext] = ContextVar("broker_call")


def current_call() -> CallContext:
    """Inside a tool: its call's ID and secret."""
    try:
        return _current_call.get()
    except LookupError:
        raise Denied(Reason.NO_GATE, "no gated call is under way here") from None


def refuse_generator(fn: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError("a generator would do its work after the gate has closed: return a list")


def _outcome_of(error: BaseException, tool: Tool, call_id: str) -> Report.Outcome:
    if (isinstance(error, ToolFailed) and error.speaks_for(call_id)) or tool.tier is Tier.READ:
        return Report.OUTCOME_FAILED
    # Whatever the tool was waiting for may still be at work. Libraries share no base class for their time-outs.
    gave_up = not isinstance(error, Exception) or any("Timeout" in kind.__name__ for kind in type(error).__mro__)
    return Report.OUTCOME_TIMED_OUT if gave_up else Report.OUTCOME_UNKNOWN


class Call:
    def __init__(
        self,
        link: Link,
        holding: Holding,
        tool: str,
        args: Mapping[str, Any],
        id: str | None,
        refusal: Refusal | None = None,
    ) -> None:
        """`refusal` is the verdict of a check that the caller has made itself, for the broker to record."""
        self.id = ""
        self._link = link
        self._holding = holding
        self._rules = holding.rules
        self._refusal = refusal
        self._secrets: list[str] = []
        self._request = pb.AdmitRequest(
            grant=holding.token,
            tool=sendable(tool, "the tool's name", Reason.TOOL_NOT_ALLOWED),
            id=sendable(id or "", "id"),
            attempt=new_id(),
        )
        try:
            self._request.args_json = "" if refusal else arguments_json(args)
        except Refusal as unsendable:
            self._refusal = unsendable

    async def run(
        self,
        fn: Callable[..., Any],
        wait: Wait = None,
        preview: Callable[..., Any] | None = None,
        reconcile: Callable[..., Any] | None = None,
    ) -> Any:
        if self._link.blocking and inspect.iscoroutinefunction(fn):
            raise TypeError(NEEDS_ASYNC_GATE)
        refuse_generator(fn)
        try:
            leave = await self.admit(wait, preview)
        except Denied as refusal:
            if refusal.reason is not Reason.OUTCOME_UNKNOWN or reconcile is None:
                raise
            await self._reconcile(reconcile, refusal)
            leave = await self.admit(wait, preview)
        return await self.execute(leave, fn)

    async def admit(self, wait: Wait = None, preview: Callable[..., Any] | None = None) -> pb.Admission:
        dry_run = preview and (lambda: self._preview(preview))
        leave = await self._holding.with_approval(self._link, self._ask_leave, wait, dry_run)
        self.id = leave.call_id
        for rule in leave.flags:
            log.warning("%s breaks the rule %s, which will soon block it", self._request.tool, rule)
        return leave

    async def ask_ahead(self) -> None:
        if self._refusal is None and (approval := await self._link.ask("Broker.AskAhead", self._request)).id:
            raise ApprovalRequired(Reason.APPROVAL_REQUIRED, f"{approval.id} is pending", approval_id=approval.id)

    async def execute(self, leave: pb.Admission, fn: Callable[..., Any]) -> Any:
        if not leave.run:
            return from_json(leave.result_json)
        tool, args = self._tool, from_json(leave.args_json)
        context = CallContext(leave.call_id, leave.secret)
        self._secrets = [leave.secret] * bool(leave.secret) + hidden_in(args, tool.redact)
        report = Report(grant=self._holding.token, call_id=leave.call_id, run=leave.run)
        try:
            # An approver may have edited a path, or a link may have moved while they thought.
            self._check_paths({name: value for name, value in args.items() if name not in tool.inject})
        except Refusal as refusal:
            await self._report(report, Report.OUTCOME_FAILED, context, error=str(refusal))
            raise denied(refusal) from None
        try:
            value = await self._invoke(fn, args, context)
        except ToolTimeout as error:
            await self._report(report, _outcome_of(error, tool, context.id), context, error="timed out")
            detail, hint = f"{tool.name} took more than {tool.timeout_ms} ms", "The tool took too long."
            raise Denied(Reason.TOOL_TIMEOUT, detail, hint=hint, call_id=leave.call_id) from None
        except BaseException as error:
            # The type alone where fields are redacted: an error's text may quote any of them.
            described = type(error).__name__ if tool.redact else f"{type(error).__name__}: {error}"
            await self._report(report, _outcome_of(error, tool, context.id), context, error=described)
            if (
                self._secrets
                and self._clean(whole := "".join([*traceback.format_exception(error), repr(error)])) != whole
            ):
                # Frameworks show an exception's text or its repr to the model.
                message = self._clean(f"{type(error).__name__}: {error}")
                if not isinstance(error, ToolFailed):
                    raise RuntimeError(message) from None
                cleaned = ToolFailed(message)
                cleaned.raised_in = error.raised_in
                raise cleaned from None
            raise
        return await self._deliver(report, value, context)

    @property
    def _tool(self) -> Tool:
        return self._rules.tools[self._request.tool]

    async def _ask_leave(self) -> pb.Admission:
        request, holding = self._request, self._holding
        while True:
            # The call keeps the rules that it was admitted under, whatever another thread fetches meanwhile.
            (self._rules, request.rules_digest), refusal = holding.rules_and_digest, self._refusal
            try:
                if refusal is None and self._rules.has_paths(request.tool):
                    self._check_paths(self._asked_args())
            except Refusal as local:
                refusal = local
            request.ClearField("local_refusal")
            if refusal:
                request.local_refusal, request.local_detail = wire.REASON_NUMBERS[refusal.reason], refusal.detail
            try:
                leave: pb.Admission = await self._link.ask("Broker.Admit", request)
                return leave
            except Denied as error:
                if refusal and error.cause == "gate":
                    error.hint = refusal.hint
                if error.reason is not Reason.STALE_RULES:
                    raise
            await holding.refresh_rules(self._link)

    def _asked_args(self) -> Any:
        return jsontext.decode(self._request.args_json.encode(), "arguments", Reason.INVALID_ARGUMENTS)

    def _checked(self, args: Any) -> dict[str, Any]:
        return self._rules.check(self._request.tool, args, self._holding.facts, followed)

    def _check_paths(self, args: Any) -> None:
        if self._rules.has_paths(self._request.tool):
            self._checked(args)

    async def _invoke(self, fn: Callable[..., Any], args: dict[str, Any], context: CallContext) -> Any:
        timeout_ms = self._tool.timeout_ms
        before = _current_call.set(context)
        try:
            return await self._link.run(lambda: fn(**args), timeout_ms and timeout_ms / 1000)
        finally:
            _current_call.reset(before)

    async def _preview(self, preview: Callable[..., Any]) -> str:
        try:
            shown = await self._invoke(preview, self._checked(self._asked_args()), CallContext(""))
        except Exception as error:
            return f"(The dry run failed: {type(error).__name__}.)"
        text = shown.encode(errors="replace").decode() if isinstance(shown, str) else results.as_json(shown).decode()
        return text if len(text) <= MAX_PREVIEW_CHARS else text[:MAX_PREVIEW_CHARS] + "\n(The rest was cut.)"

    async def _reconcile(self, reconcile: Callable[..., Any], unknown: Denied) -> None:
        report = Report(grant=self._holding.token, call_id=unknown.call_id, outcome=Report.OUTCOME_DONE)
        try:
            args = self._checked(self._asked_args())
            found = await self._invoke(reconcile, args, CallContext(unknown.call_id))
        except Exception as error:
            if not (isinstance(error, ToolFailed) and error.speaks_for(unknown.call_id)):
                raise unknown from error
            report.outcome, report.stopped_run = Report.OUTCOME_FAILED, int(unknown.stopped_run or 0)
        else:
            result = results.screened(self._tool, found, hidden_in(args, self._tool.redact))
            if found is None or result.problem:  # a hook that says nothing has settled nothing
                raise unknown
            report.result_json = result.text.decode()
        try:
            await self._link.ask("Broker.Report", report)
        except Denied as refusal:
            if refusal.reason in (Reason.OUTCOME_UNKNOWN, Reason.NOT_FOUND):  # too early, or another agent's call
                raise unknown from refusal
            raise

    async def _deliver(self, report: Report, value: Any, context: CallContext) -> Any:
        if self._tool.sql and (count := row_count(value)) is not None:
            context.notes["row_count"] = count
        result = results.screened(self._tool, value, self._secrets)
        if result.problem:
            await self._report(report, Report.OUTCOME_INVALID_RESULT, context, error=result.problem)
            hint = "The tool ran, but its result was withheld."
            raise Denied(Reason.INVALID_RESULT, self._clean(result.problem), hint=hint, call_id=context.id)
        if self._tool.tier is Tier.READ and not self._request.id:  # nothing could ask for it again
            report.result_digest = jsontext.digest(result.text)
        else:
            report.result_json = result.text.decode()
        await self._report(report, Report.OUTCOME_DONE, context)
        return result.value

    async def _report(self, report: Report, outcome: Report.Outcome, context: CallContext, error: str = "") -> None:
        """The tool has run, so a broker that cannot be told is no reason to keep its result from the caller."""
        report.outcome = outcome
        if error:
            report.error = self._clean(error.encode(errors="replace").decode())[:MAX_PREVIEW_CHARS]
        if context.notes:
            notes = results.as_json(context.notes)
            if len(notes) <= wire.MAX_TEXT_CHARS and not jsontext.too_deep(notes):
                report.notes_json = results.as_json(masked(from_json(notes.decode()), (), self._secrets)).decode()
        try:
            await self._link.ask("Broker.Report", report)
        except Denied as refusal:
            log.warning("the outcome of call %s was not recorded, and stays unknown: %s", context.id, refusal.reason)

    def _clean(self, text: str) -> str:
        return str(masked(text, (), self._secrets))
