"""A tree as lines for a terminal. Each goes through `visible`, so no agent can forge a line or move the cursor."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec

from broker.audit.events import Event
from broker.audit.tree import Approval, Call, Claim, Hop, Refused, Tree, refusing_malformed
from broker.core.amounts import MICROS
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.text import moment, visible

SHOWN_CHARS = 120
GIST_CHARS = 80
_VERBS = {"approve": "approved", "edit": "edited and approved", "reject": "rejected"}


@refusing_malformed()
def tree_lines(tree: Tree, *, brief: bool = False) -> list[str]:
    """`brief` leaves out the IDs of calls, and draws only the first of a run of like hops."""
    lines = [
        f"Task {tree.trace_id}, {moment(tree.root.started_at)}, {'closed' if tree.closed else 'still open'}",
        f"For {_user(tree)}. Labels: {', '.join(tree.labels) or 'none'}." + " Text was erased." * tree.erased,
        "",
        *_hop_lines(tree.root, brief),
    ]
    return [visible(line) for line in lines]


class Why(msgspec.Struct):
    event: Event
    call: Call | None  # if the record is of one
    path: list[Hop]  # from the record's own hop up to the root
    approvals: list[Approval]  # the one that it used or is about, if any


def why(tree: Tree, action: str) -> Why:
    """`action` is a record's number, or a call's ID, which means its last run."""
    by_number = [event for event in tree.events if str(event.seq) == action]
    runs = [event for event in tree.events if event.kind == Kind.CALL_AUTHORIZED and event.facts["call"] == action]
    if not (found := by_number or runs):
        raise Refusal(Reason.NOT_FOUND, "the task has no such call or record")
    event, hops = found[-1], list(tree.hops())
    of_call = event.facts.get("call") if event.kind.startswith("call_") else None
    calls = [call for hop in hops for call in hop.calls if call.id == of_call and call.seq <= event.seq]
    call = max(calls, key=lambda each: each.run, default=None)
    approval = call.approval if call else event.facts.get("approval")
    path = tree.path_to(next(hop for hop in hops if hop.grant == event.grant))[::-1]
    return Why(event, call, path, [each for hop in path for each in hop.approvals if each.id == approval])


@refusing_malformed()
def why_lines(tree: Tree, action: str) -> list[str]:
    event, call, path, approvals = msgspec.structs.astuple(why(tree, action))
    if call and event.kind != Kind.CALL_REPLAYED:
        lines = [
            f"{path[0].agent} called {call.tool} ({call.tier}) at {moment(call.at)}: {call.outcome}",
            f"    arguments: {'erased' if call.args is None else _quoted(call.args, None)}",
            *[f"    as the agent wrote it: {_quoted(call.as_written, None)}"] * bool(call.as_written),
            f"    labels at the time: {', '.join(call.labels) or 'none'}",
            *["    no approval was needed"] * (not approvals),
        ]
    else:
        lines = [f"{event.summary} at {moment(event.at)}", *[f"    {_quoted(event.text, None)}"] * bool(event.text)]
    for approval in approvals:
        lines += [f"    a person was asked: {reason}" for reason in approval.why]
        lines += [
            f"    {_VERBS[each.verdict]} by {each.by} ({', '.join(each.roles)}) at {moment(each.at)}"
            for each in approval.decisions
        ]
    for hop, parent in zip(path, [*path[1:], None], strict=True):
        giver = f"{parent.agent} delegated to" if parent else f"{_user(tree)} asked"
        goal = f": {_quoted(hop.goal)}" if hop.goal else ""
        lines.append(f"because {giver} {hop.agent} at {moment(hop.started_at)}{goal}")
        if held := hop.tools.get(event.tool):
            right = "call" if held.access == "calls" else "pass on"
            lines.append(f"    {hop.agent} could {right} {event.tool}: {held.summary}")
        elif event.tool in hop.lost:
            lines.append(f"    {hop.agent} lacked {event.tool}: {hop.lost[event.tool]}")
    return [visible(line) for line in lines]


def why_as_data(tree: Tree, action: str) -> dict[str, Any]:
    event, call, path, approvals = msgspec.structs.astuple(why(tree, action))
    tool = event.tool
    chain = [
        {"agent": hop.agent, "grant": hop.grant, "goal": hop.goal, "at": hop.started_at, "held": hop.tools.get(tool)}
        for hop in path
    ]
    user = {"user": tree.user, "tenant": tree.tenant, "roles": tree.roles, "request": tree.request}
    return {"trace_id": tree.trace_id, "record": event, "call": call, "approvals": approvals, "chain": chain, **user}


def gist(event: Event) -> str:
    """Enough of a record's text to tell one payment, or one request, from the next in a list."""
    text = event.text or {}
    return next((_quoted(text[name], GIST_CHARS) for name in ("args", "goal", "request") if text.get(name)), "")


