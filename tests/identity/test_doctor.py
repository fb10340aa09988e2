import json
import shutil
import socket
from datetime import timedelta

import pytest
import yaml

from broker.config import Config
from broker.core import pins
from broker.doctor import certificates, examine
from broker.store import Store, open_backend
from broker.store.clock import wall_clock_ms
from broker.workspace import Workspace
from tests.support.company import company_tls
from tests.support.fleet import ANY_PORT, Served, cli, merged

LOCAL_AGENTS = {"version": 1, "agents": {"orchestrator": {"entry": True}, "search": {}}}


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(LOCAL_AGENTS))
    workspace = Workspace.create(tmp_path / "state", tmp_path / "policy.yaml", Config(listen=ANY_PORT))
    workspace.enroll("orchestrator")
    workspace.enroll("search", jwt=True)
    return workspace


def edit(path, **changes):
    path.write_text(yaml.safe_dump(merged(yaml.safe_load(path.read_bytes()), changes)))


async def troubles(workspace):
    found = [finding for finding in await examine(workspace.folder) if finding.status != "ok"]
    assert all(finding.fix for finding in found)
    return [f"{finding.status} {finding.check}: {finding.message}" for finding in found]


async def in_store(workspace, decision, clock=wall_clock_ms):
    store = Store(open_backend(workspace.store_url), clock)
    await store.run(decision)
    await store.close()


async def test_a_sound_folder_has_no_troubles_and_is_left_as_it_was(workspace):
    before = {path: path.stat().st_mtime_ns for path in workspace.folder.rglob("*")}
    assert await troubles(workspace) == []
    assert {path: path.stat().st_mtime_ns for path in workspace.folder.rglob("*")} == before


def stranger(workspace, name):
    other = Workspace.ensure(workspace.folder.parent / "other")
    other.server_tls(), other.enroll("orchestrator")
    for path in other.folder.glob(name):
        shutil.copy(path, workspace.folder / path.relative_to(other.folder))


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda w: edit(w.folder / "broker.yaml", stor="x"), "fail config: .*did you mean 'store'"),
        (lambda w: edit(w.policy_path, agents={"search": {"tools": ["nope"]}}), "fail policy: .*nope"),
        (lambda w: w.keyring_path("audit").chmod(0o644), "fail files: .*audit.json"),
        (lambda w: w.policy_path.chmod(0o666), "fail files: .*policy.yaml"),
        (lambda w: w.keyring_path("audit").write_text("x"), "fail keys: .*damaged"),
        (lambda w: w.keyring_path("audit").unlink(), "warn keys: no audit key"),
        (lambda w: stranger(w, "tls/server.pem"), "fail certificates: .*verify failed"),
        (lambda w: stranger(w, "agents/orchestrator/tls.*"), "fail agents: orchestrator: .*verify failed"),
        (lambda w: stranger(w, "agents/orchestrator/ca.crt"), "fail agents: orchestrator: .*verify failed"),
        (lambda w: stranger(w, "agents/orchestrator/tls.key"), "fail agents: orchestrator: .*not the key"),
        (lambda w: w.enroll("search", lifetime=timedelta(seconds=-1)), "fail agents: search: .*expired"),
        (lambda w: w.enroll("gone"), "warn agents: gone is enrolled"),
        (lambda w: shutil.rmtree(w.folder / "agents/search"), "warn agents: not enrolled here: search"),
        (lambda w: edit(w.folder / "broker.yaml", trust_domain="new"), "fail agents: .*no longer its identity"),
        (lambda w: edit(w.folder / "broker.yaml", listen={"http": "0.0.0.0:0"}), "fail certificates: .*no name"),
        (lambda w: edit(w.folder / "broker.yaml", store="no/such/a.db"), "fail store: .*missing"),
        (lambda w: w.path("broker.db").write_text("not a database" * 99), "fail store: .*not a database"),
        (
            lambda w: edit(w.policy_path, agents={"search": {"identity": {"issuer": "https://ci", "subject": "s"}}}),
            "fail issuers: .*https://ci",
        ),
        (
            lambda w: edit(w.policy_path, tools={"t": {"tier": "read", "returns": [], "secret": {"file": "t.key"}}}),
            "fail secrets: .*t.key",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_each_fault_is_found(workspace, spoil, expected):
    spoil(workspace)
    pytest.LineMatcher(await troubles(workspace)).re_match_lines([expected])


async def test_a_clock_that_went_back(workspace):
    await in_store(workspace, lambda ledger: ledger.record_system("test", {}), lambda: wall_clock_ms() + 3_600_000)
    pytest.LineMatcher(await troubles(workspace)).re_match_lines(["fail clock: .*in the future"])


async def test_an_issuer(workspace, idp):
    edit(workspace.folder / "broker.yaml", issuers={"users": [{"issuer": idp.url, "audience": "app"}]})
    assert await troubles(workspace) == []
    for answer, expected in [
        ((200, {"date": "Mon, 01 Jan 2001 00:00:00 GMT"}, json.dumps(idp.jwks()).encode()), "fail clock: .*differs"),
        ((200, {}, b'{"keys": []}'), "fail issuers: .*no key for"),
        ((500, {}, b""), "fail issuers: .*500"),
    ]:
        idp.answers["/keys"] = answer
        pytest.LineMatcher(await troubles(workspace)).re_match_lines([expected])


async def test_a_vendor(workspace, idp):
    remote = {"owner": "desk", "card": f"{idp.url}/card.json", "allow_loopback": True}
    edit(workspace.policy_path, agents={"travel": {"remote": remote}})
    pytest.LineMatcher(await troubles(workspace)).re_match_lines(["fail registry: .*no card", "fail vendors: .*404"])

    idp.answers["/card.json"] = 200, {}, b"{}"
    await in_store(workspace, lambda ledger: pins.observe(ledger, "card", "travel", b"{}"))
    assert await troubles(workspace) == ["fail registry: travel is out of use: its card is pending"]
    await in_store(
        workspace,
        lambda ledger: pins.approve(ledger, "card", "travel", pins.find(ledger, "card", "travel").seen_hash, "olga"),
    )
    assert await troubles(workspace) == []


async def test_listeners_up_down_and_someone_elses(workspace, tmp_path):
    with Served(tmp_path / "served", LOCAL_AGENTS) as served:
        run = cli("doctor", "--dir", served.folder, "--json")
        listeners = [found["status"] for found in json.loads(run.stdout)["findings"] if found["check"] == "listeners"]
        assert (run.returncode, listeners) == (0, ["ok"] * 3)

        edit(workspace.folder / "broker.yaml", listen=served.addresses)
        assert [line[:14] for line in await troubles(workspace)] == ["fail listeners"] * 3

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        edit(workspace.folder / "broker.yaml", listen={"mtls": address, "tokens": None, "http": None})
        assert await troubles(workspace) == [f"warn listeners: nothing answers at mtls on {address}"]


def test_the_command_exits_1_and_prints_the_fix(workspace):
    workspace.keyring_path("audit").chmod(0o644)
    run = cli("doctor", "--dir", workspace.folder)
    assert run.returncode == 1
    assert "fix: chmod 600" in run.stdout


def test_a_certificate_from_a_company_ca_is_no_fault(workspace, tmp_path):
    ca_file, _ = company_tls(tmp_path, "localhost")
    own = str(tmp_path / "server.pem")
    edit(workspace.folder / "broker.yaml", tls={"certificate": own, "key": own, "ca": ca_file})
    assert {finding.status for finding in certificates.broker(Workspace.open(workspace.folder))} == {"ok"}
