"""A broker, a team, and tools that note each time that they really run."""

from pathlib import Path

from broker import current_gate
from broker.adapters import Team
from broker.core.records import Kind
from tests.adapters.drivers import MODEL, Paused, driver

POLICY = Path(__file__).with_name("policy.yaml").read_text()
PRICES = {MODEL: (10.0, 100.0)}


def ask(agent):
    return ("ask", agent)


def note(text):
    return ("note", {"text": text})


def lookup(name):
    return ("lookup", {"name": name})


def refund(amount):
    return ("refund", {"amount": amount})


class Stage:
    def __init__(self, hub, tenant):
        self.hub, self.tenant = hub, tenant
        self.ran = []  # (the agents down to the one whose grant it was, tool, argument)
        self.traces = set()
        self.breakage = []

    def team(self):
        return Team(self.hub.agent, prices=PRICES)

    def task(self, agent="boss", user="alice", conversation=None, **options):
        token = self.hub.user(user, ["staff"], self.tenant)
        return self.team().task(agent, token, "Help me", conversation=conversation, **options)

    async def play(self, variant, part, **options):
        """What the run ended with, and its task."""
        async with self.task(part.name, **options) as task:
            return await driver(variant, part).run(), task

    async def resume(self, variant, part, task, paused, keep_open=False):
        """As another process would: with new agents and a new team, from the saved state and the grant alone."""
        assert isinstance(paused, Paused), paused
        async with self.team().resume(part.name, task.grant) as resumed:
            if keep_open:
                resumed.keep_open()
            return await driver(variant, part).resume(paused), resumed

    @property
    def manager(self):
        return self.hub.person("carol", ["manager"], self.tenant)

    def records(self, task, kind):
        return self.hub.records(task.trace_id, kind)

    def endings(self, task):
        return [(record.agent, record.facts["state"]) for record in self.records(task, Kind.GRANT_ENDED)]

    def tools(self, *names):
        def did(tool, argument):
            self.ran.append((">".join(current_gate().chain), tool, argument))
            self.traces.add(current_gate().trace_id)

        def lookup(name: str) -> dict:
            """Look a customer up."""
            did("lookup", name)
            return {"name": name, "ssn": "078-05-1120"}

        def search(query: str, limit: int = 100) -> str:
            """Search."""
            did("search", limit)
            return f"found {query}"

        def note(text: str, author: str) -> str:
            """Write a note."""
            did("note", f"{author}: {text}")
            return f"note {len(self.ran)}"

        def flaky(text: str) -> str:
            """Write something, perhaps."""
            did("flaky", text)
            if self.breakage:
                raise self.breakage.pop()
            return "written"

        def refund(amount: int) -> str:
            """Refund."""
            did("refund", amount)
            return f"refunded {amount}"

        def secrets(topic: str) -> str:
            """Read a secret."""
            did("secrets", topic)
            return "the secret"

        return [tool for tool in (lookup, search, note, flaky, refund, secrets) if tool.__name__ in names]
