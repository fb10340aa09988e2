"""Clients that use the real gate. They share a few tasks, so that they race for the same budgets and side effects."""

import random
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import jwt

from broker import Admin, Agent, ApprovalRequired, Denied, ToolFailed, current_call
from tests.faults.cluster import AGENTS
from tests.faults.history import NO_VERDICT, Effect, Tap

TURNS_IN_A_TASK = (30, 120)
ANSWER_SECONDS = 2.0
TRIES = 4
USERS = ("alice", "bob")
TOKEN_SECONDS = 30 * 86_400  # beyond any leap of a clock


class Crashed(Exception):
    """A tool broke off, and cannot say whether its effect happened."""


class Desk:
    """A connection for each agent, and one for a person, that try these brokers in turn."""

    def __init__(self, cluster, nodes, history, stack):
        workspace = cluster.workspace
        mtls, tokens = ([node.cables[name].address for node in nodes] for name in ("mtls", "tokens"))
        self.agents = {name: Agent.connect(mtls, cluster.credentials[name], timeout=ANSWER_SECONDS) for name in AGENTS}
        token = workspace.issuer.person_token("carol", ["manager"], "42", TOKEN_SECONDS)
        self.person = Admin.connect(tokens, token, ca=workspace.ca_path, timeout=ANSWER_SECONDS)
        for client in (*self.agents.values(), self.person):
            client._link.transport = Tap(client._link.transport, history)
            stack.enter_context(client)


@dataclass
class Holder:
    agent: str
    token: str
    id: str
    parent: Holder | None = None
    job: str = ""
    gates: dict = field(default_factory=dict)

    def at(self, desk):
        if desk not in self.gates:
            self.gates[desk] = desk.agents[self.agent].accept(self.token)
        return self.gates[desk]


@dataclass
class Scene:
    holders: list[Holder]  # the root first
    turns_left: int
    effects: list[Effect] = field(default_factory=list)


class Workload(ExitStack):
    def __init__(self, cluster, history, live_tasks):
        super().__init__()
        self.history, self.stopping = history, False
        # One desk for each broker keeps them all at work, and the last fails over between them.
        self.desks = [Desk(cluster, nodes, history, self) for nodes in (*zip(cluster.nodes), cluster.nodes)]
        self.users = [cluster.workspace.issuer.user_token(name, ["employee"], "42", TOKEN_SECONDS) for name in USERS]
        self.scenes = [None] * live_tasks


