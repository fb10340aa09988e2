"""Searching for tasks and records, and the page of one task."""

import asyncio
import re
from typing import Any, NamedTuple
from urllib.parse import urlencode

from msgspec.structs import replace
from starlette.responses import Response

from broker.audit.client import Audit
from broker.audit.events import Event, Filter
from broker.audit.replay import replay
from broker.audit.tree import Hop, build_tree
from broker.console import searches
from broker.console.visits import SignedIn
from broker.core.reasons import Reason, Refusal
from broker.core.records import SYSTEM, Kind
from broker.service import blocks
from broker.service.admin import AdminApi
from broker.service.audit import reader
from broker.v1 import admin_pb2

TASKS_A_PAGE = 25
RECORDS_A_PAGE = 100
EVENTS_A_PAGE = 250
# Also at the head of a grant's, a call's or an approval's ID, and inside a traceparent.
_TRACE_ID = re.compile(r"(?:[0-9a-f]{2}-)?([0-9a-f]{32})(?:[-.].*)?")


class Row(NamedTuple):
    start: Event
    kinds: dict[str, int]
    match: Event | None  # the newest record that the search found, unless it was for the start


async def search(visit: SignedIn) -> Response:
    if pasted := visit.query.get("trace", "").strip().lower():
        if match := _TRACE_ID.fullmatch(pasted):
            return visit.redirect(f"/tasks/{match[1]}")
        raise Refusal(Reason.INVALID_REQUEST, "a trace ID is 32 hexadecimal digits")
    audit, wanted = reader(visit.service, visit.person), searches.filter_of(visit.query, visit.service.store.clock())
    if replace(wanted, tenant="", user="", since=0, until=0) == Filter():
        wanted.kind = Kind.TASK_STARTED
    page = await audit.search(wanted, cursor=_cursor(visit), limit=TASKS_A_PAGE)
    matches: dict[str, Event] = {}
    for event in page.events:
        matches.setdefault(event.trace_id, event)
    rows = [await _row(audit, event) for event in matches.values() if event.trace_id != SYSTEM]
    return await visit.page("tasks", rows=rows, **_form(visit, page.cursor if page.more else None))


async def records(visit: SignedIn) -> Response:
    wanted = searches.filter_of(visit.query, visit.service.store.clock())
    page = await reader(visit.service, visit.person).search(wanted, cursor=_cursor(visit), limit=RECORDS_A_PAGE)
    return await visit.page("records", events=page.events, **_form(visit, page.cursor if page.more else None))


async def show(visit: SignedIn) -> Response:
    trace = await reader(visit.service, visit.person).trace(visit.path["id"])
    tree, replayed = await asyncio.to_thread(lambda: (build_tree(trace), replay(trace)))
    first = searches.whole_number(visit.query.get("at", "0"), "`at`") // EVENTS_A_PAGE * EVENTS_A_PAGE
    hops = list(tree.hops())
    start = tree.root.started_at
    end = tree.root.ended_at or visit.service.store.clock()
    return await visit.page(
        "task",
        tree=tree,
        hops=hops,
        replayed=replayed,
        marks={seq: mark for (_, seq), mark in blocks.standing_marks(tree.events).items()},
        first=first,
        page_size=EVENTS_A_PAGE,
        end=end,
        percent=lambda at: f"{min(100, max(0, 100 * (at - start) / max(1, end - start))):.2f}%",
        happenings=_happenings,
        losses=_losses,
    )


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


async def _row(audit: Audit, match: Event) -> Row:
    task = Filter(trace_id=match.trace_id)
    kinds = await audit.count(task, "kind")
    if match.kind == Kind.TASK_STARTED:
        return Row(match, kinds, None)
    return Row((await audit.search(task, limit=1, oldest_first=True)).events[0], kinds, match)


def _cursor(visit: SignedIn) -> int:
    return searches.whole_number(visit.query.get("cursor", "0"), "the cursor")


def _form(visit: SignedIn, cursor: int | None) -> dict[str, Any]:
    asked, policy = {name: visit.query.get(name, "") for name in searches.FIELDS}, visit.service.policy
    given = {name: value for name, value in asked.items() if value}
    return {
        "asked": asked,
        "query": urlencode(given),
        "older": cursor and urlencode(given | {"cursor": cursor}),
        "periods": searches.PERIODS,
        "choices": {"agent": sorted(policy.agents), "tool": sorted(policy.tools), "reason": [*Reason], "kind": [*Kind]},
    }


def _happenings(hop: Hop) -> list[tuple[str, Any]]:
    kinds = {"call": hop.calls, "approval": hop.approvals, "refusal": hop.refusals, "claim": hop.claims}
    found: list[tuple[str, Any]] = [(kind, item) for kind, items in kinds.items() for item in items]  # type: ignore[attr-defined]
    return sorted(found, key=lambda pair: pair[1].seq)


def _losses(hop: Hop) -> dict[str, list[str]]:
    by_cause: dict[str, list[str]] = {}
    for tool, cause in hop.lost.items():
        by_cause.setdefault(cause, []).append(tool)
    return by_cause
