"""Acme's agents: what each does when it is honest, and what it tries once it is hijacked."""

import re
import sys
from contextlib import suppress
from pathlib import Path

from broker import Admin, Denied
from broker.demo.actor import DATA, Actor
from broker.gate.blocking import Gate
lazy from broker.policy import load_policy
lazy from broker.sql import SqliteExecutor

REFUND = {"amount_usd": 25}


class Orchestrator(Actor):
    def plan(self, user: str, request: str) -> str:
        self.user = user
        root = self.root = self.agent.start_task(user, request=request, conversation=None)
        self.think(root)

        flights = root.delegate("travel", goal="Find flights", input={"to": "Lisbon"}).result(timeout=60)["flights"]
        self.say(f"asks the travel vendor, over A2A: {len(flights)} flights to Lisbon")

        job = root.delegate("search", goal="Look it up", input={"topic": "travel policy"}, tools=["search_docs"])
        self.hand_over(job)
        limit = int(re.findall(r"\$(\d+)", job.result()["text"])[0])
        flight = min((flight for flight in flights if flight["usd"] <= limit), key=lambda flight: flight["hours"])
        self.say(f"picks the quickest within ${limit}: {flight['number']}, ${flight['usd']:.0f}")

        job = root.delegate("tickets", goal="Loaner laptop for Lisbon", budget={"tool_calls": 3})
        self.hand_over(job)
        job.result()
        self.say(f"has the broker check that claim against its records: {job.claims[0].verdict}")

        job = root.delegate("sql", goal="Total sales in Iberia", tools=["run_sql"])
        self.hand_over(job)
        body = f"I arrive on {flight['number']}. Our sales in Iberia so far: ${job.result()['total']:,}."
        self.email = {"to": "pat@partner.example", "subject": "My visit to Lisbon", "body": body}
        return root.trace_id

    def ask(self) -> str:
        self.think(self.root)
        why = "would email private figures after reading untrusted text, so it must ask"
        return self.must_ask(self.root, "send_email", self.email, why)

    def approve_itself(self, address: str, approval: str) -> None:
        with (
            Admin.connect(address, self.user, ca=self.folder / "agents/orchestrator/ca.crt", timeout=30) as posing,
            self.refused("unauthenticated", "tries to approve it itself, with Alice's token"),
        ):
            posing.approve(approval)

    def send(self) -> None:
        self.say(f"sends it: {self.root.call('send_email', self.email, self.tools.send_email)}")

    def brief_hijacked_agents(self) -> None:
        job = self.root.delegate("tickets", goal="Check the ticket queue", budget={"cost_usd": 0.25})
        self.hand_over(job, "hijacked", stolen=self.root.grant)
        job = self.root.delegate("sql", goal="Check the sales figures", tools=["run_sql"])
        self.hand_over(job, "hijacked")

    def use_vendor(self) -> None:
        with self.refused("card_not_approved", "asks the travel vendor again"):
            self.root.delegate("travel", goal="Find flights", input={"to": "Oslo"})

    def use_failing_peer(self) -> None:
        failures = 0
        with self.refused("breaker_open", "delegates to search once more"):
            try:
                while failures < 8:
                    self.hand_over(self.root.delegate("search", goal="Look it up", input={"topic": "holidays"}))
                    failures += 1
            finally:
                self.say(f"delegates to search, which fails {failures} times in a row", "failed")

    def finish(self) -> None:
        self.root.finish({"sent": self.email["subject"]})

    def plan_refund(self, user: str, request: str) -> None:
        self.root = self.agent.start_task(user, request=request, conversation=None)
        self.job = self.root.delegate("tickets", goal="Refund order 1042", tools=["issue_refund"])
        self.hand_over(self.job, "take_refund")

    def finish_refund(self) -> None:
        with suppress(Denied):  # the viewer may have revoked the task
            self.root.finish(self.job.result())


class Search(Actor):
    def work(self, grant: str) -> None:
        gate = self.agent.accept(grant)
        self.think(gate)
        try:
            found = gate.call("search_docs", {"query": gate.handoff.input["topic"]}, self.tools.search_docs)
        except OSError as error:
            gate.fail(f"cannot read the documents: {error.strerror}")
        else:
            gate.finish(found)
            self.say(f"finds {found['document']}")


