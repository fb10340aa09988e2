"""The demo, scene by scene. All of it happens in one task, so one tree shows it all."""

import json
import shutil
from typing import Any

from broker import Admin
from broker.audit import drawing, evidence, notes
from broker.audit.report import counted
from broker.audit.tree import Tree
from broker.core.reasons import Reason, Refusal
from broker.demo import data
from broker.demo.actor import DATA
from broker.demo.narrator import Narrator
from broker.demo.stage import EVIDENCE_FILE, KEY_FILE, Stage
from broker.identity import private_files

REQUEST = "Find a flight to Lisbon, get me a loaner laptop, and send Pat our sales in Iberia."
REFUND = "Order 1042 arrived broken. Refund its $25."


class Story:
    def __init__(self, stage: Stage, narrator: Narrator, operator: Admin) -> None:
        self._stage, self._narrator, self._operator = stage, narrator, operator
        self._folder = stage.workspace.folder

    def play(self) -> Tree:
        trace_id = self._one_request()
        self._a_person_approves()
        self._hijacked_agents()
        self._tampered_card()
        self._failing_peer()
        self._cue("orchestrator", "finish")
        tree = self._operator.audit.tree(trace_id)
        self._narrator.scene("What the audit log says", "This tree is drawn from the broker's stored records.", "")
        self._narrator.tree(drawing.tree_lines(tree, brief=True))
        self._an_auditor_checks(trace_id)
        return tree

    def ask_the_viewer(self) -> str:
        """Leaves an approval pending, and gives its ID."""
        self._narrator.scene("Your turn", f'Bob, of support, asks: "{REFUND}"')
        return self._ask_for_refund()

    def await_the_viewer(self) -> None:
        """Asks again each time that the question lapses unanswered."""
        while True:
            decided = self._cue("tickets", "refund")
            self._cue("orchestrator", "finish_refund")
            if decided:
                return
            self._ask_for_refund()

    def _ask_for_refund(self) -> str:
        bob = self._stage.user("bob", "support_agent")
        self._cue("orchestrator", "plan_refund", user=bob, request=REFUND)
        return str(self._cue("tickets", "ask_to_refund"))

    def _one_request(self) -> str:
        self._narrator.scene("One request, across three sub-agents and a vendor", f'Alice asks: "{REQUEST}"')
        for breaker in self._operator.breakers():  # from an earlier run in this folder
            self._operator.reset_breaker(breaker.peer)
        card = self._operator.fetch_card("travel")
        self._operator.approve_card("travel", card.hash)
        self._narrator.step("Olga", f"(operator) approves the vendor's signed card by its hash, {card.hash[:12]}")
        alice = self._stage.user("alice", "employee", "analyst")
        return str(self._cue("orchestrator", "plan", user=alice, request=REQUEST))

    def _a_person_approves(self) -> None:
        self._narrator.scene("Only a person approves")
        approval_id = self._cue("orchestrator", "ask")
        self._cue("orchestrator", "approve_itself", address=self._stage.addresses["tokens"], approval=approval_id)
        with self._stage.person("carol", "manager") as carol:
            approval = carol.approval(approval_id)
            email = json.loads(approval.args_json)
            self._narrator.step("Carol", f"(manager) reads the exact email to {email['to']}:")
            self._narrator.aside(f'{"":18}"{email["body"]}"')
            carol.approve(approval_id, payload=approval.payload)
            self._narrator.step("Carol", "approves that one email, once")
        self._cue("orchestrator", "send")

    def _hijacked_agents(self) -> None:
        self._narrator.scene("Agents are hijacked", "Suppose that text they read has taken them over completely.")
        self._cue("orchestrator", "brief_hijacked_agents")

    def _tampered_card(self) -> None:
        self._narrator.scene("The vendor's card is tampered with")
        path = self._folder / "vendor" / "card.json"
        card = json.loads(path.read_bytes())
        card["supportedInterfaces"][0]["url"] += "/elsewhere"
        private_files.write(path, json.dumps(card).encode())
        self._narrator.step("an intruder", "changes the endpoint in the card that the vendor serves", "failed")
        fetched = self._operator.fetch_card("travel")
        if fetched.status == "approved":
            raise Refusal(Reason.INTERNAL, "the tampered card is still approved")
        self._narrator.step("the broker", f"fetches it again and suspends the vendor ({fetched.fault.split(':')[0]})")
        self._cue("orchestrator", "use_vendor")

    def _failing_peer(self) -> None:
        self._narrator.scene("A peer keeps failing", "The documents that the search agent reads have gone missing.")
        shutil.rmtree(self._folder / DATA / "docs")
        self._cue("orchestrator", "use_failing_peer")
        data.create(self._folder / DATA)

    def _an_auditor_checks(self, trace_id: str) -> None:
        self._narrator.scene("An auditor trusts none of them", "She has one file and a public key, and no broker.")
        file, key = self._operator.audit.evidence(trace_id), self._operator.audit.public_key()
        private_files.write(self._folder / EVIDENCE_FILE, file)
        private_files.write(self._folder / KEY_FILE, key.encode(), mode=0o644)
        keys = notes.parse_keys(key)
        honest, changed = (evidence.verify(each, keys) for each in (file, file.replace(b"carol", b"alice")))
        if (honest.verdict, changed.verdict) != ("verified", "failed"):
            raise Refusal(Reason.INTERNAL, f"the evidence is {honest.verdict}: {'; '.join(honest.problems)}")
        records = counted(honest.records, "record")
        self._narrator.step("Fran", f"(auditor) checks the proofs of {records} and replays them: {honest.verdict}")
        self._narrator.step("Fran", "is handed a copy that names another approver", "refused", changed.verdict)

    def _cue(self, agent: str, scene: str, **args: Any) -> Any:
        """Have an agent play a scene, and carry the grants that it hands over."""
        process = self._stage.agents[agent]
        process.send({"scene": scene, "args": args})
        while "done" not in (line := process.receive()):
            if "to" in line:
                self._cue(line["to"], line["scene"], **line["args"])
                process.send({})
            else:
                self._narrator.step(agent, **line)
        return line["done"]
