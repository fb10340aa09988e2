"""Runs the commands and config of deploy/ as plain processes, and each way in that docs/deploy.md describes.

A folder stands for the container's root, listeners move to free loopback ports, and the database is a throwaway one.
"""

import json
import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess
import sys
import tomllib
from contextlib import ExitStack, chdir, closing, contextmanager
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml
from psycopg.conninfo import conninfo_to_dict

from broker import Agent
from broker.cli import main
from broker.workspace import Workspace
from tests.support.cable import Cable
from tests.support.fleet import ANY_PORT, PATIENCE_SECONDS, echo
from tests.support.idp import IdentityProvider
from tests.support.postgres import new_store, shared_server
from tests.support.remote import eventually

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
FOLDER = "/var/lib/broker"


def instructions(name):
    return re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)


def rooted(text, root):
    return re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", re.sub("(/var/lib|/etc)/broker", rf"{root}\g<0>", text))


def database(url):
    """The variables by which a broker finds it, as its owner and no superuser."""
    parts = conninfo_to_dict(url)
    owner = f"owner_of_{parts['dbname']}"
    with psycopg.connect(url.rpartition("/")[0] + "/postgres", autocommit=True) as db:
        db.execute(f"CREATE ROLE {owner} LOGIN; ALTER DATABASE {parts['dbname']} OWNER TO {owner}")
    return {"PGHOST": parts["host"], "PGPORT": parts.get("port", ""), "PGUSER": owner, "PGDATABASE": parts["dbname"]}


@contextmanager
def started(command, environment, read_only=None):
    """Gives a function that waits for the addresses. SIGTERM must end it cleanly."""
    assert Path(command[0]).name == "broker"
    command = [sys.executable, "-m", "broker", *command[1:]]
    if read_only:
        command = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", read_only, read_only, "--die-with-parent", *command]
    environment = os.environ | {"PGCONNECT_TIMEOUT": str(PATIENCE_SECONDS)} | environment
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield lambda: dict(re.findall(r"(\w+) on ([\d.:]+)", process.stdout.readline()))
        finally:
            inside = read_only and Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            os.kill(int(inside or process.pid), signal.SIGTERM)
    assert process.returncode == 0


def container(root, arguments, environment, read_only=None):
    folder = re.search(r"BROKER_DIR=(\S+)", instructions("ENV")[0])[1]
    command = json.loads(instructions("ENTRYPOINT")[0]) + (arguments or json.loads(instructions("CMD")[0]))
    return started(command, environment | {"BROKER_DIR": rooted(folder, root)}, read_only)


def file_a_ticket(workspace, orchestrator, tickets):
    with orchestrator, tickets:
        root = orchestrator.start_task(
            workspace.issuer.user_token("alice", ["employee"], "42"), "Hi", conversation=None
        )
        gate = tickets.accept(root.delegate("tickets", goal="File a ticket").grant)
        assert gate.call("create_ticket", {}, echo) == {"reporter": "alice"}
        root.finish()


def get(workspace, addresses, path, **options):
    trust = ssl.create_default_context(cafile=workspace.ca_path)
    url = f"https://{addresses['http']}".replace("127.0.0.1", "localhost") + path
    return httpx.get(url, verify=trust, trust_env=False, timeout=PATIENCE_SECONDS, **options)