def spending(hop: Hop) -> str:
    used, cap = hop.used, hop.cap
    return (
        f"{used.tool_calls}/{cap.tool_calls} calls, {used.steps}/{cap.steps} steps, {used.tokens}/{cap.tokens} tokens, "
        f"${used.cost_micros / MICROS:g}/${cap.cost_micros / MICROS:g}"
    )


def _hop_lines(hop: Hop, brief: bool) -> Iterator[str]:
    marks = [hop.state, *["remote"] * hop.remote, *["isolated"] * hop.isolated]
    yield f"{hop.agent} [{', '.join(marks)}]" + (f" {_quoted(hop.goal)}" if hop.goal else "")
    happened: list[Hop | Call | Approval | Refused | Claim] = [
        *hop.children,
        *hop.calls,
        *hop.approvals,
        *hop.refusals,
        *hop.claims,
    ]
    happened.sort(key=lambda item: item.seq)
    yield from (("│  " if happened else "   ") + line for line in _authority(hop))
    runs = [list(run) for _, run in groupby(happened, _likeness if brief else id)]
    for run in runs:
        item, is_last = run[0], run is runs[-1]
        first, *rest = _hop_lines(item, brief) if isinstance(item, Hop) else [_line(hop, item)]
        if brief and isinstance(item, Call):
            first = first.removesuffix(item.id).rstrip()
        if len(run) > 1:
            first += f", and {len(run) - 1} more like it"
        yield ("└─ " if is_last else "├─ ") + first
        yield from (("   " if is_last else "│  ") + line for line in rest)


def _likeness(item: object) -> object:
    if isinstance(item, Hop) and not (item.children or item.refusals):
        return item.agent, item.state, item.goal, [(call.tool, call.outcome) for call in item.calls]
    return id(item)


def _authority(hop: Hop) -> Iterator[str]:
    lost = defaultdict(list)
    for name, cause in hop.lost.items():
        lost[cause].append(name)
    held = defaultdict(list)
    for name, tool in hop.tools.items():
        held[tool.access].append(f"{name} ({tool.summary})" if tool.narrowed else name)
    rows = [
        ("asked for", [] if hop.asked is None else hop.asked or ["no tools"]),
        ("may call", held["calls"]),
        ("may pass", held["passes"]),
        ("skills", hop.skills),
        *(("lost", [*names[:-1], f"{names[-1]}: {cause}"]) for cause, names in lost.items()),
        ("spent", [spending(hop)]),
    ]
    return (f"{heading:<10} {', '.join(parts)}" for heading, parts in rows if parts)


def _line(hop: Hop, item: Call | Approval | Refused | Claim) -> str:
    match item:
        case Call():
            args = "" if item.args is None else f" {_quoted(item.args)}"
            labels = "".join(f" +{label}" for label in item.adds_labels)
            return f"call {item.tool}{args}: {item.outcome}{labels}  {item.id}"
        case Approval():
            decisions = "".join(f", {_VERBS[each.verdict]} by {each.by}" for each in item.decisions)
            return f"approval for {item.action}: {item.state}{decisions}"
        case Refused():
            intruder = "" if item.agent == hop.agent else f" by {item.agent}"
            attempt = f"{item.action} {_shortened(item.target, SHOWN_CHARS)}".rstrip()
            detail = f" ({_shortened(item.detail, SHOWN_CHARS)})" if item.detail else ""
            return f"REFUSED {attempt}{intruder}: {item.reason}{detail}"
        case Claim():
            return f"claim {_quoted(item.text or item.tool)}: {item.verdict}"


def _user(tree: Tree) -> str:
    return f"{tree.user} (tenant {tree.tenant}; {', '.join(tree.roles) or 'no roles'})"


def _quoted(value: Any, limit: int | None = SHOWN_CHARS) -> str:
    return _shortened(json.dumps(value, ensure_ascii=False), limit)


def _shortened(text: str, limit: int | None) -> str:
    return text if limit is None or len(text) <= limit else text[:limit] + "…"
