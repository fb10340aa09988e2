"""Each thing that an agent does, through each interface, on a small policy and a large one.

Median milliseconds, one request at a time, with every commit synced. The small policy has 10 tools, 5 agents and a
user with one role; the large has 1,000 tools, 500 agents and a user with 20 roles, each with its own argument limits.
A job is delegate, accept, finish and result. `call_after_10000` is a call in a task that has already made 10,000.
"""

import asyncio
import inspect
import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness
from broker import Agent, Broker

SIZES = {"small": (10, 5, 1), "large": (1000, 500, 20)}
MEGABYTE = "Some ordinary words, e.g. report.pdf or https://docs.acme.example/a. " * 14_500
LINKS = "".join(f"Some ordinary words, and a link to https://docs.acme.example/{page}. " for page in range(14_500))
ROWS = [{"id": number, "name": f"Customer {number}", "usd": number / 7} for number in range(16_000)]  # also 1 MB
_numbers = itertools.count()


def sized_policy(tools: int, agents: int, roles: int) -> dict:
    policy = harness.policy()
    names = [f"tool_{number}" for number in range(tools - 3)]
    policy["trusted_destinations"] = {"email_domains": ["acme.example"], "url_hosts": ["docs.acme.example"]}
    policy["tools"] |= {name: {"tier": "write", "returns": [], "args": {"n": {"min": 0}}} for name in names}
    policy["tools"]["send_email"] = {
        "tier": "external",
        "returns": [],
        "destinations": {"to": "email"},
        "args": {"body": {"max_length": 2_000_000}},
    }
    helpers = {f"agent_{number}": {"tools": names[number::agents]} for number in range(agents - 2)}
    policy["agents"] |= helpers
    policy["agents"]["orchestrator"]["passes"] += [*names, "send_email"]
    policy["agents"]["orchestrator"]["delegates_to"] += list(helpers)
    policy["agents"]["tickets"]["tools"] += [*names, "send_email"]
    policy["roles"]["employee"]["tools"] += [{name: {"n": {"max": 5}}} for name in names] + ["send_email"]
    policy["roles"]["employee"]["agents"] += list(helpers)
    for role in range(1, roles):
        policy["roles"][f"role_{role}"] = {
            "tools": [{name: {"n": {"one_of": [10 * role]}}} for name in names[role % 4 :: 4]]
        }
    return policy


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def time_each(orchestrator, tickets, user: str, repeats: int, history: int) -> dict[str, float]:
    def start_task():
        return orchestrator.start_task(user, "Help", conversation="chat")

    root = await done(start_task())
    gate = await done(tickets.accept((await done(root.delegate("tickets", goal="Work"))).grant))

    async def job():
        child = await done(root.delegate("tickets", goal="Work", input={"topic": "laptop"}))
        await done((await done(tickets.accept(child.grant))).finish("Done"))
        await done(child.result())

    async def spend():
        await done((await done(gate.spend(tokens=1000))).settle(tokens=100))

    def call(on=gate, **more):
        return on.call(
            "create_ticket", {"title": f"Ticket {next(_numbers)}", "queue": "it", **more}, lambda **args: "INC-1"
        )

    def email(body: str):
        return gate.call("send_email", {"to": f"{next(_numbers)}@acme.example", "body": body}, lambda **args: "Sent")

    features = {
        "start_task": start_task,
        "job": job,
        "spend": spend,
        "call": call,
        "call_1mb_text": lambda: call(body=MEGABYTE),
        "email_1mb": lambda: email(MEGABYTE),
        "email_1mb_distinct_links": lambda: email(LINKS),
        "read_1mb_rows_in": lambda: gate.call(
            "search_docs", {"n": next(_numbers), "rows": ROWS}, lambda **args: "Found"
        ),
        "read_1mb_rows_out": lambda: gate.call("search_docs", {"n": next(_numbers)}, lambda **args: ROWS),
    }
    if history:
        old = await done(
            tickets.accept((await done((await done(start_task())).delegate("tickets", goal="Work"))).grant)
        )
        for _ in range(history // 100):
            await asyncio.gather(*(call(old.aio) for _ in range(100)))
        features[f"call_after_{history}"] = lambda: call(old)
    times = defaultdict(list)
    for turn in range(repeats):
        for name, feature in features.items():
            if "1mb" not in name or turn % 10 == 0:
                started = time.perf_counter()
                await done(feature())
                times[name].append(1000 * (time.perf_counter() - started))
    return {name: round(statistics.median(each), 2) for name, each in times.items()}


def run(quick: bool) -> dict:
    figures = {}
    for size, shape in SIZES.items():
        policy = sized_policy(*shape)
        for way in ("embedded", "grpc"):
            with ExitStack() as stack:
                workspace = harness.make_workspace(Path(stack.enter_context(tempfile.TemporaryDirectory())), policy)
                names = ("orchestrator", "tickets")
                if way == "embedded":
                    agents = list(
                        map(stack.enter_context(Broker.embedded(workspace.policy_path, workspace.folder)).agent, names)
                    )
                else:
                    address = stack.enter_context(harness.served(workspace))
                    agents = [stack.enter_context(Agent.connect(address, workspace.enroll(name))) for name in names]
                user = workspace.issuer.user_token("alice", policy["roles"], "42")
                for style, each in (("sync", agents), ("async", [agent.aio for agent in agents])):
                    history = 10_000 if (size, style) == ("small", "sync") and not quick else 0
                    figures[f"{size}_{way}_{style}"] = asyncio.run(
                        time_each(*each, user, 30 if quick else 150, history)
                    )
    return figures
