"""The slips that people make at a terminal each get their cause, the documented exit status, and no traceback."""

import asyncio
import json
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jwt
import pytest

from broker import Admin, Broker, Denied
from broker.cli import main
from broker.errors import InputError
from broker.workspace import Workspace
from tests.support.commands import COMMANDS
from tests.support.fleet import Embedded, Served, policy_with, write_policy

POLICY = {
    "version": 1,
    "tools": {"look": {"tier": "read", "returns": []}},
    "roles": {"staff": {"tools": ["look"], "agents": ["assistant"]}},
    "agents": {"assistant": {"entry": True, "tools": ["look"]}},
}


@pytest.fixture
def broker(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["broker", *shlex.split(line)])
        status = 0
        try:
            main.main()
        except SystemExit as end:
            status = end.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("line", COMMANDS)
def test_each_command_explains_itself_and_its_slips(broker, line):
    command = COMMANDS[line]
    status, out, _ = broker(f"{line} -h")
    assert status == 0
    assert "--json" in out

    status, out, err = broker(f"{line} --json --no-such-flag")
    assert status == 2
    assert "--no-such-flag" in json.loads(out)["error"]
    assert f"`broker {line} --help`" in err

    if any("--dir" in each.opts for each in command.params):
        Path("a-file").touch()
        required = [each for each in command.params if each.required]
        given = [each.opts[0] * each.opts[0].startswith("-") + " x" * (not each.secondary_opts) for each in required]
        status, out, _ = broker(f"{line} {' '.join(given)} --dir a-file --json")
        assert status == (1 if line == "doctor" else 2)
        assert json.loads(out).keys() & {"error", "findings"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("polcy check", "did you mean 'policy'?"),
        ("--dir prod serve", "--dir goes after a command"),
        ("audit show", "See `broker audit show --help`"),
        ("audit verify evidence.json --key audit.pub", "evidence.json: No such file or directory"),
        ("approvals list --server localhost:1 --token carol.token", "--token takes the token itself"),
        ("agent disable search --dir staging --server localhost:1", "give only one of them"),
    ],
)
def test_a_slip_is_named(broker, line, cause):
    status, out, err = broker(f"{line} --json")
    assert status == 2
    assert cause in json.loads(out)["error"]
    assert cause in err


def test_help_is_a_word_too(broker):
    assert broker("help") == broker("--help")
    assert broker("help audit why") == broker("audit why --help")


