"""Searching for tasks and records, and the page of one task."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlencode

from msgspec.structs import replace
from starlette.responses import Response

from broker.audit.events import Filter, event_of
from broker.audit.terms import vocabulary
from broker.audit.trace import trace_id_in
from broker.audit.tree import Hop
from broker.console import searches
from broker.console.visits import SignedIn, status_of
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.service import blocks, task_views
from broker.service.admin import AdminApi
from broker.service.audit import reader
from broker.v1 import admin_pb2

TASKS_A_PAGE = 25
RECORDS_A_PAGE = 100
EVENTS_A_PAGE = 250
STEPS_A_HOP = 25
REFRESH_SECONDS = 2


async def search(visit: SignedIn) -> Response:
    if pasted := visit.query.get("trace", "").strip():
        return visit.redirect(f"/tasks/{trace_id_in(pasted)}")
    try:
        wanted = searches.filter_of(visit.query, visit.service.store.clock())
        if replace(wanted, tenant="", user="", since=0, until=0) == Filter():
            wanted.kind = Kind.TASK_STARTED
        rows, cursor = await task_views.search(visit.service, visit.person, wanted, _cursor(visit), TASKS_A_PAGE)
    except Refusal as refusal:
        return await _ask_again(visit, "tasks", refusal)
    return await visit.page("tasks", rows=rows, **_form(visit, cursor))


async def records(visit: SignedIn) -> Response:
    try:
        wanted = searches.filter_of(visit.query, visit.service.store.clock())
        page = await reader(visit.service, visit.person).search(wanted, cursor=_cursor(visit), limit=RECORDS_A_PAGE)
    except Refusal as refusal:
        return await _ask_again(visit, "records", refusal)
    return await visit.page("records", rows=page.events, **_form(visit, page.cursor if page.more else None))


async def show(views: task_views.TaskViews, visit: SignedIn) -> Response:
    at = searches.whole_number(visit.query.get("at", "0"), "`at`")
    tree, replayed = await views.open(visit.person, visit.path["id"])
    start = tree.root.started_at
    end = tree.root.ended_at or visit.service.store.clock()
    reviews = (event_of(entry) for entry in tree.entries if entry.record.kind == Kind.BLOCK_REVIEWED)

    def percent(time: int) -> float:
        return round(min(100, max(0, 100 * (time - start) / max(1, end - start))), 2)

    response = await visit.page(
        "task",
        tree=tree,
        hops=list(tree.hops()),
        replayed=replayed,
        marks={seq: mark for (_, seq), mark in blocks.standing_marks(reviews).items()},
        first=min(at, len(tree.entries) - 1) // EVENTS_A_PAGE * EVENTS_A_PAGE,
        opened=at if "at" in visit.query else None,
        page_size=EVENTS_A_PAGE,
        event_of=event_of,
        end=end,
        percent=percent,
        dots=lambda hop: _dots(hop, percent),
        steps=_steps,
        losses=_losses,
    )
    if replayed is None:
        response.headers["refresh"] = str(REFRESH_SECONDS)
    return response


async def evidence(visit: SignedIn) -> Response:
    content = await reader(visit.service, visit.person).evidence(visit.path["id"])
    disposition = f'attachment; filename="evidence-{visit.path["id"]}.json"'  # it named a task, so it is hexadecimal
    return Response(content, media_type="application/json", headers={"content-disposition": disposition})


async def review_block(visit: SignedIn) -> Response:
    trace_id, form = visit.path["id"], visit.form
    seq = searches.whole_number(form.get("seq", ""), "the record's number")
    await blocks.review(visit.service, visit.person, trace_id, seq, form.get("verdict", ""), form.get("note", ""))
    return visit.redirect(f"/tasks/{trace_id}?at={seq}#r{seq}")


async def revoke(visit: SignedIn) -> Response:
    request = admin_pb2.RevokeRequest(grant_id=visit.path["id"], note=visit.form.get("note", ""))
    await AdminApi(visit.service).revoke(visit.person, request)
    return visit.redirect(f"/tasks/{visit.path['id']}")


async def _ask_again(visit: SignedIn, page: str, refusal: Refusal) -> Response:
    """Keeps what was typed. The form lists the policy's names, so it is for auditors only."""
    if refusal.reason is not Reason.INVALID_REQUEST or "auditor" not in visit.duties:
        raise refusal
    return await visit.page(page, status_of(refusal), problem=refusal, rows=[], **_form(visit, None))


def _cursor(visit: SignedIn) -> int:
    return searches.whole_number(visit.query.get("cursor", "0"), "the cursor")


def _form(visit: SignedIn, cursor: int | None) -> dict[str, Any]:
    asked = {name: visit.query.get(name, "") for name in searches.FIELDS}
    given = {name: value for name, value in asked.items() if value}
    return {
        "asked": asked,
        "query": urlencode(given),
        "older": cursor and urlencode(given | {"cursor": cursor}),
        "periods": searches.PERIODS,
        "choices": vocabulary(visit.service.policy),
    }


def _happenings(hop: Hop) -> dict[str, Sequence[Any]]:
    """What an auditor most needs to see comes first."""
    return {"refusal": hop.refusals, "approval": hop.approvals, "claim": hop.claims, "call": hop.calls}


def _steps(hop: Hop) -> tuple[list[tuple[str, Any]], int]:
    """Those to list, in order, and how many are left out. No number of calls pushes a refusal off the list."""
    kinds = _happenings(hop)
    listed = [(kind, item) for kind, items in kinds.items() for item in items[:STEPS_A_HOP]][:STEPS_A_HOP]
    return sorted(listed, key=lambda pair: pair[1].seq), sum(map(len, kinds.values())) - len(listed)


def _dots(hop: Hop, percent: Callable[[int], float]) -> list[tuple[str, Any]]:
    """One of each kind for each hundredth of the timeline, as more would overlap. Refusals are drawn last, on top."""
    return [
        (kind, item)
        for kind, items in reversed(_happenings(hop).items())
        if kind != "claim"
        for item in {int(percent(at)): item for at, item in {item.at: item for item in items}.items()}.values()
    ]


def _losses(hop: Hop) -> dict[str, list[str]]:
    by_cause: dict[str, list[str]] = {}
    for tool, cause in hop.lost.items():
        by_cause.setdefault(cause, []).append(tool)
    return by_cause
