"""Compares what clients were told, and what really happened, with the log. It shares no rule with the broker.

Each check yields a sentence for each violation.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from broker.v1.admin_pb2 import DecideApprovalRequest
from broker.v1.broker_pb2 import ReportRequest
from tests.faults.history import NO_VERDICT, History, task_of

MAX_DEPTH, MAX_FAN_OUT, MAX_DELEGATIONS = 2, 3, 7
BUDGET = {"steps": 12, "tool_calls": 30, "tokens": 5000, "cost_micros": 500_000}
MAX_LOOKS, MAX_PAID = 6, 100
MAX_PAGES, PAGE_WINDOW_MS = 3, 2000
RECORDED_REFUSALS = {
    *("budget_exceeded", "depth_exceeded", "fan_out_exceeded", "delegations_exceeded"),
    *("tool_limit_exceeded", "rate_limited", "outcome_unknown", "cycle"),
}
OUTCOMES = {ReportRequest.OUTCOME_DONE: "done", ReportRequest.OUTCOME_FAILED: "failed"}


@dataclass
class Outcome:
    history: History
    records: list[dict]  # in the log's order, each with its text under "text"
    verdicts: dict[str, dict]  # of the whole log, and of each task's evidence
    broker_log: list[str]

    def of_kind(self, kind):
        return [record for record in self.records if record["kind"] == kind]


def violations(outcome):
    return [f"{check.__name__}: {problem}" for check in CHECKS for problem in check(outcome)]


def nothing_acknowledged_is_lost(outcome):
    logged = {fact for record in outcome.records for fact in _logged(record)}
    grants = outcome.history.grants
    for exchange in outcome.history.exchanges:
        if (fact := _acknowledged(exchange, grants)) and fact not in logged:
            yield f"{exchange.method} was answered, and the log has no {fact}"
    told = Counter(
        (grants[each.request.grant], each.reason)
        for each in outcome.history.exchanges
        if each.reason in RECORDED_REFUSALS
    )
    recorded = Counter((record.get("grant"), record["facts"]["reason"]) for record in outcome.of_kind("refused"))
    for (grant, reason), count in (told - recorded).items():
        yield f"{count} refusals of {grant} with {reason} are not in the log"


def _logged(record):
    facts, grant = record.get("facts", {}), record.get("grant")
    match record["kind"]:
        case "task_started":
            yield "task", grant
        case "delegated":
            yield "job", grant.rpartition(".")[0], record["text"]["goal"]
        case "grant_ended":
            yield from (("ending", grant), ("ending", grant, facts["state"]))
        case "call_authorized":
            yield "leave", facts["call"], facts["run"], grant
        case "call_reported":
            yield "report", facts["call"], facts["run"]
            yield "report", facts["call"], facts["outcome"]
            yield "result", facts["call"], record["text"].get("result")
        case "reserved" | "settled":
            yield record["kind"], grant, *_hold(facts["amounts"])
        case "approval_requested":
            yield "question", facts["approval"]
        case "approval_decided":
            yield "decision", facts["approval"], facts["verdict"]


def _acknowledged(exchange, grants):
    method, request, answer = exchange[:3]
    if exchange.reason == "approval_required":
        return "question", exchange.approval
    if answer is None:
        return None
    match method:
        case "StartTask":
            return "task", answer.id
        case "Delegate":
            return "job", grants[request.grant], request.handoff.goal
        case "Finish":
            return "ending", grants[request.grant], "completed"
        case "CancelJob" | "Revoke":
            return "ending", _ended(exchange, grants)
        case "Admit" if answer.run:
            return "leave", answer.call_id, answer.run, grants[request.grant]
        case "Admit":
            return "result", answer.call_id, json.loads(answer.result_json)
        case "Report" if request.run:  # after a hook has settled the call, a report of anything but success is moot
            return "report", request.call_id, "done" if OUTCOMES.get(request.outcome) == "done" else request.run
        case "Reserve" | "Settle":
            kind = "reserved" if method == "Reserve" else "settled"
            return kind, grants[request.grant], request.tokens, request.cost_micros
        case "DecideApproval":
            return "decision", request.id, "approve" if _approves(exchange) else "reject"
    return None


def nothing_starts_after_its_end(outcome):
    """By the clients' own clock: once an ending was acknowledged, no broker admits a later request below it."""
    grants, ended_at = outcome.history.grants, {}
    answered = [each for each in outcome.history.exchanges if each.answer is not None]
    for each in answered:
        if each.method in ("Finish", "CancelJob", "Revoke"):
            ended_at.setdefault(_ended(each, grants), each.answered)
    for each in answered:
        if each.method in ("Admit", "Delegate", "Reserve"):
            for grant in _lineage(grants[each.request.grant]):
                if ended_at.get(grant, each.sent) < each.sent:
                    yield f"{each.method} was admitted after {grant} had ended"


