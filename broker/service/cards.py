"""The Registry service. Each method is the RPC of the same name in protos/."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from broker import wire
from broker.core import jsontext, pins, remote_reports, remote_requests
from broker.core.authority import Authority
from broker.core.documents import differences
from broker.core.ledger import Ledger
from broker.core.people import require_all_tenants, tenant_scope
from broker.core.policy import Policy
from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.core.remote import Egress, Remote
from broker.core.remote_state import CardCheck
from broker.loopback import is_loopback
from broker.outbound.guard import Blocked, check_address, written_address
from broker.service.runtime import Service
from broker.v1 import registry_pb2 as pb
from broker.v1.broker_pb2 import Empty
lazy from broker.cards.endpoints import choose_endpoint
lazy from broker.cards.parsing import BadCard
lazy from broker.cards.reading import listed_oddities, read_card
lazy from broker.service import registry


class _Entry(NamedTuple):
    """What the store knows of an agent. Its card is read afterwards, since a large one would hold up every decision."""

    view: pb.Card
    pin: pins.Pin | None
    remote: Remote
    skills: frozenset[str]


class RegistryApi:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def fetch_card(self, person: Person, request: pb.CardRequest) -> pb.Card:
        outage = await self._refresh(person, request.agent)
        card = await self._shown(lambda ledger, authority: _entry(ledger, authority.policy, request.agent))
        card.fault = outage or card.fault
        return card

    async def list_cards(self, person: Person, request: Empty) -> pb.Cards:
        def cards(ledger: Ledger, authority: Authority) -> list[_Entry]:
            policy = authority.policy
            tenant_scope(policy, person, "operator")
            names = [name for name, agent in policy.agents.items() if agent.remote]
            return [_entry(ledger, policy, name) for name in names]

        entries = await self._service.decide(cards)
        return await asyncio.to_thread(lambda: pb.Cards(cards=[_view(entry, in_full=False) for entry in entries]))

    async def get_card(self, person: Person, request: pb.CardRequest) -> pb.Card:
        def card(ledger: Ledger, authority: Authority) -> _Entry:
            tenant_scope(authority.policy, person, "operator")
            return _entry(ledger, authority.policy, request.agent)

        return await self._shown(card)

    async def approve_card(self, person: Person, request: pb.ApproveCardRequest) -> pb.Card:
        def approve(ledger: Ledger, authority: Authority) -> _Entry:
            _operated(authority.policy, person, request.agent)
            pins.approve(ledger, "card", request.agent, request.hash, person.id)
            return _entry(ledger, authority.policy, request.agent)

        await self._refresh(person, request.agent)
        return await self._shown(approve)

    async def revoke_card(self, person: Person, request: pb.RevokeCardRequest) -> pb.Card:
        def revoke(ledger: Ledger, authority: Authority) -> _Entry:
            _operated(authority.policy, person, request.agent)
            pins.revoke(ledger, "card", request.agent, person.id, wire.text(request.note, "note"))
            remote_reports.end_all(ledger, authority, request.agent, person.id)
            return _entry(ledger, authority.policy, request.agent)

        return await self._shown(revoke)

    async def _shown(self, decision: Callable[[Ledger, Authority], _Entry]) -> pb.Card:
        return await asyncio.to_thread(_view, await self._service.decide(decision), in_full=True)

    async def _refresh(self, person: Person, name: str) -> str:
        remote = await self._service.decide(lambda _, authority: _operated(authority.policy, person, name))
        return await registry.refresh(self._service, name, remote)


def _operated(policy: Policy, person: Person, name: str) -> Remote:
    require_all_tenants(policy, person, "a card")
    return _remote(policy, name)


def _remote(policy: Policy, name: str) -> Remote:
    agent = policy.agents.get(name)
    if agent is None or agent.remote is None:
        raise Refusal(Reason.NOT_FOUND, f"the policy in force has no agent {name[:80]!r} with a `remote` section")
    return agent.remote


def _entry(ledger: Ledger, policy: Policy, name: str) -> _Entry:
    remote, pin, check = _remote(policy, name), pins.find(ledger, "card", name), ledger.get(CardCheck, name)
    view = pb.Card(agent=name, owner=remote.owner, status="unregistered")
    if pin is None:
        return _Entry(view, None, remote, frozenset())
    view.status, view.hash, view.seen_at, view.key = pin.status, pin.seen_hash, pin.seen_at, pin.notes.get("kid", "")
    view.approved_hash, view.approved_by, view.approved_at = pin.approved_hash, pin.approved_by, pin.approved_at
    view.fault = pin.fault or (check.fault if check else "")
    if pin.status == "approved":
        try:
            remote_requests.approved(ledger, policy, name)
        except Refusal:
            view.status = "stale"
    return _Entry(view, replace(pin), remote, policy.agents[name].skills)  # a copy: the row goes on changing


def _view(entry: _Entry, *, in_full: bool) -> pb.Card:
    view, pin, remote, skills = entry
    if pin is None or not pin.seen:
        return view
    _describe(view, pin, remote, skills)
    if in_full:
        view.card_json = pin.seen
        view.changes.extend(pin_changes(pin))
    return view


def pin_changes(pin: pins.Pin) -> Iterator[pb.Card.Change]:
    """From the approved document to the one last seen."""
    for change in differences(json.loads(pin.approved or "{}"), json.loads(pin.seen)):
        before, after = jsontext.encode(change.before).decode(), jsontext.encode(change.after).decode()
        yield pb.Card.Change(path=change.path, kind=change.kind, before_json=before, after_json=after)


def _describe(view: pb.Card, pin: pins.Pin, remote: Remote, skills: frozenset[str]) -> None:
    card = read_card(json.loads(pin.seen))
    view.skills.extend(skill.get("id", "") for skill in card.skills)
    with suppress(BadCard):  # the settings have changed, and the next fetch will say so
        endpoint = choose_endpoint(card, remote)
        view.endpoint, view.binding, view.version = endpoint.url, endpoint.binding, endpoint.version
        if obstacle := _obstacle(endpoint.url, endpoint.binding, remote.egress):
            view.oddities.append(f"every message will be refused, because of the endpoint: {obstacle}")
    required = {extension["uri"] for extension in card.extensions if extension.get("required")}
    mismatches = {
        "not signed, so ignored": pin.notes.get("unsigned", "").split(),
        "the policy names skills that the card lacks": sorted(skills - set(view.skills)),
        "required extensions that are not in the policy's `extensions`": sorted(required - remote.extensions),
    }
    view.oddities.extend(card.oddities + listed_oddities(mismatches))


def _obstacle(url: str, binding: str, egress: Egress) -> str:
    """Why the broker will not connect there, as far as that shows without resolving a name."""
    is_bare = binding == "GRPC" and "://" not in url
    try:
        parts = urlsplit(f"https://{url}" if is_bare else url)
        host = parts.hostname or ""
        if not host or (binding != "GRPC" and parts.scheme not in ("http", "https")):
            return "it is not an HTTPS URL"
        if address := written_address(host) or (is_loopback(host) and "127.0.0.1"):
            check_address(address, egress, encrypted=parts.scheme != "http")
    except (ValueError, Blocked) as error:
        return str(error)
    return "plain HTTP may go only to loopback" if parts.scheme == "http" and not egress.allow_loopback else ""
