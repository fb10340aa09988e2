"""The A2A gateway beside LiteLLM's: one worker each, one echo agent, one client, on loopback.

The two take short turns at SendMessage, 32 at once and then one at a time; a ratio is the median of the rounds. Both
authenticate every request and, for these turns, speak plain HTTP. The broker is `broker serve` with every check on: a
workload's token and a user's, a standing task, an approved card, a price against the budget, the flow rules, ownership
of the IDs, and two synced commits a request. Every message is new, and every answer is checked to be its echo.

The rest is the broker alone, with TLS: each binding, a stream of 12 events, `gate.delegate` with its result, 20 KB of
random words, 1,000 users in turn, 1 MB each of such words, of a table and of a file, and, in a new process, 500 streams
held open together. Memory is the highest that each process ever held (Linux only).
"""

import asyncio
import base64
import itertools
import os
import random
import socket
import ssl
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import grpc
import msgspec
import yaml
from a2a.types import Message, Part, Role, SendMessageRequest, a2a_pb2_grpc

from benchmarks import harness
from benchmarks.peers import WORKERS, peer_python
from benchmarks.rpc import per_second
from broker import aio
from broker.cli.session import session
from broker.config import Listen, Tls
from broker.eventloop import new_event_loop
from broker.identity.layout import CA
from broker.protocol import extension

LITELLM = ("litellm[proxy]==1.116.0", "a2a-sdk==1.4.1")
LITELLM_KEY = "sk-benchmark"
_OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
CONCURRENT = 32
OPEN_STREAMS = 500
USERS = 1000
TEXT = "Find a flight from Oslo to Lisbon on Friday"

_ids = (f"message-{number}" for number in itertools.count())
Send = Callable[..., Awaitable[None]]


class Target(NamedTuple):
    url: str
    headers: dict[str, str]
    pid: int
    grpc: str = ""
    mtls: str = ""
    credentials: Path | None = None
    users: Sequence[str] = ()


def run(quick: bool) -> dict:
    python = peer_python("litellm", *LITELLM)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner(loop_factory=new_event_loop))
        _, echo = stack.enter_context(harness.listening(str(WORKERS / "echo_agent.py")))
        with (
            _broker(Path(folder, "plain"), echo["http"], tls=False) as ours,
            _litellm(python, Path(folder), echo["http"]) as theirs,
        ):
            figures = runner.run(_compare(ours, theirs, 3 if quick else 9))
            figures |= {"resident_mb": harness.peak_mb(ours.pid), "litellm_resident_mb": harness.peak_mb(theirs.pid)}
        with _broker(Path(folder, "tls"), echo["http"], tls=True) as ours:
            figures["with_tls"] = runner.run(_alone(ours, 1 if quick else 3))
        with _broker(Path(folder, "streams"), echo["http"], tls=True) as ours:
            figures["with_tls"]["open_streams"] = runner.run(_open_streams(ours))
    return figures


@contextmanager
def _broker(folder: Path, echo_url: str, *, tls: bool) -> Iterator[Target]:
    policy = harness.policy()
    remote = {"owner": "benchmark", "card": echo_url, "allow_loopback": True, "price_usd": 0.0001}
    policy["agents"]["echo"] = {"remote": remote | {"credential": {"bearer_file": "echo.token"}}, "skills": ["echo"]}
    policy["agents"]["orchestrator"]["delegates_to"].append("echo")
    policy["roles"]["employee"]["agents"].append("echo")
    listen = Listen(mtls="127.0.0.1:0" if tls else None, tokens="127.0.0.1:0", http="127.0.0.1:0")
    workspace = harness.make_workspace(folder, policy, listen=listen, tls=Tls(enabled=tls))
    workspace.path("echo.token").write_text("the echo agent's token")
    with session(None, workspace.folder) as admin:
        admin.approve_card("echo", admin.fetch_card("echo").hash)
    headers = {
        "Authorization": f"Bearer {workspace.issuer.workload_token('orchestrator')}",
        extension.USER_HEADER: workspace.issuer.user_token("alice", ["employee"], "42"),
    }
    with harness.serving(workspace) as (pid, bound):
        url = f"{'https' if tls else 'http'}://{bound['http']}/agents/echo"
        credentials = workspace.enroll("orchestrator") if tls else None
        users = [workspace.issuer.user_token(f"user-{number}", ["employee"], "42") for number in range(USERS)]
        yield Target(url, headers, pid, bound["tokens"], bound.get("mtls", ""), credentials, users)


