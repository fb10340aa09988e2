"""The approval inbox."""

import json

from starlette.responses import Response

from broker.console.visits import SignedIn, status_of
from broker.core.reasons import Reason, Refusal
from broker.service.admin import AdminApi
from broker.v1 import admin_pb2 as pb

REFRESH_SECONDS = 15
_VERDICTS = {
    "approve": pb.DecideApprovalRequest.VERDICT_APPROVE,
    "edit": pb.DecideApprovalRequest.VERDICT_EDIT,
    "reject": pb.DecideApprovalRequest.VERDICT_REJECT,
}


async def inbox(visit: SignedIn) -> Response:
    request = pb.ListApprovalsRequest(after=visit.query.get("after", ""))
    response = await visit.page("inbox", inbox=await AdminApi(visit.service).list_approvals(visit.person, request))
    response.headers["refresh"] = str(REFRESH_SECONDS)
    return response


async def show(visit: SignedIn, problem: Refusal | None = None) -> Response:
    approval = await AdminApi(visit.service).get_approval(visit.person, pb.ApprovalRequest(id=visit.path["id"]))
    # A draft is kept only while it is an edit of what still stands.
    draft = visit.form.get("args") if visit.form.get("payload") == approval.payload else None
    return await visit.page(
        "approval",
        status_of(problem) if problem else 200,
        approval=approval,
        problem=problem,
        editing=approval.state == "pending" and ("edit" in visit.query or draft is not None),
        draft=draft,
        note=visit.form.get("note", ""),
    )


async def decide(visit: SignedIn) -> Response:
    form = visit.form
    request = pb.DecideApprovalRequest(
        id=visit.path["id"],
        verdict=_VERDICTS.get(form.get("verdict", "")),
        args_json=form.get("args", ""),
        payload=form.get("payload", ""),
        note=form.get("note", ""),
    )
    try:
        if not request.payload:
            raise Refusal(Reason.INVALID_REQUEST, "the form does not say which arguments you saw")
        if request.args_json:
            _point_to_a_typo(request.args_json)
        decided = await AdminApi(visit.service).decide_approval(visit.person, request)
    except Refusal as refusal:
        return await show(visit, refusal)
    return visit.redirect(f"/approvals/{decided.id}")


def _point_to_a_typo(text: str) -> None:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise Refusal(Reason.INVALID_ARGUMENTS, f"this is not JSON at {where}: {error.msg}") from None
    except ValueError, RecursionError:
        return  # too large or too deep, which the decision says