def no_tree_outgrows_its_limits(outcome):
    open_below, delegations = Counter(), Counter()
    for record in outcome.records:
        if record["kind"] in ("delegated", "grant_ended"):
            grant, step = record["grant"], 1 if record["kind"] == "delegated" else -1
            parent = grant.rpartition(".")[0]
            open_below[parent] += step
            delegations[record["task"]] += step > 0
            for limit, count, most in (
                ("depth", grant.count("."), MAX_DEPTH),
                ("fan-out", open_below[parent], MAX_FAN_OUT),
                ("delegations", delegations[record["task"]], MAX_DELEGATIONS),
            ):
                if step > 0 and count > most:
                    yield f"{grant} takes {limit} to {count}"


def no_budget_is_passed(outcome):
    """Clients never settle for more than they reserved, so no balance may ever be negative."""
    asked = {
        each.request.id: each.request.handoff.budget for each in outcome.history.exchanges if each.method == "Delegate"
    }
    caps, used, holds = {}, defaultdict(Counter), {}
    for record in outcome.records:
        grant, facts = record.get("grant"), record.get("facts")
        match record["kind"]:
            case "task_started":
                caps[grant] = BUDGET
                continue
            case "delegated":
                cap = asked.get(record["text"]["goal"])
                caps[grant] = {name: getattr(cap, name) for name in BUDGET if cap and cap.HasField(name)}
                continue
            case "call_authorized":
                change = {"tool_calls": 1}
            case "reserved":
                change = holds[facts["hold"]] = facts["amounts"]
            case "settled":
                change = {name: facts["amounts"].get(name, 0) - n for name, n in holds.pop(facts["hold"], {}).items()}
            case _:
                continue
        for holder in _lineage(grant):
            used[holder].update(change)
            for name, most in caps.get(holder, {}).items():
                if used[holder][name] > most:
                    yield f"{holder} has used {used[holder][name]} {name} of {most}"


def no_tool_limit_is_passed(outcome):
    looks, pages, paid = Counter(), defaultdict(list), Counter()
    for record in outcome.of_kind("call_authorized"):
        looks[record["task"]] += record["facts"]["tool"] == "look"
        if record["facts"]["tool"] == "page":
            pages[record["user"]].append(record["at"])
    for effect in outcome.history.effects:
        paid[effect.task] += effect.args.get("amount", 0)
    yield from (f"{task} looked {count} times" for task, count in looks.items() if count > MAX_LOOKS)
    yield from (f"{task} really paid {total}" for task, total in paid.items() if total > MAX_PAID)
    for user, times in pages.items():
        for first, last in zip(times, times[MAX_PAGES:], strict=False):
            if last - first < PAGE_WINDOW_MS:
                yield f"{user} paged {MAX_PAGES + 1} times in {last - first} ms"


def no_side_effect_happens_twice(outcome):
    effects = outcome.history.effects
    for (task, tool, args), count in Counter(_identity(each) for each in effects if each.tool != "wipe").items():
        if count > 1:
            yield f"{tool} {args} happened {count} times in {task}"
    receipts = {(*_identity(effect), effect.receipt) for effect in effects}
    for result in outcome.history.returned:
        if (*_identity(result), result.receipt) not in receipts:
            yield f"a client was given the result {result.receipt}, which {result.tool} {result.args} never had"


def nothing_runs_without_a_record(outcome):
    allowed = Counter(
        (record["grant"], record["facts"]["call"], json.dumps(record["text"]["args"], sort_keys=True))
        for record in outcome.of_kind("call_authorized")
    )
    ran = Counter((effect.grant, effect.call, _identity(effect)[2]) for effect in outcome.history.effects)
    yield from (f"{call} ran with {args}, and no record allows it" for _, call, args in ran - allowed)


