"""The broker's own card for each remote agent: the vendor's signed content, with our endpoints, security and key."""

import asyncio
import time
from functools import lru_cache

import msgspec
from jwt.algorithms import OKPAlgorithm

from broker.cards.forms import pruned
from broker.cards.parsing import BadCard
from broker.cards.reading import Card, read_card
from broker.cards.signing import CardSigner
from broker.core import jsontext, remote_requests
from broker.core.authority import Authority
from broker.core.ledger import Ledger
from broker.core.reasons import Reason, Refusal
from broker.core.remote import Approved, Remote
from broker.core.remote_requests import Leave
from broker.errors import InputError
from broker.outbound.guard import OutboundError
from broker.protocol import extension, messages
from broker.protocol.faults import Fault
from broker.protocol.schema import Json
from broker.service import public, registry
from broker.service.relay import exchange_for
from broker.service.runtime import Service, line_of

KEYRING = "cards"
EXTENDED_FOR_SECONDS = 60
_BEARER = {"scheme": "bearer", "bearerFormat": "JWT"}
_SKILL_MEMBERS = ("id", "name", "description", "tags", "examples", "inputModes", "outputModes")
_TEXT = ["text/plain"]


class Publisher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._keyring = service.workspace.keyring(KEYRING)
        self._relay = service.remote_work.relay
        self._extended: dict[str, tuple[float, str, Card]] = {}  # the vendor sees one caller, so one copy serves all
        self._signed = lru_cache(maxsize=256)(self._sign)

    def keys(self) -> Json:
        described = {"alg": "EdDSA", "use": "sig"}
        keys = self._keyring.public_keys().items()
        return {"keys": [{**OKPAlgorithm.to_jwk(key, as_dict=True), "kid": kid, **described} for kid, key in keys]}

    def signed(self, card: Json, *, for_legacy: bool) -> Json:
        """A client that names no version may be of either, so its card has the members of both."""
        content = _with_legacy_members(card) if for_legacy else card
        return self._signed(jsontext.encode(content), self._keyring.current[0])

    def for_anybody(self, name: str) -> Json:
        """Enough to connect and authenticate. Who the vendor is, and what it does, is for workloads that may use it."""
        agent = self._service.policy.agents.get(name)
        if agent is None or agent.remote is None:
            raise Refusal(Reason.NOT_FOUND, hint="The card is at /agents/NAME/.well-known/agent-card.json.")
        description = "An agent behind a trust broker. Fetch this card with a credential to see its skills."
        card = read_card({"name": name, "description": description})
        return self._describe(name, card, agent.remote, frozenset())

    async def for_workload(self, workload: str, name: str) -> Json:
        def allowed(ledger: Ledger, authority: Authority) -> tuple[Approved, frozenset[str]]:
            agents = authority.policy.agents
            if workload not in agents or name not in agents[workload].delegates_to:
                raise Refusal(Reason.AGENT_NOT_ALLOWED, f"that agent is not in the `delegates_to` of {workload}")
            return remote_requests.approved(ledger, authority.policy, name), agents[name].skills

        peer, skills = await self._service.decide(allowed, line_of(workload, None))
        try:
            return self._describe(name, self._relay.routes.to(peer).card, peer.remote, skills)
        except OutboundError as error:
            raise Refusal(Reason.CARD_NOT_APPROVED, str(error)) from None

    async def extended(self, leave: Leave, skills: frozenset[str]) -> Json:
        """Verified like the public one. No operator has read it, so it only describes: it routes and grants nothing."""
        peer = leave.peer
        try:
            return self._describe(peer.name, await self._extended_card(leave), peer.remote, skills)
        except BadCard as fault:
            raise Fault("INVALID_AGENT_RESPONSE", f"The agent's extended card is invalid ({fault.reason})") from None
        except (OutboundError, InputError) as error:
            await self._relay.fail(leave, OutboundError(str(error)), None)

    async def _extended_card(self, leave: Leave) -> Card:
        peer, route = leave.peer, self._relay.routes.to(leave.peer)
        if not route.card.extended_card:
            return route.card
        fresh_until, card_hash, card = self._extended.get(peer.name, (0, "", route.card))
        if time.monotonic() > fresh_until or card_hash != peer.card_hash:
            served = await route.peer.call(exchange_for(leave, messages.EXTENDED_CARD, {}, ()))
            keys = await registry.keys_of(peer.remote, route.client)
            content, _ = await asyncio.to_thread(registry.trusted_content, jsontext.encode(served), peer.remote, keys)
            card = read_card(content)
            self._extended[peer.name] = time.monotonic() + EXTENDED_FOR_SECONDS, peer.card_hash, card
        return card

    def _describe(self, name: str, card: Card, remote: Remote, skills: frozenset[str]) -> Json:
        members, url = card.members, f"{public.base_url(self._service)}/agents/{name}"
        interfaces = [
            {"url": url, "protocolBinding": binding, "protocolVersion": version}
            for binding, version in (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"))
        ]
        if address := public.grpc_address(self._service):
            interfaces.insert(2, {"url": address, "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": name})
        carried = [each for each in card.extensions if each["uri"] in remote.extensions - {extension.URI}]
        provider = members.get("provider", {})
        ours = pruned(
            {
                "name": card.name or name,
                "description": members.get("description") or name,
                "version": members.get("version") or "0",
                "provider": provider if provider.get("url") and provider.get("organization") else None,
                "supportedInterfaces": interfaces,
                "capabilities": {
                    "streaming": True,
                    "pushNotifications": False,
                    "extendedAgentCard": True,  # whatever the vendor has, ours says more than a stranger is told
                    "extensions": carried,
                },
                "securitySchemes": {"workload": {"httpAuthSecurityScheme": _BEARER}},
                "defaultInputModes": members.get("defaultInputModes") or _TEXT,
                "defaultOutputModes": members.get("defaultOutputModes") or _TEXT,
                "skills": [_skill(skill) for skill in card.skills if skill.get("id") in skills],
            }
        )
        return {"skills": [], **ours, "securityRequirements": [{"schemes": {"workload": {"list": []}}}]}

    def _sign(self, card: bytes, _kid: str) -> Json:
        kid, key = self._keyring.current
        # The JS verifier loses `securitySchemes` from a card that its own resolver has read. Ours names no address.
        return CardSigner.of(key, kid=kid).sign(msgspec.json.decode(card), "pruned-no-schemes")


def _with_legacy_members(card: Json) -> Json:
    return card | {
        "url": card["supportedInterfaces"][0]["url"],
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
        "securitySchemes": {"workload": {"httpAuthSecurityScheme": _BEARER, "type": "http", **_BEARER}},
        "security": [{"workload": []}],
        "supportsAuthenticatedExtendedCard": True,
    }


def _skill(skill: Json) -> Json:
    """With every required member filled in, since an empty one is signed differently by each SDK."""
    filled = {"name": skill["id"], "description": skill["id"], "tags": [skill["id"]]}
    return filled | {name: skill[name] for name in _SKILL_MEMBERS if skill.get(name)}
