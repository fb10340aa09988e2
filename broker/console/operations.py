"""An operator's pages: the cards of remote agents, and breakers."""

from urllib.parse import quote

from starlette.responses import Response

from broker.console.visits import SignedIn, status_of
from broker.core.reasons import Reason, Refusal
from broker.service.admin import AdminApi
from broker.service.cards import RegistryApi
from broker.v1 import admin_pb2, registry_pb2
from broker.v1.broker_pb2 import Empty


async def cards(visit: SignedIn) -> Response:
    listed = await RegistryApi(visit.service).list_cards(visit.person, Empty())
    return await visit.page("cards", cards=sorted(listed.cards, key=lambda card: card.status == "approved"))


async def card(visit: SignedIn, problem: Refusal | None = None) -> Response:
    found = await RegistryApi(visit.service).get_card(visit.person, registry_pb2.CardRequest(agent=visit.path["name"]))
    return await visit.page("card", status_of(problem) if problem else 200, card=found, problem=problem)


async def decide_card(visit: SignedIn) -> Response:
    registry, person, agent, form = RegistryApi(visit.service), visit.person, visit.path["name"], visit.form
    try:
        match form.get("action"):
            case "fetch":
                fetched = await registry.fetch_card(person, registry_pb2.CardRequest(agent=agent))
                if fetched.status == "unregistered":
                    raise Refusal(Reason.UNAVAILABLE, fetched.fault)
            case "approve":
                seen = form.get("hash", "")
                await registry.approve_card(person, registry_pb2.ApproveCardRequest(agent=agent, hash=seen))
            case "revoke":
                note = form.get("note", "")
                await registry.revoke_card(person, registry_pb2.RevokeCardRequest(agent=agent, note=note))
            case _:
                raise Refusal(Reason.INVALID_REQUEST, "say whether to fetch, approve or revoke")
    except Refusal as refusal:
        return await card(visit, refusal)
    return visit.redirect(f"/cards/{quote(agent, safe='')}")


async def breakers(visit: SignedIn) -> Response:
    listed = await AdminApi(visit.service).list_breakers(visit.person, Empty())
    ordered = sorted(listed.breakers, key=lambda breaker: breaker.state == "closed")
    return await visit.page("breakers", breakers=ordered, settings=visit.service.policy.breaker)


async def reset_breaker(visit: SignedIn) -> Response:
    request = admin_pb2.ResetBreakerRequest(peer=visit.form.get("peer", ""), tenant=visit.form.get("tenant", ""))
    await AdminApi(visit.service).reset_breaker(visit.person, request)
    return visit.redirect("/breakers")