def test_commands_find_an_embedded_brokers_policy_even_after_a_move(broker, tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    monkeypatch.chdir("app")
    write_policy(Path("rules.yaml"), POLICY)
    with pytest.raises(InputError, match="cannot be read"):
        Broker.embedded("ruels.yaml", "state")
    Broker.embedded("rules.yaml", "state").close()
    monkeypatch.chdir((tmp_path / "app").rename(tmp_path / "moved"))
    for line in ("policy check", "policy explain --role staff --chain assistant", "agent enroll assistant"):
        assert broker(line)[0] == 0


def with_vendor():
    card = {"name": "Travel", "description": "Flights", "version": "1", "capabilities": {}, "skills": []}
    face = {"url": "http://127.0.0.1:1/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    Path("card.json").write_text(json.dumps(card | {"supportedInterfaces": [face]}))
    remote = {"owner": "desk", "card": str(Path("card.json").absolute()), "allow_loopback": True}
    return POLICY | {"agents": POLICY["agents"] | {"travel": {"remote": remote}}}


def test_a_vendor_can_be_added_while_no_broker_runs(broker):
    Broker.embedded(write_policy(Path("policy.yaml"), POLICY), "state").close()
    write_policy(Path("policy.yaml"), with_vendor())
    assert json.loads(broker("card list --json")[1]) == {"cards": []}  # looking changes nothing
    status, out, _ = broker("card add travel --json")
    assert status == 0
    assert broker(f"card approve travel --hash {json.loads(out)['hash']}")[0] == 0


def test_adding_a_card_never_replaces_a_policy_from_another_file(broker):
    write_policy(Path("old.yaml"), with_vendor())
    assert broker("init --policy old.yaml")[0] == 0
    Broker.embedded(write_policy(Path("policy.yaml"), POLICY), "state").close()
    status, _, err = broker("card add travel")
    assert status == 1
    assert "the policy in force has no agent 'travel'" in err


def test_a_search_in_other_words_does_not_come_back_empty(broker):
    with Broker.embedded(write_policy(Path("policy.yaml"), POLICY), "state") as hub:
        gate = hub.agent("assistant").start_task(hub.user("alice", ["staff"]), "Hello", conversation=None)
        gate.call("look", {}, lambda: 1)
        with pytest.raises(Denied):
            gate.call("leap", {}, lambda: 1)
    assert "allowed to call look" in broker("audit search --outcome allowed")[1]
    assert "tool_not_allowed" in broker("audit search --outcome Denied")[1]
    assert "did you mean 'call_authorized'?" in broker("audit search --kind call_authorised")[2]


def test_a_failure_to_connect_says_what_to_check(tmp_path):
    with Served(tmp_path, policy_with()) as fleet, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        token, ca = fleet.workspace.issuer.person_token("carol", ["manager"], "42"), fleet.workspace.ca_path
        for address, trusted, advice in [
            (f"127.0.0.1:{closed.getsockname()[1]}", ca, "is `broker serve` running"),
            (fleet.addresses["tokens"], None, "tls/ca.pem"),
            (fleet.addresses["http"], ca, "does not speak gRPC"),
        ]:
            with Admin.connect(address, token, ca=trusted, timeout=2) as admin, pytest.raises(Denied, match=advice):
                admin.approvals()

        as_notepad_saves = "\ufeff{}\r\n".format
        with Admin.connect(fleet.addresses["tokens"], as_notepad_saves(token), ca=ca, timeout=60) as admin:
            assert list(admin.approvals()) == []
        user = as_notepad_saves(fleet.user("alice", ["support_agent"]))
        assert fleet.agent("orchestrator").start_task(user, "Hello", conversation=None).tenant == "42"


def test_ctrl_c_is_quiet(tmp_path):
    Broker.embedded(write_policy(tmp_path / "policy.yaml", POLICY), tmp_path / "state").close()
    command = [sys.executable, "-m", "broker", "audit", "follow", "--since", "1h"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as follower:
        assert follower.stdout.readline()
        follower.send_signal(signal.SIGINT)
        assert (follower.communicate()[1].strip(), follower.returncode) == (b"", 130)


async def test_closing_an_embedded_broker_refuses_those_who_wait_and_logs_nothing(tmp_path, caplog):
    with Embedded(tmp_path) as fleet:
        root = fleet.start().aio
        waiting = asyncio.create_task((await root.delegate("tickets", goal="Wait")).result(timeout=3))
        await root.status()  # by its answer, the wait has reached the broker
    with pytest.raises(Denied, match="unavailable"):
        await waiting
    assert caplog.text == ""


def test_a_missing_extra_is_named(tmp_path):
    program = """
import importlib.metadata, sys
def absent(name): raise importlib.metadata.PackageNotFoundError(name)
importlib.metadata.version = absent
sys.modules.update(dict.fromkeys(["agents", "langchain", "pydantic_ai", "google.adk", "psycopg"]))
for name in ["openai", "langgraph", "pydantic_ai", "adk"]:
    try:
        importlib.import_module(f"broker.adapters.{name}")
    except ImportError as error:
        print(error, file=sys.stderr)
from broker.cli.main import run
sys.exit(run("sql", ["schema", "postgresql://127.0.0.1:1/sales"]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    named = [line.split("'")[2] for line in done.stderr.splitlines()]
    assert named == [f".[{extra}]" for extra in ("openai", "langgraph", "pydantic-ai", "adk", "postgres")]


def test_commands_that_need_no_policy_build_none(broker, monkeypatch):
    Broker.embedded(write_policy(Path("policy.yaml"), POLICY), "state").close()
    monkeypatch.delattr("broker.policy.model.PolicyModel.build")
    for line in ("approvals list", "breaker list", "agent disabled", "audit search", "token user ann --role staff"):
        assert broker(line)[0] == 0


def test_a_folder_that_is_named_is_not_passed_over_for_the_shells_server(broker, monkeypatch):
    monkeypatch.setenv("BROKER_SERVER", "localhost:1")
    assert "give only one of them" in broker("agent disable assistant --dir staging")[2]
    monkeypatch.setenv("BROKER_DIR", "staging")
    assert "--server needs --token" in broker("agent disable assistant")[2]


def test_another_programs_state_folder_is_not_in_the_way(broker):
    Path("state").mkdir()
    write_policy(Path("policy.yaml"), POLICY)
    assert broker("policy check")[0] == broker("policy diff policy.yaml policy.yaml")[0] == 0
    assert "unknown tool ''" in broker("policy explain --role staff --tool ''")[2]


def test_a_role_may_hold_commas(broker):
    write_policy(Path("policy.yaml"), POLICY | {"roles": POLICY["roles"] | {"cn=hr,dc=acme": {}, "intern": {}}})
    broker("init --policy policy.yaml")
    token = broker("token user ann --role cn=hr,dc=acme --role 'staff, intern'")[1].strip()
    roles = jwt.decode(token, options={"verify_signature": False})["roles"]
    assert sorted(roles) == ["cn=hr,dc=acme", "intern", "staff"]


@pytest.mark.parametrize(
    ("text", "is_set"),
    [("\ufeffstore: broker.db\r\n", True), ("store : broker.db\n", True), ('"store": broker.db\n', False)],
)
def test_a_move_leaves_a_config_that_loads(broker, text, is_set):
    Broker.embedded(write_policy(Path("policy.yaml"), POLICY), "state").close()
    Path("state/broker.yaml").write_bytes(text.encode())
    assert ("now names it" in broker("store move new.db")[1]) == is_set
    assert Path(Workspace.open("state").store_url).name == ("new.db" if is_set else "broker.db")


def test_listings_keep_their_json_shapes(broker):
    Broker.embedded(write_policy(Path("policy.yaml"), POLICY), "state").close()
    broker("agent disable assistant")
    [entry] = json.loads(broker("agent disabled --json")[1])
    assert entry.keys() == {"what", "name", "tenant", "by", "at"}
    listings = {"user disabled": [], "approvals list": {"approvals": []}, "breaker list": {"breakers": []}}
    for line, empty in listings.items():
        assert json.loads(broker(f"{line} --json")[1]) == empty
