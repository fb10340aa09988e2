"""The server's log: a line per event, on standard error. If its reader stalls, lines are lost and work goes on."""

import logging
import os
import queue
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from broker.audit.events import topics
from broker.config.telemetry import Telemetry
from broker.core.records import SYSTEM, Entry, Kind
from broker.core.redaction import MASK
from broker.core.tracing import span_id
from broker.text import visible

MAX_WAITING = 10_000
MAX_MESSAGE_CHARS = 4000
CLOSING_SECONDS = 2
STANDARD_ERROR = 2
# What every healthy task writes. The rest is worth a line by default.
ROUTINE = frozenset(
    (
        Kind.TASK_STARTED,
        Kind.DELEGATED,
        Kind.GRANT_ENDED,
        Kind.TASK_CLOSED,
        Kind.CALL_AUTHORIZED,
        Kind.CALL_REPORTED,
        Kind.CALL_REPLAYED,
        Kind.CLAIMED,
        Kind.RESERVED,
        Kind.SETTLED,
        Kind.REMOTE_MESSAGE,
        Kind.REMOTE_READ,
        Kind.REMOTE_UPDATE,
        Kind.REMOTE_COST,
    )
)
# Our own messages quote no secret, but they do quote libraries' errors, and those may quote a header or a URL.
_SECRET = re.compile(
    r"eyJ[\w-]*\.[\w.-]+"
    r"|(?P<scheme>\b(?:bearer|basic)\s+)[\w.~+/=-]{8,}"
    r"|(?<=://)[^/\s]+(?=@)"
    r"|(?P<name>[?&][\w.-]+=|(?:password|secret|token|api[_-]?key)(?:['\"]?\s*[=:]\s*b?['\"]|=))[^\s&'\"]+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY[^-]*-----[^-]*",
    re.IGNORECASE,
)

_records = logging.getLogger("broker.records")


def without_secrets(message: str) -> str:
    return _SECRET.sub(lambda found: (found["scheme"] or found["name"] or "") + MASK, message[:MAX_MESSAGE_CHARS])


def _message(record: logging.LogRecord) -> str:
    """A library may quote anything, such as a header that it cannot parse. Only its own words and numbers are kept."""
    if record.name.partition(".")[0] == "broker":
        return record.getMessage()
    message = str(record.msg)
    if record.args:
        given = record.args if isinstance(record.args, tuple) else ()
        with suppress(TypeError, ValueError):
            message %= tuple(map(_outline, given))
    return message.partition("\n")[0]  # asyncio goes on to quote the task and its error


def _outline(value: object) -> object:
    return value if isinstance(value, int | float) else type(value).__name__ if isinstance(value, Exception) else MASK


def log_records(entries: list[Entry]) -> None:
    """A store's listener."""
    everything = _records.isEnabledFor(logging.DEBUG)
    for record, _, _ in entries:
        if everything or record.kind not in ROUTINE:
            fields = {"tenant": record.tenant, "user": record.user, "agent": record.agent, **topics(record)._asdict()}
            fields |= {name: record.facts.get(name) for name in ("peer", "name", "approval")}
            if record.task != SYSTEM:
                fields |= {"trace_id": record.task, "span_id": span_id(record.grant)}
            shown = {name: value for name, value in fields.items() if value} | {"seq": record.seq}
            _records.log(
                logging.DEBUG if record.kind in ROUTINE else logging.INFO, record.kind, extra={"fields": shown}
            )


@contextmanager
def logging_to_standard_error(settings: Telemetry) -> Iterator[None]:
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    level, root = logging.getLevelNamesMapping()[settings.log_level.upper()], logging.getLogger()
    lines = _Lines(as_json, quotes_errors=level == logging.DEBUG)
    lines.addFilter(_is_news)
    root.addHandler(lines)
    root.setLevel(max(level, logging.WARNING))  # below that, libraries log whole requests
    logging.getLogger("broker").setLevel(level)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        root.removeHandler(lines)
        lines.finish()


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC reports it as an error, with a stack, when a caller goes away just as its answer is being sent."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "ExecuteBatchError")


class _Lines(logging.Handler):
    def __init__(self, as_json: bool, *, quotes_errors: bool) -> None:
        super().__init__()
        self._as_json, self._quotes_errors = as_json, quotes_errors
        self._waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="broker-log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._waiting.qsize() >= MAX_WAITING:
            self._dropped += 1
            return
        try:
            self._waiting.put(self._line(record) + b"\n")
        except Exception:
            self._dropped += 1  # logging's own report would print the message's arguments

    def finish(self) -> None:
        self._waiting.put(None)
        self._writer.join(CLOSING_SECONDS)

    def _line(self, record: logging.LogRecord) -> bytes:
        fields: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": visible(without_secrets(_message(record))),
        }
        for name, value in getattr(record, "fields", {}).items():
            fields[name] = visible(value) if isinstance(value, str) else value
        if record.exc_info and (error := record.exc_info[1]):
            # An unforeseen error may quote anything, such as an argument's value. Its type and place may not.
            fields["error"] = type(error).__qualname__
            if self._quotes_errors:
                fields["error_message"] = visible(without_secrets(str(error)))
            frames = traceback.walk_tb(error.__traceback__)
            fields["stack"] = [f"{at.f_code.co_filename}:{line} in {at.f_code.co_name}" for at, line in frames]
        if self._dropped:
            fields["lines_dropped_before"], self._dropped = self._dropped, 0
        if self._as_json:
            return msgspec.json.encode(fields)
        head = "{} {} {}: {}".format(*map(fields.pop, ("time", "level", "logger", "message")))
        stack = "".join(f"\n    {frame}" for frame in fields.pop("stack", ()))
        return (head + "".join(f" {name}={value}" for name, value in fields.items()) + stack).encode()

    def _write(self) -> None:
        """Straight to the descriptor: a thread that is stuck holding sys.stderr's lock would abort the exit."""
        while True:
            lines = [self._waiting.get()]
            lines += (self._waiting.get() for _ in range(self._waiting.qsize()))
            left = b"".join(filter(None, lines))
            with suppress(OSError):
                while left:
                    left = left[os.write(STANDARD_ERROR, left) :]
            if None in lines:
                return
            time.sleep(0.01)  # so that a burst costs a few wake-ups, and not one a line