def no_retry_is_charged_twice(outcome):
    """Each ID that a client sent pays for one record at most, and an ID that was only ever refused pays for none."""
    grants, asked = outcome.history.grants, set()
    for method, request, _, reason, *_ in outcome.history.exchanges:
        if reason and reason not in NO_VERDICT:
            continue
        if method == "StartTask":
            asked.add((("task_started", request.request), request.id))
        elif method == "Delegate":
            asked.add((("delegated", request.handoff.goal), request.id))
        elif method in ("Reserve", "Settle"):
            kind = "reserved" if method == "Reserve" else "settled"
            asked.add(((kind, grants[request.grant], request.tokens, request.cost_micros), request.id))
        elif method == "Admit":
            args = json.dumps(json.loads(request.args_json), sort_keys=True)
            asked.add((("call_authorized", grants[request.grant], request.tool, args), request.attempt))
    charged = Counter(filter(None, map(_charge, outcome.records)))
    for charge, count in (charged - Counter(charge for charge, _ in asked)).items():
        yield f"{charge} is in the log {count} more times than it was asked for"


def _charge(record):
    kind, text = record["kind"], record["text"]
    match kind:
        case "task_started":
            return kind, text["request"]
        case "delegated":
            return kind, text["goal"]
        case "reserved" | "settled":
            return kind, record["grant"], *_hold(record["facts"]["amounts"])
        case "call_authorized":
            return kind, record["grant"], record["facts"]["tool"], json.dumps(text["args"], sort_keys=True)
    return None


def no_approval_is_used_twice(outcome):
    sent = {each.request.id for each in outcome.history.exchanges if _approves(each)}
    covers, standing, given = {}, set(), Counter()
    for record in outcome.records:
        facts = record.get("facts", {})
        approval = facts.get("approval")
        if record["kind"] == "approval_requested":
            covers[approval] = record["grant"], record["text"]["args"]["disk"]
            given[covers[approval]] += approval in sent
        elif record["kind"] == "approval_decided" and facts["verdict"] == "approve" and approval in sent:
            standing.add(approval)
        elif record["kind"] in ("approval_decided", "approval_lapsed"):
            standing.discard(approval)
        elif record["kind"] == "call_authorized" and facts["tool"] == "wipe":
            payload = record["grant"], record["text"]["args"]["disk"]
            if approval not in standing or covers.pop(approval, None) != payload:
                yield f"{facts['call']} was allowed with no unused approval of its own"
    wiped = Counter((effect.grant, effect.args["disk"]) for effect in outcome.history.effects if effect.tool == "wipe")
    for (grant, disk), count in (wiped - given).items():
        yield f"{grant} really wiped disk {disk} {count} more times than a person approved"


def the_log_verifies(outcome):
    for name in ("the whole log", *(record["task"] for record in outcome.of_kind("task_started"))):
        report = outcome.verdicts.get(name, {"verdict": "unchecked", "problems": []})
        if report["verdict"] != "verified":
            yield f"{name} is {report['verdict']}: {report['problems']}"
    for before, after in zip(outcome.records, outcome.records[1:], strict=False):
        if after["at"] < before["at"]:
            yield f"time goes back at record {after['seq']} of {after['task']}"


def every_failure_was_foreseen(outcome):
    for each in outcome.history.exchanges:
        if each.reason in ("internal", "id_reused", "invalid_request") or (
            each.reason == "not_found" and not _is_look(each)
        ):
            yield f"{each.method} was answered with {each.reason}"
    yield from (f"a broker logged {line}" for line in outcome.broker_log if '"stack":' in line or "Traceback" in line)


def _ended(exchange, grants):
    if exchange.method == "Revoke":
        return exchange.request.grant_id
    return grants[exchange.request.id if exchange.method == "CancelJob" else exchange.request.grant]


def _is_look(exchange):
    return exchange.method == "Report" and not exchange.request.run


def _approves(exchange):
    return exchange.method == "DecideApproval" and exchange.request.verdict == DecideApprovalRequest.VERDICT_APPROVE


def _hold(amounts):
    return amounts.get("tokens", 0), amounts.get("cost_micros", 0)


def _identity(effect):
    return task_of(effect.grant), effect.tool, json.dumps(effect.args, sort_keys=True)


def _lineage(grant):
    parts = grant.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


CHECKS = [
    nothing_acknowledged_is_lost,
    nothing_starts_after_its_end,
    no_tree_outgrows_its_limits,
    no_budget_is_passed,
    no_tool_limit_is_passed,
    no_side_effect_happens_twice,
    nothing_runs_without_a_record,
    no_retry_is_charged_twice,
    no_approval_is_used_twice,
    the_log_verifies,
    every_failure_was_foreseen,
]
