"""This release opens a stored database of every format, and goes on from where that one stopped."""

import base64
import json
import sqlite3
from contextlib import closing
from copy import replace

import msgspec
import pytest

from broker.audit import notes, whole_log
from broker.core.amounts import Amounts
from broker.core.chain import Chain
from broker.core.remote_state import RemoteJob, Reply
from broker.core.state import Grant
from broker.errors import InputError
from broker.service import audit_sealer
from broker.store import Store, open_backend
from tests.store import stored
from tests.support.fleet import Clock, Embedded, must_not_run, refused
from tests.support.postgres import new_store

FORMATS = [(kind, number) for kind, latest in stored.LATEST.items() for number in range(1, latest + 1)]


def empty(kind, path):
    return new_store() if kind == "postgres" else str(path)


@pytest.mark.parametrize(("kind", "number"), FORMATS)
def test_work_goes_on_and_the_log_verifies(kind, number, tmp_path, monkeypatch):
    folder, url, clock = stored.FOLDER / f"{kind}-{number}", empty(kind, tmp_path / "old.db"), Clock()
    facts = json.loads((folder / "facts.json").read_text())
    stored.load(folder, url)
    clock.now = facts["now"]
    monkeypatch.setattr(audit_sealer, "log_name", lambda workspace: facts["log"])  # it derives from a secret

    with Embedded(tmp_path, clock=clock, store=url) as hub:
        service = hub.engine.service

        async def grant():  # signed again, since the key of the time is not kept
            claims = await service.decide(lambda *both: service.claims(Chain.load(*both, facts["grant"])))
            return service.tokens.sign(claims)

        gate = hub.agent("tickets").accept(hub.run(grant()))
        assert list(gate.status().remaining) == facts["remaining"]
        assert gate.call("create_ticket", stored.TICKET, must_not_run) == "INC-1"
        [pending] = hub.manager.approvals()
        hub.manager.approve(pending.id)
        assert gate.call("delete_document", {"id": "DOC-1"}, lambda id: "deleted") == "deleted"
        with refused("invalid_user"):
            hub.start(user="mallory")
        clock.advance(30 * 24 * 3600)
        hub.run_timers()
        assert hub.records(gate.trace_id, "task_closed")

        hub.run(service.sealer.seal())
        keys = audit_sealer.public_keys(service.workspace)
        keys += [notes.PublicKey(facts["log"], base64.b64decode(key)) for key in facts["audit_keys"]]
        earlier = {"the stored checkpoint": notes.open_checkpoint(facts["checkpoint"], keys, "it")}
        report = hub.run(service.sealer.read(lambda log: whole_log.verify(log, keys, earlier, lambda *_: None)))
        assert (report.verdict, report.problems) == ("verified", [])


@pytest.mark.parametrize("kind", stored.LATEST)
async def test_the_remote_jobs_of_format_1_move_into_their_grants(kind, tmp_path):
    odd = 'é\0\\","reply":"}'
    jobs = {
        "waiting": {"state": "input_required", "task_id": odd, "reported": {"tokens": 2**60}, "errand_at": 5},
        "answered": {"state": "completed", "context_id": "c", "reply": odd * 20_000, "spent": True},
        "failed": {},
        "unanswered": None,
    }
    grant = Grant(id="", agent="travel", policy="p", permissions="q", cap=Amounts(), deadline_ms=1, issued_at=2)
    rows = {f"grant:{id}": replace(grant, id=id, job_id=odd) for id in jobs}
    rows |= {f"remote-job:{id}": {"id": id, **job} for id, job in jobs.items() if job is not None}
    url = empty(kind, tmp_path / "old.db")
    stored.load(stored.FOLDER / f"{kind}-1", url)
    stored.add_rows(url, {key: msgspec.json.encode(row) for key, row in rows.items()})

    store = Store(open_backend(url))
    for id, job in jobs.items():
        found, kept = await store.run(lambda ledger, id=id: (ledger.get(Grant, id), ledger.get(Reply, id)))
        assert found == replace(grant, id=id, job_id=odd, remote_job=msgspec.convert(job, RemoteJob | None))
        assert (kept and kept.reply) == (job or {}).get("reply")
    assert len(await store.backend.log(lambda log: log.row("grant:answered"))) < 1000
    assert await store.backend.log(lambda log: log.row("remote-job:failed")) is None
    await store.close()


def test_sqlite_is_not_migrated_under_an_older_broker(tmp_path, monkeypatch):
    monkeypatch.setattr("broker.store.sqlite.LOCK_WAIT_SECONDS", 0.01)
    stored.load(stored.FOLDER / "sqlite-1", path := str(tmp_path / "old.db"))
    with closing(sqlite3.connect(path)) as older:
        older.executescript("PRAGMA journal_mode = WAL; SELECT * FROM state")
        with pytest.raises(InputError, match="stop"):
            open_backend(path)
        assert older.execute("PRAGMA user_version").fetchone() == (1,)
    with closing(open_backend(path)), closing(open_backend(path)):
        pass


def schema(url):
    open_backend(url).close()
    return {name: sorted(text.splitlines()) for name, text in stored.dump(url, rows=False).items()}


@pytest.mark.parametrize(("kind", "number"), FORMATS)
def test_a_migrated_database_has_the_schema_of_a_new_one(kind, number, tmp_path):
    """So the schema cannot change without a migration."""
    url = empty(kind, tmp_path / "old.db")
    stored.load(stored.FOLDER / f"{kind}-{number}", url)
    assert schema(url) == schema(empty(kind, tmp_path / "new.db"))
