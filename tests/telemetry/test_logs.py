import json
import logging
import os
import threading

import pytest

from broker.config.telemetry import Telemetry
from broker.telemetry import logs

log = logging.getLogger("broker.test")


@pytest.fixture(autouse=True)
def levels_restored():
    levels = {logger: logger.level for logger in (logging.getLogger(), logging.getLogger("broker"))}
    yield
    logging.captureWarnings(False)
    for logger, level in levels.items():
        logger.setLevel(level)


@pytest.mark.parametrize(
    "message",
    [
        "sent eyJhbGciOi.hush4711.c2ln",
        "Authorization: Bearer hush4711",
        "authorization: basic hush4711==",
        "cannot reach postgresql://broker:hush4711@db/broker",
        "cannot reach postgresql://broker:a@hush4711@db/broker",
        "GET https://db/x?a=1&code=hush4711 failed",
        "host=db password=hush4711",
        "client_secret=hush4711",
        "API_KEY=hush4711",
        "{'token': b'hush4711'}",
        '{"api-key" : "hush4711"}',
        "-----BEGIN EC PRIVATE" + " KEY-----\nhush4711\n-----END",
    ],
)
def test_what_looks_like_a_secret_is_masked(message):
    assert "hush4711" not in logs.without_secrets(message) and "[redacted]" in logs.without_secrets(message)


def test_errors_and_libraries_quote_no_values(capfd):
    with logs.logging_to_standard_error(Telemetry()):
        log.error("the token has expired", exc_info=ValueError("hush4711"))
        logging.getLogger("library").warning("status %d for %r: %s", 503, "hush4711", OSError("hush4711"))
        logging.getLogger("asyncio").error("Task exception was never retrieved\nfuture: ValueError('hush4711')")
    written = capfd.readouterr().err
    ours, theirs, _ = map(json.loads, written.splitlines())
    assert "hush4711" not in written
    assert (ours["message"], ours["error"]) == ("the token has expired", "ValueError")
    assert theirs["message"] == "status 503 for '[redacted]': OSError"


@pytest.mark.parametrize("log_format", ["JSON", "text"])
def test_no_text_forges_a_line(capfd, log_format, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])  # pytest cannot pass half a surrogate between workers
    with logs.logging_to_standard_error(Telemetry(log_format=log_format)):
        log.warning("%s", "a\nb\r\x1b[2J\u2028\ud800", extra={"fields": {"name": "c\nd\u2028\u202e\x9b"}})
    [line] = capfd.readouterr().err.splitlines()
    assert line.isprintable() and "a<U+000A>b" in line


def test_a_stalled_reader_loses_lines_and_is_told(monkeypatch):
    reading, writing = os.pipe()
    monkeypatch.setattr(logs, "STANDARD_ERROR", writing)
    monkeypatch.setattr(logs, "MAX_WAITING", 10)
    monkeypatch.setattr(logs, "CLOSING_SECONDS", 60)
    lines, told = [], threading.Event()

    def read():
        with open(reading) as pipe:
            for line in pipe:
                lines.append(json.loads(line))
                if lines[-1]["message"] == "last":
                    told.set()

    reader, count = threading.Thread(target=read, daemon=True), 200
    with logs.logging_to_standard_error(Telemetry()):
        for _ in range(count):
            log.warning("x " * 1500)
        reader.start()
        while not told.wait(0.02):
            log.warning("last")
            count += 1
    os.close(writing)
    reader.join()
    dropped = sum(line.get("lines_dropped_before", 0) for line in lines)
    assert dropped > 100 and 200 < dropped + len(lines) <= count