class Client:
    def __init__(self, workload, seed):
        self._workload, self._history, self._dice = workload, workload.history, random.Random(seed)

    def run(self):
        weights = {self._delegate: 5, self._spend: 5, self._look: 3, self._page: 1, self._pay: 8, self._wipe: 3}
        weights |= {self._end_job: 1.5, self._keep_checkpoint: 0.05}
        scenes, dice = self._workload.scenes, self._dice
        while not self._workload.stopping:
            slot = dice.randrange(len(scenes))
            with suppress(Denied, Crashed, ToolFailed):
                if (scene := scenes[slot]) is None or scene.turns_left <= 0:
                    self._next_scene(slot)
                else:
                    scene.turns_left -= 1
                    dice.choices(list(weights), list(weights.values()))[0](scene, dice.choice(scene.holders))

    def _do(self, name, operation):
        """With no verdict, try again at any desk. Now and then, repeat even what succeeded."""
        for tries_left in reversed(range(TRIES)):
            try:
                result = operation(self._dice.choice(self._workload.desks))
            except Denied as refusal:
                if refusal.reason not in NO_VERDICT:
                    self._history.operations.append((name, refusal.cause or refusal.reason))
                if refusal.reason not in NO_VERDICT or not tries_left or self._workload.stopping:
                    raise
            except Crashed, ToolFailed:
                self._history.operations.append((name, "ok"))
                raise
            else:
                self._history.operations.append((name, "ok"))
                if self._dice.random() > 0.1:
                    break
        return result

    def _next_scene(self, slot):
        dice, scenes, id = self._dice, self._workload.scenes, f"task {next(self._history.serials)}"
        if ending := scenes[slot]:
            ending.turns_left = 8  # the others race against its end, and do not all start a new one
        user = dice.choice(self._workload.users)
        gate = self._do("start", lambda desk: desk.agents["lead"].start_task(user, id, conversation=None, id=id))
        if ending and dice.random() < 0.7:
            with suppress(Denied):
                self._do("finish", lambda desk: ending.holders[0].at(desk).finish("done"))
        elif ending:
            with suppress(Denied):
                self._do("revoke", lambda desk: desk.person.revoke(ending.holders[0].id))
        scenes[slot] = Scene([self._holder("lead", gate.grant)], dice.randint(*TURNS_IN_A_TASK))

    def _holder(self, agent, token, parent=None, job=""):
        id = jwt.decode(token, options={"verify_signature": False})["jti"]
        self._history.grants |= dict.fromkeys(filter(None, (token, job)), id)
        return Holder(agent, token, id, parent, job)

    def _delegate(self, scene, holder):
        dice, id = self._dice, f"job {next(self._history.serials)}"
        agent = dice.choice([name for name in AGENTS[1:] if name != holder.agent])
        budget = dice.choice([{}, {"tool_calls": dice.randint(2, 8), "tokens": dice.randint(500, 3000)}, {"time": 1}])
        job = self._do("delegate", lambda desk: holder.at(desk).delegate(agent, id, budget=budget, id=id))
        scene.holders.append(self._holder(agent, job.grant, holder, id))

    def _end_job(self, scene, holder):
        if holder.parent is None:
            return
        try:
            if self._dice.random() < 0.6:
                self._do("finish", lambda desk: holder.at(desk).finish("done"))
            else:
                self._do("cancel", lambda desk: holder.parent.at(desk).job(holder.job).cancel())
        finally:
            with suppress(ValueError):
                scene.holders.remove(holder)

    def _spend(self, scene, holder):
        dice, serial = self._dice, next(self._history.serials)
        # The log does not show a reservation's ID, so its cost carries the serial number, and tells it from others.
        tokens, cost = dice.randint(100, 1200), (10_000 * dice.randint(1, 12) + serial % 10_000) / 1e6
        hold = self._do("reserve", lambda desk: holder.at(desk).spend(tokens, cost, id=str(serial)).__enter__())
        if dice.random() < 0.8:  # the rest are abandoned
            used = dice.randint(0, tokens)
            self._do("settle", lambda desk: hold.settle(tokens=used))

    def _look(self, scene, holder):
        serial = next(self._history.serials)
        self._call(scene, holder, "look", {"serial": serial}, id=str(serial))

    def _page(self, scene, holder):
        self._call(scene, holder, "page", {"serial": next(self._history.serials)})

    def _pay(self, scene, holder):
        """Few invoices, so that many grants ask for the same payment, and more than the task's total allows."""
        invoice = self._dice.randint(1, 10)

        def reconcile(**args):
            paid = [effect.receipt for effect in scene.effects if (effect.tool, effect.args) == ("pay", args)]
            self._take_a_while()
            if not paid:
                raise ToolFailed("it was never paid")
            return paid[0]

        self._call(scene, holder, "pay", {"invoice": invoice, "amount": 8 + 2 * invoice}, reconcile=reconcile)

    def _wipe(self, scene, holder):
        """Whoever asks for the same disk under this grant races for the one approval."""
        args = {"disk": self._dice.randint(1, 2)}
        try:
            self._call(scene, holder, "wipe", args)
        except ApprovalRequired as pending:
            approval, roll = pending.approval_id, self._dice.random()
            if roll < 0.05:
                self._do("reject", lambda desk: desk.person.reject(approval))
            elif roll < 0.9:
                self._do("approve", lambda desk: desk.person.approve(approval))
            self._call(scene, holder, "wipe", args)

    def _call(self, scene, holder, name, args, **options):
        def tool(**checked):
            roll = self._dice.random()
            self._take_a_while()
            if roll < 0.15:
                raise ToolFailed("nothing happened") if roll < 0.08 else Crashed("before its effect")
            effect = Effect(holder.id, current_call().id, name, checked, next(self._history.serials))
            if name != "look":
                scene.effects.append(effect)
                self._history.effects.append(effect)
            if roll > 0.85:
                raise Crashed("after its effect")
            return effect.receipt

        def call(desk):
            receipt = holder.at(desk).call(name, args, tool, **options)
            if name != "look":
                self._history.returned.append(Effect(holder.id, "", name, args, receipt))

        self._do(name, call)

    def _take_a_while(self):
        if self._dice.random() < 0.3:
            time.sleep(self._dice.uniform(0, 0.2))

    def _keep_checkpoint(self, scene, holder):
        self._history.checkpoints.append(self._do("checkpoint", lambda desk: desk.person.audit.checkpoint().note))