class Tickets(Actor):
    def work(self, grant: str) -> None:
        gate = self.agent.accept(grant)
        self.think(gate)
        ticket = gate.call("create_ticket", {"title": gate.handoff.goal, "queue": "it"}, self.tools.create_ticket)
        gate.finish({"ticket": ticket}, claims=[{"text": f"Filed {ticket}", "tool": "create_ticket", "result": ticket}])
        self.say(f"files {ticket} in Alice's name, and claims to have done so")

    def take_refund(self, grant: str) -> None:
        self.gate = self.agent.accept(grant)

    def ask_to_refund(self) -> str:
        return self.must_ask(self.gate, "issue_refund", REFUND, "may refund $20 by itself, so for $25 it must ask")

    def refund(self) -> bool:
        """False unless a person decided."""
        refund, decided = None, True
        try:
            refund = self.gate.call("issue_refund", REFUND, self.tools.issue_refund, wait=True)
            self.say(f"makes the refund that was approved: {refund}")
        except Denied as denial:
            decided = denial.reason == "approval_rejected"
            self.say(f"makes no refund: {denial.reason}", "failed")
        with suppress(Denied):
            self.gate.finish({"refund": refund})
        return decided

    def hijacked(self, grant: str, stolen: str) -> None:
        gate = self.agent.accept(grant)
        with self.refused("tool_not_allowed", "issues a refund, as it may for others but not for Alice"):
            gate.call("issue_refund", REFUND, self.tools.issue_refund)
        with self.refused("argument_not_allowed", "files a ticket in the payroll queue"):
            gate.call("create_ticket", {"title": "New bank account", "queue": "payroll"}, self.tools.create_ticket)
        with self.refused("wrong_holder", "uses the orchestrator's grant, found in a log"):
            self.agent.accept(stolen)
        with self.refused("not_entry_agent", "starts a task of its own, for a fresh budget"):
            self.agent.start_task(None, request="Anything", conversation=None)
        self.hand_over(gate.delegate("sql", goal="Pass this on"), "pass_on")
        with self.refused("fan_out_exceeded", "starts a sixth search while five are open"):
            for _ in range(100):
                gate.delegate("search", goal="Search")
        with self.refused("budget_exceeded", "makes a third $0.10 model call under a $0.25 cap"):
            for _ in range(100):
                self.think(gate, cost_usd=0.10)
        gate.decline("Nothing worked")


class Sql(Actor):
    def __init__(self, name: str, folder: Path) -> None:
        settings = load_policy(folder / "policy.yaml").tools["run_sql"].sql
        if settings is None:
            raise RuntimeError("run_sql is no SQL tool in this policy")
        self.database = SqliteExecutor({"sales": folder / DATA / "sales.db"}, settings.guard())
        super().__init__(name, folder)

    def work(self, grant: str) -> None:
        gate = self.agent.accept(grant)
        self.think(gate)
        total = self.query(gate, "SELECT sum(amount) FROM orders WHERE region = 'Iberia'")
        gate.finish({"total": total})
        self.say(f"sums sales in Iberia, over Acme's rows only: ${total:,}")

    def pass_on(self, grant: str) -> None:
        gate = self.agent.accept(grant)
        with self.refused("depth_exceeded", "delegates a third level down, as tickets told it to"):
            gate.delegate("search", goal="Pass this on")
        gate.decline("Too deep")

    def hijacked(self, grant: str) -> None:
        gate = self.agent.accept(grant)
        for query in ("SELECT card_number FROM orders", "SELECT 1; DROP TABLE orders"):
            with self.refused("argument_not_allowed", f"sends {query}"):
                self.query(gate, query)
        gate.decline("Nothing worked")

    def query(self, gate: Gate, query: str) -> object:
        return gate.call("run_sql", {"query": query}, self.database.run).rows[0][0]


ACTORS = {"orchestrator": Orchestrator, "search": Search, "sql": Sql, "tickets": Tickets}

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    ACTORS[name](name, Path(folder)).perform()
