"""The connection to each remote agent, made from its approved card and the operator's settings."""

import json
from typing import NamedTuple

from broker.cards.endpoints import choose_endpoint
from broker.cards.parsing import BadCard
from broker.cards.reading import Card, Endpoint, read_card
from broker.core.remote import Approved, Remote
from broker.outbound.guard import OutboundError
from broker.outbound.peers import Peer
from broker.service.registry import client_for
from broker.service.runtime import Service
lazy from broker.outbound.grpc_peer import GrpcPeer
lazy from broker.outbound.http import GuardedClient
lazy from broker.outbound.http_peer import HttpPeer


class Route(NamedTuple):
    remote: Remote
    card_hash: str
    card: Card
    endpoint: Endpoint
    client: "GuardedClient"  # noqa: UP037 - a class reads its annotations, which would load aiohttp
    peer: Peer


class Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._current: dict[str, Route] = {}
        # Work that is under way goes on asking for one that has been replaced.
        self._opened: dict[tuple[str, str, Remote], Route] = {}

    def to(self, approved: Approved) -> Route:
        route = self._current.get(approved.name)
        if route is None or route.card_hash != approved.card_hash or route.remote != approved.remote:
            if (key := (approved.name, approved.card_hash, approved.remote)) not in self._opened:
                self._opened[key] = self._open(approved)
            route = self._current[approved.name] = self._opened[key]
        return route

    async def close(self) -> None:
        for route in list(self._opened.values()):
            await route.peer.close()
            await route.client.close()

    def _open(self, approved: Approved) -> Route:
        card = read_card(json.loads(approved.card))
        try:
            endpoint = choose_endpoint(card, approved.remote)
        except BadCard as fault:
            raise OutboundError(str(fault), sent=False) from None
        client = client_for(self._service.workspace.folder, approved.remote, endpoint.url)
        peer = (GrpcPeer if endpoint.binding == "GRPC" else HttpPeer)(client, endpoint)
        return Route(approved.remote, approved.card_hash, card, endpoint, client, peer)