@contextmanager
def _litellm(python: Path, folder: Path, echo_url: str) -> Iterator[Target]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    card = {"name": "Echo", "url": echo_url, "protocolVersion": "1.0"}
    config = folder / "litellm.yaml"
    config.write_text(yaml.safe_dump({"agents": [{"agent_name": "echo", "agent_card_params": card}]}))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "LITELLM_MASTER_KEY": LITELLM_KEY,
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "LITELLM_TELEMETRY_DISABLED": "true",
        **{f"LITELLM_LOCAL_{name}": "True" for name in _OFFLINE},
    }
    command = [python.with_name("litellm"), "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            for _ in range(1200):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                if process.poll() is not None:
                    raise RuntimeError("LiteLLM did not start")
                time.sleep(0.1)
            yield Target(f"http://127.0.0.1:{port}/a2a/echo", {"Authorization": f"Bearer {LITELLM_KEY}"}, process.pid)
        finally:
            process.terminate()


def _client(target: Target) -> aiohttp.ClientSession:
    trust = ssl.create_default_context(cafile=target.credentials / CA) if target.credentials else True
    headers = {**target.headers, "Content-Type": "application/json"}
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, ssl=trust), headers=headers)


def _sender(
    http: aiohttp.ClientSession, url: str, method: str, part: dict | None = None, users: Sequence[str] = ()
) -> Send:
    """`method` is a JSON-RPC method of either version, or the path of an HTTP+JSON one."""
    is_old, is_rest, part = method == "message/send", method.startswith("/"), part or {"text": TEXT}
    message, echo = {"role": "ROLE_USER", "parts": [part]}, msgspec.json.encode(*part.values())[-100:]
    if is_old:
        message = {"kind": "message", "role": "user", "parts": [{"kind": "text", **part}]}
    version = {"A2A-Version": "0.3" if is_old else "1.0"}
    headers = itertools.cycle([version | {extension.USER_HEADER: user} for user in users] or [version])

    async def send(_: object = None) -> None:
        params = {"message": {**message, "messageId": next(_ids)}}
        body = msgspec.json.encode(
            params if is_rest else {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )
        async with http.post(url + method if is_rest else url, data=body, headers=next(headers)) as response:
            answer = await response.read()
        if echo not in answer or not (b"TASK_STATE_COMPLETED" in answer or b'"completed"' in answer):
            raise RuntimeError(f"{url} answered {answer[:500]!r}")

    return send


async def _median_ms(send: Send, seconds: float = 0.5) -> float:
    times, stop_at = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < stop_at or len(times) < 5:
        await send()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


async def _turn(send: Send, seconds: float = 2.0) -> dict[str, float]:
    return {"per_second": await per_second(send, [None] * CONCURRENT, seconds), "median_ms": await _median_ms(send)}


async def _compare(ours: Target, theirs: Target, rounds: int) -> dict:
    async with _client(ours) as our_client, _client(theirs) as their_client:
        senders = _sender(our_client, ours.url, "SendMessage"), _sender(their_client, theirs.url, "SendMessage")
        turns = [[await _turn(send) for send in senders] for _ in range(rounds + 1)][1:]  # the first warms up
    figures: dict = {"concurrent": CONCURRENT, "rounds": rounds}
    for name, measure in (("throughput", "per_second"), ("latency", "median_ms")):
        ratios = [round(us[measure] / them[measure], 3) for us, them in turns]
        figures |= {
            f"{name}_vs_litellm": statistics.median(ratios),
            f"{name}_vs_litellm_range": [min(ratios), max(ratios)],
            measure: round(statistics.median(us[measure] for us, _ in turns), 2),
            f"litellm_{measure}": round(statistics.median(them[measure] for _, them in turns), 2),
        }
    return figures


async def _alone(ours: Target, seconds: float) -> dict:
    trust = grpc.ssl_channel_credentials((ours.credentials / CA).read_bytes())
    async with (
        _client(ours) as http,
        grpc.aio.secure_channel(ours.grpc, trust) as channel,
        aio.Agent.connect(ours.mtls, credentials=ours.credentials) as agent,
    ):
        stub, metadata = a2a_pb2_grpc.A2AServiceStub(channel), [(k.lower(), v) for k, v in ours.headers.items()]

        async def over_grpc(_: object = None) -> None:
            message = Message(message_id=next(_ids), role=Role.ROLE_USER, parts=[Part(text=TEXT)])
            answer = await stub.SendMessage(SendMessageRequest(tenant="echo", message=message), metadata=metadata)
            if answer.task.artifacts[0].parts[0].text != TEXT:
                raise RuntimeError(f"gRPC answered {answer}")

        async def from_a_gate(_: object = None) -> None:
            if (result := await (await root.delegate("echo", goal=TEXT, id=next(_ids))).result(60)) != TEXT:
                raise RuntimeError(f"the job gave {result!r}")

        root = await agent.start_task(ours.headers[extension.USER_HEADER], request=TEXT, conversation=None)
        large = _megabytes()
        senders = {
            "jsonrpc": _sender(http, ours.url, "SendMessage"),
            "jsonrpc_0_3": _sender(http, ours.url, "message/send"),
            "http_json": _sender(http, ours.url, "/message:send"),
            "grpc": over_grpc,
            "stream_of_12_events": _sender(http, ours.url, "SendStreamingMessage"),
            "gate_delegate": from_a_gate,
            "text_of_20_kb": _sender(http, ours.url, "SendMessage", {"text": large["text"]["text"][:20_000]}),
            "many_users": _sender(http, ours.url, "SendMessage", users=ours.users),
        }
        for _ in ours.users:  # each one's first message starts a task
            await senders["many_users"]()
        figures: dict = {}
        for name, send in senders.items():
            figures[name] = {key: round(value, 2) for key, value in (await _turn(send, seconds)).items()}
        figures["one_megabyte_ms"] = {
            name: round(await _median_ms(_sender(http, ours.url, "SendMessage", part)), 1)
            for name, part in large.items()
        }
    return figures | {"resident_mb": harness.peak_mb(ours.pid)}


def _megabytes() -> dict[str, dict]:
    chance = random.Random(1)
    words = [
        chance.randbytes(chance.randint(1, 4)).hex() + chance.choice(["", "", "", ",", "."]) for _ in range(157_000)
    ]
    table = [{"id": row, "name": words[row], "price": row / 4, "tags": words[row : row + 2]} for row in range(14_400)]
    file = base64.b64encode(chance.randbytes(750_000)).decode()
    return {"text": {"text": " ".join(words)}, "data": {"data": {"rows": table}}, "file": {"raw": file}}


async def _open_streams(ours: Target) -> dict:
    async with _client(ours) as http:

        async def hold() -> aiohttp.ClientResponse:
            message = {"messageId": next(_ids), "role": "ROLE_USER", "parts": [{"text": "hold"}]}
            response = await http.post(
                f"{ours.url}/message:stream", json={"message": message}, headers={"A2A-Version": "1.0"}
            )
            if b"TASK_STATE_WORKING" not in (first := await response.content.readline()):
                raise RuntimeError(f"a stream began with {first!r}")
            return response

        started = time.perf_counter()
        streams = await asyncio.gather(*(hold() for _ in range(OPEN_STREAMS)))
        opened = time.perf_counter()
        meanwhile_ms = await _median_ms(_sender(http, ours.url, "SendMessage"), 3)
        still_open, released = sum(not stream.content.is_eof() for stream in streams), time.perf_counter()
        await _sender(http, ours.url, "SendMessage", {"text": "release"})()
        completed = sum([b"TASK_STATE_COMPLETED" in await stream.read() for stream in streams])
    return {
        "open_together": still_open,
        "completed": completed,
        "seconds_to_open": round(opened - started, 2),
        "seconds_to_finish": round(time.perf_counter() - released, 2),
        "median_ms_of_a_send_meanwhile": round(meanwhile_ms, 2),
        "resident_mb": harness.peak_mb(ours.pid),
    }
