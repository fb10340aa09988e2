"""Stored databases of each format, as SQL text. `python -m tests.store.stored` writes those of the present format.

Run it whenever the format changes before its release. A released format's files never change. No private key is kept.
"""

import base64
import json
import re
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from broker import ApprovalRequired
from broker.service.audit_sealer import log_name
from broker.store import postgres_schema, sqlite, sqlite_log
from broker.workspace import Workspace
from tests.support.fleet import POLICY, Embedded, echo, must_not_run
from tests.support.postgres import new_store, shared_server

FOLDER = Path(__file__).with_name("formats")
LATEST = {"sqlite": len(sqlite.MIGRATIONS), "postgres": len(postgres_schema.MIGRATIONS)}
TICKET = {"title": "Laptop will not boot", "queue": "it"}


def work(hub):
    """Leaves a closed task, and an open one with a side effect done, a reservation held and an approval pending."""
    closed = hub.start(conversation="chat-1")
    hub.child(closed, "search")[1].call("search_docs", {}, echo)
    closed.finish()
    root = hub.start(user="bob")
    _, gate = hub.child(root, "tickets")
    gate.call("create_ticket", TICKET, lambda **_: "INC-1")
    gate.spend(tokens=1000)
    with suppress(ApprovalRequired):
        gate.call("delete_document", {"id": "DOC-1"}, must_not_run)
    hub.operator.disable(user="mallory", tenant="42")
    workspace = Workspace.open(hub.folder)
    return {
        "now": hub.clock.now,
        "closed": closed.trace_id,
        "grant": gate.id,
        "remaining": list(gate.status().remaining),
        "checkpoint": hub.person("ada", ["admin"], "42").audit.checkpoint().note,
        "log": log_name(workspace),
        "audit_keys": [base64.b64encode(key.public).decode() for key in workspace.keyring("audit").stored()],
    }


def sqlite_files(path):
    return {"store.sql": path, "index.sql": sqlite_log.index_path(path)}


def dump(url, *, rows=True):
    """SQL scripts, by file name."""
    if "://" not in url:
        return {name: _dump_sqlite(path, rows) for name, path in sqlite_files(url).items()}
    text = _client(
        "pg_dump", "--no-owner", "--no-privileges", "--schema=broker", *([] if rows else ["--schema-only"]), url
    )
    return {"store.sql": re.sub(r"(?m)^(--.*|\\(un)?restrict .*|)\n", "", text)}


def load(folder, url):
    if "://" in url:
        _client("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", folder / "store.sql", url)
        return
    for name, path in sqlite_files(url).items():
        with closing(sqlite3.connect(path)) as db:
            db.executescript((folder / name).read_text())


def add_rows(url, rows):
    """Without opening it as a store, which would migrate it."""
    if "://" in url:
        with psycopg.connect(url) as db:
            db.cursor().executemany(
                "INSERT INTO broker.state VALUES (%s, %s)", [(k.encode(), v) for k, v in rows.items()]
            )
    else:
        with closing(sqlite3.connect(url)) as db, db:
            db.executemany("INSERT INTO state VALUES (?, ?)", rows.items())


def _dump_sqlite(path, rows):
    with closing(sqlite3.connect(path)) as db:
        stamps = [(name, *db.execute(f"PRAGMA {name}").fetchone()) for name in ("application_id", "user_version")]
        statements = [each for each in db.iterdump() if rows or not each.startswith("INSERT")]
        return "\n".join([*(f"PRAGMA {name} = {value};" for name, value in stamps), *statements, ""])


def _client(program, *arguments):
    command = [shared_server().binaries / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def write(kind, into):
    with TemporaryDirectory() as scratch:
        url = new_store() if kind == "postgres" else f"{scratch}/stored.db"
        with Embedded(Path(scratch), POLICY.read_text(), store=url) as hub:
            facts = work(hub)
        into.mkdir(parents=True, exist_ok=True)
        for name, text in {**dump(url), "facts.json": json.dumps(facts, indent=2) + "\n"}.items():
            (into / name).write_text(text)


if __name__ == "__main__":
    for kind, number in LATEST.items():
        write(kind, FOLDER / f"{kind}-{number}")
        print(f"Wrote {FOLDER / f'{kind}-{number}'}")
