"""The official Python SDK 0.3 and the JS SDK, as clients of the gateway and as vendors behind it.

Each is installed on first use, under .venv/peers/.
"""

import json
import os
import shutil
import ssl
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from benchmarks.peers import PEERS, peer_python
from broker.protocol import extension
from tests.support.remote import Gateway

pytestmark = pytest.mark.timeout(600)

SCRIPTS = Path(__file__).with_name("other_sdks")
NODE_PACKAGES = ["@a2a-js/sdk@1.3.0", "@bufbuild/protobuf@2.17.0", "@grpc/grpc-js@1.14.7", "express@5.3.0"]


@pytest.fixture(scope="module")
def old_python():
    return [peer_python("a2a-0.3", "a2a-sdk[http-server,signing]==0.3.26", "uvicorn==0.59.1"), "-I"]


@pytest.fixture(scope="module")
def node_folder():
    if not (shutil.which("npm") or os.environ.get("CI")):
        pytest.skip("Node.js is not installed")
    folder, wanted = PEERS / "a2a-js", "\n".join(NODE_PACKAGES)
    if not (folder / "installed").exists() or (folder / "installed").read_text() != wanted:
        folder.mkdir(parents=True, exist_ok=True)
        quietly = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run(["npm", "install", "--prefix", folder, *quietly, *NODE_PACKAGES], check=True)
        (folder / "installed").write_text(wanted)
    for script in SCRIPTS.glob("*.mjs"):  # Node looks for packages beside the script
        shutil.copy(script, folder)
    return folder


def credentials(gateway):
    user_token = gateway.user(uuid.uuid4().hex, ["employee"])
    return {"Authorization": f"Bearer {gateway.token}", extension.USER_HEADER: user_token}


def report_of(command, gateway, **more):
    settings = json.dumps({"url": gateway.url, "headers": credentials(gateway), **more})
    environment = os.environ | {"NODE_EXTRA_CA_CERTS": str(gateway.workspace.ca_path)}
    done = subprocess.run([*command, settings], capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("agent", ["travel", "travel-grpc"])
def test_the_old_python_client(gateway, vendor, old_python, agent):
    command = [*old_python, SCRIPTS / "client_0_3.py"]
    assert report_of(command, gateway, agent=agent, ca=str(gateway.workspace.ca_path)) == {
        "asked": "input-required",
        "result": "did Oslo",
        "events": ["task", "status-update", "artifact-update", "artifact-update", "status-update"],
        "final": True,
        "cancelled": "canceled",
        "extended": "Finds flights, for members.",
        "missing": -32001,
    }


def test_the_js_client(gateway, vendor, node_folder):
    expected = {
        "asked": "TASK_STATE_INPUT_REQUIRED",
        "result": "did Oslo",
        "events": ["task", "statusUpdate", "artifactUpdate", "artifactUpdate", "statusUpdate"],
        "cancelled": "TASK_STATE_CANCELED",
        "missing": "TaskNotFoundError",
    }
    report = report_of(["node", node_folder / "client.mjs"], gateway)
    assert report == {"tampered": "refused", **dict.fromkeys(("JSONRPC", "HTTP+JSON", "GRPC"), expected)}


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            yield {"remote": {"card": url, "keys": f"{url}/keys"}}
        finally:
            process.terminate()


def test_both_as_vendors_with_cards_that_they_signed(tmp_path, vendor, old_python, node_folder):
    with (
        running(*old_python, SCRIPTS / "agent_0_3.py") as old,
        running("node", node_folder / "agent.mjs") as js,
        Gateway(tmp_path, vendor, {"old": old, "js": js}) as gateway,
        httpx.Client(verify=ssl.create_default_context(cafile=gateway.workspace.ca_path), timeout=60) as http,
    ):
        for agent in ("old", "js"):
            assert gateway.start(roles=["employee"]).delegate(agent, goal="it").result(60) == "did it"
            message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "it"}]}
            headers = credentials(gateway) | {"A2A-Version": "1.0"}
            answer = http.post(
                f"{gateway.url}/agents/{agent}/message:stream", json={"message": message}, headers=headers
            )
            _, made, ended = (json.loads(line[6:]) for line in answer.text.splitlines() if line.startswith("data: "))
            assert made["artifactUpdate"]["artifact"]["parts"] == [{"text": "did it"}]
            assert ended["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"

        # The old SDK tells a subscriber that a task is not found while it waits for input.
        message, headers = message | {"parts": [{"text": "ask"}]}, credentials(gateway) | {"A2A-Version": "1.0"}
        base = f"{gateway.url}/agents/old"
        asked = http.post(f"{base}/message:send", json={"message": message}, headers=headers).json()["task"]
        answer = http.post(f"{base}/tasks/{asked['id']}:subscribe", headers=headers)
        assert json.loads(answer.text.splitlines()[0].removeprefix("data: ")) == {"task": asked}
        assert "error" not in answer.text
        reply = message | {"taskId": asked["id"], "parts": [{"text": "Oslo"}]}
        done = http.post(f"{base}/message:send", json={"message": reply}, headers=headers).json()["task"]
        assert done["artifacts"][0]["parts"] == [{"text": "did Oslo"}]
