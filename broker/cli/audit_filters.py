"""The options that choose records, for `broker audit search`, `follow` and `export`."""

import functools
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from broker.audit.events import Filter
from broker.core.reasons import Reason, Refusal
from broker.errors import InputError
from broker.files import parse_duration

_WHEN = "A date or time, UTC unless it says otherwise, or an age such as 2h."


def _filter(
    user: str = "",
    agent: str = "",
    tool: str = "",
    outcome: Annotated[str, typer.Option(help="Such as authorized, refused, done, failed or approved.")] = "",
    reason: Annotated[str, typer.Option(help="Such as budget_exceeded.")] = "",
    cause: Annotated[str, typer.Option(help="The limit or rule behind a reason, such as tokens.")] = "",
    kind: Annotated[str, typer.Option(help="Such as task_started or call_authorized.")] = "",
    by: Annotated[str, typer.Option(help="The person who decided.")] = "",
    tenant: str = "",
    trace: Annotated[str, typer.Option(help="A trace ID, or `system` for the records of no task.")] = "",
    since: Annotated[str, typer.Option(help=_WHEN)] = "",
    until: Annotated[str, typer.Option(help=f"{_WHEN} Not included.")] = "",
) -> Filter:
    return Filter(tenant, user, agent, tool, kind, outcome, reason, cause, by, trace, _time(since), _time(until))


def with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command those options, and a Filter as its second argument."""
    shared = inspect.signature(_filter).parameters
    first, _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(admin: Any, **options: Any) -> None:
        try:
            command(admin, _filter(**{name: options.pop(name) for name in shared}), **options)
        except Refusal as refusal:
            if refusal.reason is not Reason.INVALID_REQUEST:
                raise
            raise InputError(refusal.detail) from None  # only the broker can tell a misspelt filter

    run.__signature__ = inspect.Signature([first, *own, *shared.values()])  # type: ignore[attr-defined]
    return run


def _time(text: str) -> int:
    if not text:
        return 0
    with suppress(ValueError, OverflowError):
        when = datetime.fromisoformat(text.strip().upper())
        return max(1, round(when.replace(tzinfo=when.tzinfo or UTC).timestamp() * 1000))
    try:
        return round(time.time() * 1000) - parse_duration(text)
    except ValueError:
        raise InputError(
            f"{text!r} is not a time such as 2026-03-01 or 2026-03-01T09:30+01:00, or an age such as 2h"
        ) from None
