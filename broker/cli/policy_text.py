"""The reports of `broker policy`, for a terminal."""

import json

from broker.cli.output import print_table
from broker.core.documents import Change
from broker.policy.diff import AccessChange
from broker.policy.explain import Hop
from broker.policy.exposure import Exposure
from broker.policy.replay import Replay
from broker.text import visible

MAX_NAMES_SHOWN = 12
MAX_CALLS_SHOWN = 50


def say(line: str) -> None:
    print(visible(line))


def _some(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def print_hop(hop: Hop) -> None:
    width = max(map(len, hop.tools | hop.removed), default=0)
    for name, tool in hop.tools.items():
        say(f"  {tool.access:<8}{name:<{width}}  {tool.summary}{'  (narrowed here)' if tool.narrowed else ''}")
    for name, why in hop.removed.items():
        say(f"  removed {name:<{width}}  {why}")
    for label, names in (("agents", hop.delegates_to), ("skills", hop.skills), ("refused", [hop.refused])):
        if any(names):
            say(f"  {label:<8}{', '.join(names)}")
    print()


def print_exposures(found: list[Exposure]) -> None:
    if not found:
        print("No chain holds all three of private data, untrusted content and a way out.")
        return
    print(
        "\nThese chains hold private data, untrusted content and a way out. Guards are for a task that has read both."
    )
    for exposure in found:
        print()
        say(" -> ".join(exposure.chain) + (" (all three in this agent alone)" if exposure.alone else ""))
        say(f"  private data:      {_some(exposure.private_data)}")
        say(f"  untrusted content: {_some(exposure.untrusted_content)}")
        for way in exposure.ways_out:
            say(f"  way out:           {way.name} ({way.kind})")
            for guard in way.guards:
                say(f"    guard: {guard}")


def print_diff(access: list[AccessChange], settings: list[Change], recorded: Replay | None) -> None:
    if access:
        rows = [
            [
                each.role,
                each.agent,
                each.change,
                f"{each.kind} {each.name}",
                "  ->  ".join(filter(None, (each.before, each.after))),
            ]
            for each in access
        ]
        print_table(["ROLE", "THROUGH", "CHANGE", "WHAT", "LIMITS"], rows)
    else:
        print("Nobody gains or loses a tool, an agent or a duty.")
    if settings:
        print("\nSettings:")
    for change in settings:
        values = [json.dumps(value, ensure_ascii=False) for value in (change.before, change.after) if value is not None]
        say(f"  {change.kind:<8}{change.path}  {' -> '.join(values)}")
    if recorded is None:
        print("\nNo recorded calls were replayed; name a working folder with --dir.")
        return
    print(
        f"\n{len(recorded.changed)} of {recorded.decisions} recorded decisions in {recorded.tasks} tasks would change"
        + (f"; {recorded.not_replayable} more cannot be replayed." if recorded.not_replayable else ".")
    )
    if shown := recorded.changed[-MAX_CALLS_SHOWN:]:
        rows = [[each.trace_id, each.user, each.agent, each.action, each.before, each.after] for each in shown]
        print_table(["TRACE", "USER", "AGENT", "ACTION", "BEFORE", "AFTER"], rows)
    if len(recorded.changed) > len(shown):
        print(f"These are the last {len(shown)}; --json gives all.")
