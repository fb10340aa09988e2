"""Records and trees for other programs. Whatever an agent wrote stays text in each of them."""

import csv
import io
import re
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from broker.audit.drawing import spending
from broker.audit.events import Event
from broker.audit.tree import Tree
from broker.text import visible

COLUMNS = ("time", "trace_id", "seq", "kind", "tenant", "user", "agent", "tool", "outcome", "reason", "summary")
CSV_HEADING = "\ufeff" + ",".join((*COLUMNS, "facts", "text")) + "\r\n"  # without the mark, Excel misreads UTF-8
MAX_CELL_CHARS = 32_000  # past 32,767, Excel spills the rest into cells of its own
MERMAID_CHARS = 80
# A formula; or something that would become a number or a date, and so lose its leading zeros or its digits.
_NOT_TEXT = re.compile(r"\s*[=+\-@＝＋－＠]|[\d\s.,:/%$()+\-eE]+$|\s*(?i:true|false)\s*$")  # noqa: RUF001
_SAFE_IN_MERMAID = re.compile(r"[^A-Za-z0-9 ,./]")


def json_lines(events: Iterable[Event]) -> str:
    return "".join(msgspec.json.encode(event).decode() + "\n" for event in events)


def csv_rows(events: Iterable[Event]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    for event in events:
        time = datetime.fromtimestamp(event.at / 1000, UTC).isoformat(timespec="milliseconds")
        text = "erased" if event.erased else msgspec.json.encode(event.text).decode() if event.text else ""
        values = (*(getattr(event, name) for name in COLUMNS[1:]), msgspec.json.encode(event.facts).decode(), text)
        writer.writerow([time, *(_cell(value) if isinstance(value, str) else value for value in values)])
    return buffer.getvalue()


def mermaid(tree: Tree) -> str:
    lines, names = ["flowchart TD", f'  user(["{_label(tree.user)}"])'], {"": "user"}
    for hop in tree.hops():
        name = names[hop.grant] = f"hop{hop.seq}"
        lines.append(f'  {name}["{_label(f"{hop.agent}: {hop.state}")}<br>{_label(spending(hop))}"]')
        goal = f'|"{_label(hop.goal)}"|' if hop.goal.strip() else ""
        lines.append(f"  {names[hop.grant.rpartition('.')[0]]} -->{goal} {name}")
        lines += [f'  {name} --> call{each.seq}(["{_label(f"{each.tool}: {each.outcome}")}"])' for each in hop.calls]
        for approval in hop.approvals:
            deciders = "".join(f", {each.by}" for each in approval.decisions)
            label = _label(f"approval for {approval.action}: {approval.state}{deciders}")
            lines.append(f'  {name} -.-> approval{approval.seq}{{{{"{label}"}}}}')
        for refused in hop.refusals:
            label = _label(f"{refused.reason}: {refused.action} {refused.target}")
            lines.append(f'  {name} --x refusal{refused.seq}["{label}"]:::refused')
    return "\n".join([*lines, "  classDef refused stroke:#c00,stroke-width:2px", ""])


def _cell(text: str) -> str:
    text = visible(text)
    if len(text) > MAX_CELL_CHARS:
        text = text[:MAX_CELL_CHARS] + "… (cut here: JSON Lines has all of it)"
    return "'" + text if _NOT_TEXT.match(text) else text


def _label(text: str) -> str:
    """As entity codes, no character can end the label, or begin HTML, Markdown or a directive."""
    text = visible(text if len(text) <= MERMAID_CHARS else text[:MERMAID_CHARS] + "…")
    return _SAFE_IN_MERMAID.sub(lambda match: f"#{ord(match[0])};", text)