def test_the_image_is_built_from_all_that_the_package_needs_and_drops_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    copied = {source for line in instructions("COPY") if "--from" not in line for source in line.split()[:-1]}
    assert copied >= {project["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
    assert copied == set(re.findall("^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
    extras = re.search(r'"\.\[(.*)\]"', (DEPLOY / "Dockerfile").read_text())[1].split(",")
    assert set(extras) <= project["project"]["optional-dependencies"].keys()
    assert instructions("USER") == ["10001:10001"]


def test_compose_starts_two_brokers_together_on_an_empty_volume(tmp_path):
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    brokers = [services["broker-1"], services["broker-2"]]
    for volume in brokers[0]["volumes"]:
        source, target = volume.split(":")[:2]
        source, target = DEPLOY / "compose" / source, Path(rooted(target, tmp_path))
        if source.is_file():
            target.write_text(rooted(source.read_text(), tmp_path))
        elif source.is_dir():
            shutil.copytree(source, target)
        else:
            target.mkdir(parents=True)
    server, script = shared_server(), DEPLOY / "compose" / services["postgres"]["volumes"][1].partition(":")[0]
    psql = [server.binaries / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", script, server.url()]
    subprocess.run(psql, env=os.environ | {"POSTGRES_PASSWORD": "it's unused"}, check=True)
    with psycopg.connect(server.url()) as db:
        with_password = db.execute("SELECT rolsuper FROM pg_authid WHERE rolpassword IS NOT NULL").fetchall()
    assert set(with_password) == {(False,)}
    environment, exports = {name: brokers[0]["environment"][name] for name in ("PGUSER", "PGSSLMODE")}, []
    environment["PGHOST"] = str(server.folder)

    with ExitStack() as stack:
        collector = stack.enter_context(IdentityProvider())  # any server that takes a POST
        collector.posted = lambda path, headers, body: exports.append(path) or (200, {}, b"")
        environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        assert brokers[0]["environment"].keys() - environment.keys() == {"PGPASSWORD"}
        environment["OTEL_BSP_SCHEDULE_DELAY"] = "100"
        waits = [stack.enter_context(container(tmp_path, each.get("command"), environment)) for each in brokers]
        one, other = (addresses() for addresses in waits)

        workspace = Workspace.open(rooted(FOLDER, tmp_path))
        _, _, option, check = brokers[0]["healthcheck"]["test"]
        for addresses in (one, other):
            program = rooted(check, tmp_path).replace("7445", addresses["http"].rpartition(":")[2])
            subprocess.run([sys.executable, option, program], check=True)
        file_a_ticket(
            workspace,
            Agent.connect(one["mtls"], workspace.enroll("orchestrator"), timeout=PATIENCE_SECONDS),
            Agent.connect(other["mtls"], workspace.enroll("tickets"), timeout=PATIENCE_SECONDS),
        )
        assert eventually(lambda: exports)[0] == "/v1/traces"


def project(volume, objects, into):
    """What the kubelet does with a projected volume."""
    for source in volume["projected"]["sources"]:
        [(kind, settings)] = source.items()
        files = objects[settings["name"]] if kind != "serviceAccountToken" else objects[settings["audience"]]
        paths = {item["key"]: item["path"] for item in settings.get("items", [])} or {name: name for name in files}
        for key, path in paths.items():
            target = into / settings.get("path", path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(files[key])


def secrets_as_documented(folder):
    """Runs the manual's `broker` and `cp` lines, and reads the files that its `kubectl create secret` names."""
    block = re.search(r"## Kubernetes.*?```sh\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)[1]
    (folder / "deploy").symlink_to(DEPLOY)
    for line in re.findall("^(?:broker|cp) .*", block, re.MULTILINE):
        program, name, *arguments = shlex.split(line)
        with chdir(folder):
            assert (main.run(name, arguments) if program == "broker" else subprocess.call(line, shell=True)) == 0
    named = [folder / path for path in re.findall(r"--from-file=(\S+)", re.search("broker-keys .*", block)[0])]
    return {file.name: file.read_text() for path in named for file in (path, *path.glob("*")) if file.is_file()}


@pytest.mark.skipif(not (shutil.which("bwrap") or os.environ.get("CI")), reason="the read-only mount needs bubblewrap")
def test_a_pod_serves_from_its_read_only_folder_and_its_probes_tell_an_outage_from_a_hang(tmp_path):
    manifests = DEPLOY / "kubernetes"
    pod = next(yaml.safe_load_all((manifests / "deployment.yaml").read_text()))["spec"]["template"]["spec"]
    _, agent_pod = yaml.safe_load_all((manifests / "example-agent.yaml").read_text())
    [broker], folder, url = pod["containers"], Path(rooted(FOLDER, tmp_path)), new_store()
    assert {"name": "folder", "mountPath": FOLDER, "readOnly": True} in broker["volumeMounts"]

    with IdentityProvider() as cluster, closing(Cable(shared_server())) as cable:
        keys = secrets_as_documented(tmp_path)
        objects = {
            "broker-config": {path.name: rooted(path.read_text(), tmp_path) for path in manifests.glob("config/*")},
            "broker-cluster": {"keys.json": json.dumps(cluster.jwks())},
            "broker-keys": keys,
            "broker-ca": {"ca.pem": keys["ca.pem"]},
        }
        project(pod["volumes"][1], objects, folder)
        workspace = Workspace.open(folder)

        def agent(name):
            issuer, subject = workspace.config.issuers.workloads[0].issuer, f"system:serviceaccount:agents:{name}"
            token = cluster.token(iss=issuer, sub=subject, aud=["broker"])
            project(agent_pod["spec"]["volumes"][0], objects | {"broker": {"token": token}}, tmp_path / name)
            address = addresses["tokens"].replace("127.0.0.1", "localhost")
            return Agent.connect(address, tmp_path / name, timeout=PATIENCE_SECONDS)

        def probe(kind):
            return get(workspace, addresses, broker[f"{kind}Probe"]["httpGet"]["path"]).status_code

        with container(tmp_path, broker["args"], database(cable.url(url)), read_only=folder) as wait:
            addresses = wait()
            assert [probe(kind) for kind in ("startup", "liveness", "readiness")] == [200] * 3
            file_a_ticket(workspace, agent("orchestrator"), agent("tickets"))

            metrics = get(
                workspace, addresses, "/metrics", headers={"authorization": f"Bearer {keys['metrics.token']}"}
            )
            watched = set(re.findall(r"\bbroker_\w+", (DEPLOY / "alerts.yaml").read_text()))
            assert watched - set(re.findall(r"\bbroker_\w+", metrics.text)) == set()

            cable.close()
            eventually(lambda: probe("readiness") == 503)
            assert probe("liveness") == 200


def test_the_units_command_serves_a_new_folder(tmp_path):
    command = re.search("^ExecStart=(.*)", (DEPLOY / "broker.service").read_text(), re.MULTILINE)[1]
    folder = Path(rooted(FOLDER, tmp_path))
    assert main.run("init", [str(folder), "--policy", str(DEPLOY / "compose/policy/policy.yaml")]) == 0
    settings = folder / "broker.yaml"
    settings.write_text(json.dumps(yaml.safe_load(settings.read_text()) | {"listen": ANY_PORT.model_dump()}))
    workspace = Workspace.open(folder)
    with started(shlex.split(rooted(command, tmp_path)), {}) as wait:
        address = wait()["mtls"]
        agents = [Agent.connect(address, workspace.enroll(name), timeout=60) for name in ("orchestrator", "tickets")]
        file_a_ticket(workspace, *agents)
