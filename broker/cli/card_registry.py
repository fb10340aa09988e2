"""The `broker card` commands that work on the registry."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from broker.cli.output import JsonOption, command_group, print_json, print_table
from broker.cli.session import after_policy_edits, plain, with_admin
from broker.gate.blocking import Admin
from broker.text import moment, visible
from broker.v1 import registry_pb2 as pb
from broker.v1.broker_pb2 import Empty

app = command_group("")

Agent = Annotated[str, typer.Argument(help="A remote agent's name in the policy.")]


@app.command()
@after_policy_edits
@with_admin
def add(admin: Admin, agent: Agent, as_json: JsonOption = False) -> None:
    """Fetch and verify an agent's card, and show it for review. It gets no traffic until it is approved."""
    _review(admin.fetch_card(agent), as_json)


@app.command()
@after_policy_edits
@with_admin
def diff(admin: Admin, agent: Agent, as_json: JsonOption = False) -> None:
    """Show, field by field, how the card served now differs from the approved one. Exits 1 if approval is needed."""
    card = admin.fetch_card(agent)
    _review(card, as_json)
    if card.status != "approved":
        raise typer.Exit(1)


@app.command()
@with_admin
def approve(
    admin: Admin,
    agent: Agent,
    reviewed: Annotated[str, typer.Option("--hash", help="The hash that `add` or `diff` showed you.")],
    as_json: JsonOption = False,
) -> None:
    """Put an agent in use, if it still serves the card that you reviewed."""
    card = admin.approve_card(agent, reviewed)
    _print(card, as_json, [f"Approved {card.hash} for {agent}, at {card.endpoint}."])


@app.command()
@with_admin
def revoke(admin: Admin, agent: Agent, note: str = "", as_json: JsonOption = False) -> None:
    """Stop all traffic to an agent and end its jobs, at once."""
    _print(admin.revoke_card(agent, note=note), as_json, [f"Revoked the card of {agent}."])


@app.command("list")
@with_admin
def list_cards(admin: Admin, as_json: JsonOption = False) -> None:
    """List the policy's remote agents."""
    cards = admin.rpc("Registry.ListCards", Empty()).cards
    if as_json:
        print_json({"cards": [plain(card) for card in cards]})
        return
    rows = [
        [each.agent, each.status, each.owner, each.endpoint, each.key, each.hash[:12], moment(each.seen_at), each.fault]
        for each in cards
    ]
    print_table(["AGENT", "STATUS", "OWNER", "ENDPOINT", "KEY", "HASH", "SEEN", "FAULT"], rows)


def _review(card: pb.Card, as_json: bool) -> None:
    lines = [f"{card.agent} (owner {card.owner}): {card.status}"]
    if card.hash:
        lines += [
            f"endpoint: {card.endpoint} ({card.binding} {card.version})",
            f"signed by: {card.key or 'NOBODY that the policy enrolls, so your approval is all that vouches for it'}",
        ]
    lines += change_lines(card.changes)
    lines += [f"odd: {oddity}" for oddity in card.oddities]
    if card.fault:
        lines.append(f"fault: {card.fault}")
    elif card.status != "approved":
        lines.append(f"To approve: broker card approve {card.agent} --hash {card.hash}")
    _print(card, as_json, lines)
    if card.fault:
        raise typer.Exit(1)


def change_lines(changes: Iterable[pb.Card.Change]) -> Iterator[str]:
    for change in changes:
        if change.kind != "added":
            yield f"- {change.path}: {change.before_json}"
        if change.kind != "removed":
            yield f"+ {change.path}: {change.after_json}"


def _print(card: pb.Card, as_json: bool, lines: list[str]) -> None:
    if as_json:
        print_json(plain(card))
    else:
        print("\n".join(map(visible, lines)))
