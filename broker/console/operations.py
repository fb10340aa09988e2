"""An operator's pages: the cards of remote agents, the definitions of MCP servers, and breakers."""

from urllib.parse import quote

from starlette.responses import Response

from broker.console.visits import SignedIn, status_of
from broker.core.reasons import Reason, Refusal
from broker.service.admin import AdminApi
from broker.service.cards import RegistryApi
from broker.service.mcp import McpApi
from broker.v1 import admin_pb2, mcp_pb2, registry_pb2
from broker.v1.broker_pb2 import Empty


async def cards(visit: SignedIn) -> Response:
    listed = await RegistryApi(visit.service).list_cards(visit.person, Empty())
    servers = (await McpApi(visit.service).list_servers(visit.person, mcp_pb2.ListServersRequest())).servers
    ordered = sorted(listed.cards, key=lambda card: card.status == "approved")
    return await visit.page("cards", cards=ordered, servers=servers)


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


async def server(visit: SignedIn, problem: Refusal | None = None) -> Response:
    request = mcp_pb2.ListServersRequest(server=visit.path["name"])
    [found] = (await McpApi(visit.service).list_servers(visit.person, request)).servers
    return await visit.page("server", status_of(problem) if problem else 200, server=found, problem=problem)


async def decide_definition(visit: SignedIn) -> Response:
    api, name, form = McpApi(visit.service), visit.path["name"], visit.form
    decide = {"approve": api.approve_definitions, "revoke": api.revoke_definitions}.get(form.get("action", ""))
    request = mcp_pb2.DefinitionsRequest(server=name, tools={form.get("tool", ""): form.get("hash", "")})
    try:
        if decide is None:
            raise Refusal(Reason.INVALID_REQUEST, "say whether to approve or revoke")
        await decide(visit.person, request)
    except Refusal as refusal:
        return await server(visit, refusal)
    return visit.redirect(f"/cards/mcp/{quote(name, safe='')}")


async def breakers(visit: SignedIn) -> Response:
    listed = await AdminApi(visit.service).list_breakers(visit.person, Empty())
    ordered = sorted(listed.breakers, key=lambda breaker: breaker.state == "closed")
    return await visit.page("breakers", breakers=ordered, settings=visit.service.policy.breaker)


async def reset_breaker(visit: SignedIn) -> Response:
    request = admin_pb2.ResetBreakerRequest(peer=visit.form.get("peer", ""), tenant=visit.form.get("tenant", ""))
    await AdminApi(visit.service).reset_breaker(visit.person, request)
    return visit.redirect("/breakers")
