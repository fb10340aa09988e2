import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
import yaml

from broker import Admin, Agent, InputError
from broker.config import Listen, Tls
from tests.support.fleet import Served, cli, echo, must_not_run, refused


def test_a_broker_that_is_down_or_hung_refuses_and_a_restart_loses_nothing(tmp_path):
    with Served(tmp_path) as served:
        root = served.start()
        job, gate = served.child(root, "tickets")
        receipt = gate.call("issue_refund", {"amount_usd": 5}, echo)

        second = cli("serve", "--dir", served.folder)
        assert (second.returncode, "cannot listen" in second.stderr) == (2, True)

        hasty = Agent.connect(served.addresses["mtls"], served.folder / "agents/tickets", timeout=2).accept(job.grant)
        os.kill(served.process.pid, signal.SIGSTOP)
        with refused("unavailable"):
            hasty.call("read_contact", {}, must_not_run)
        served.stop(kill=True)
        with refused("unavailable"):
            gate.call("read_contact", {}, must_not_run)

        served.serve()
        assert gate.call("issue_refund", {"amount_usd": 5}, must_not_run) == receipt

        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(job.result)
            gate.status()
            gate.status()
            assert served.stop() == 0  # SIGTERM
            served.serve()
            gate.finish("done")
            assert waiting.result() == "done"
        assert not served.logged_errors()


def test_a_workload_jwt_over_plain_text_on_loopback_and_failing_over(tmp_path):
    with Served(tmp_path, tls=Tls(enabled=False), listen=Listen(mtls=None, tokens="127.0.0.1:0", http=None)) as served:
        credentials = served.workspace.enroll("orchestrator", jwt=True)
        with pytest.raises(InputError, match="loopback"):
            Agent.connect("broker.acme.example:7444", credentials, tls=False)
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            addresses = [f"127.0.0.1:{unused.getsockname()[1]}", served.addresses["tokens"]]
            with Agent.connect(addresses, credentials, tls=False) as agent:
                gate = agent.start_task(served.user("alice", ["employee"]), "Hi", conversation=None)
                assert gate.tools == ["send_email"]
        groups = ["manager", *(f"{n:036}" for n in range(500))]  # gRPC's own limit on headers is 8 KiB
        token = served.workspace.issuer.person_token("carol", groups, "42")
        with Admin.connect(served.addresses["tokens"], token, tls=False) as carol:
            assert carol.approvals() == []


def test_the_gate_loads_nothing_of_the_server():
    program = "import sys; from broker import Agent, Broker, gated; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    heavy = ("broker.service", "broker.store", "broker.policy", "pydantic", "sqlglot", "aiohttp", "httpx", "jwt", "a2a")
    assert [name for name in heavy if name in loaded] == []


def test_a_new_broker_loads_nothing_that_its_policy_has_no_use_for(tmp_path):
    starter = yaml.safe_load((files("broker") / "starter_policy.yaml").read_bytes())
    with Served(tmp_path, starter, os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}) as served:
        loaded = {line.rpartition("|")[2].strip() for line in served.log.read_text().splitlines()}
    unused = {"aiohttp", "httpx", "mcp", "sqlglot", "rich", "opentelemetry", "psycopg", "a2a.compat.v0_3.types"}
    assert loaded & {"grpc", *unused} == {"grpc"}
