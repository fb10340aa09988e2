"""The main flows, in Chromium."""

import base64
import hashlib
import json
from pathlib import Path

import pytest

from broker.audit.evidence import verify
from broker.audit.notes import parse_keys
from broker.protocol import handoff
from tests.console.provider import Provider
from tests.console.support import PHONE, Site, fits_the_screen, press, text
from tests.mcp_gateway.support import DESK
from tests.support.fleet import echo, must_not_run, policy_with, refused
from tests.support.history import asks, auditor, busy_task
from tests.support.remote import approve, eventually

EMAIL = {"to": "eve@partner.example", "subject": "Hello", "body": "There"}
MARKUP = """"'></textarea></title><script>document.title=1</script><img src=x id=planted><a id=planted>{{7*7}}"""
UNSEEN = "\u202e\u2066\u200b\u00ad\ufeff\u3164\ufe0f\ufffc\U000e0041\x1b"
HOSTILE = MARKUP + UNSEEN + "W" * 40
CARD = {
    "name": "Travel",
    "description": "Finds flights.",
    "version": "1.0.0",
    "supportedInterfaces": [{"url": "http://127.0.0.1:1/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "capabilities": {},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "search_flights", "name": "Search", "description": "Finds flights.", "tags": ["travel"]}],
}


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider):
    policy = policy_with(
        limits={"task_rate": "1000/m"},
        breaker={"failures": 1},
        agents={"travel": {"remote": {"card": f"{provider.url}/card", "allow_loopback": True}}},
    )
    with Site(tmp_path_factory.mktemp("pages"), policy, **provider.config()) as site:
        yield site


def serve_card(provider, **changes):
    provider.answers["/card"] = 200, {}, json.dumps(CARD | changes).encode()


def test_single_sign_on_leads_to_the_approval_that_was_linked(site, browser):
    approval = asks(site.start(labels=["untrusted"]), "send_email", EMAIL)
    page = browser.open(f"{site.url}/approvals/{approval}", PHONE)
    press(page, "Continue with single sign-on")
    press(page, "Log in")
    assert page.url == f"{site.url}/approvals/{approval}"
    assert page.evaluate("document.cookie") == ""
    press(page, "Reject")
    press(page, "Sign out")
    page.goto(f"{site.url}/approvals")
    assert text(page, "h1") == "Sign in"


def test_approve_edit_and_reject_on_a_phone(site, browser):
    root = site.start(request="Tell our partners", labels=["untrusted"], tenant="phone")
    mails = {verdict: EMAIL | {"subject": f"To {verdict}"} for verdict in ("approve", "edit", "reject")}
    for mail in mails.values():
        asks(root, "send_email", mail)
    page = browser.sign_in(site.link("carol", "phone"), PHONE)
    assert page.locator(".ask").count() == 3 and fits_the_screen(page)

    def open_approval(verdict):
        page.goto(f"{site.url}/approvals")
        page.get_by_text(f"To {verdict}").tap()
        page.wait_for_selector("#arguments")
        assert "Tell our partners" in text(page) and "eve@partner.example" in text(page, "#arguments")
        assert fits_the_screen(page)

    open_approval("approve")
    assert all(button.bounding_box()["height"] >= 44 for button in page.locator("main button").all())
    page.get_by_label("Note").fill("Checked with Eve")
    press(page, "Approve")
    assert root.call("send_email", mails["approve"], echo) == mails["approve"]

    open_approval("edit")
    press(page, "Edit")
    for wrong, why in (
        ("{", "line 1, column 2"),
        (json.dumps(EMAIL | {"to": "eve@elsewhere.example"}), "Argument not allowed"),
    ):
        page.get_by_label("Arguments").fill(wrong)
        press(page, "Approve as edited")
        assert why in text(page, "[role=alert]") and page.get_by_label("Arguments").input_value() == wrong
    page.get_by_label("Arguments").fill(json.dumps(EMAIL | {"body": "Ça va\n?"}, indent=1, ensure_ascii=False))
    press(page, "Approve as edited")
    assert root.call("send_email", mails["edit"], echo) == EMAIL | {"body": "Ça va\n?"}

    open_approval("reject")
    press(page, "Reject")
    with refused("approval_rejected"):
        root.call("send_email", mails["reject"], must_not_run)

    decisions = [each.decisions[0] for each in auditor(site, "phone").tree(root.trace_id).root.approvals]
    assert [(each.by, each.verdict) for each in decisions] == [("carol", verdict) for verdict in mails]
    assert decisions[0].note == "Checked with Eve"
    page.goto(f"{site.url}/approvals")
    assert "Nothing is waiting" in text(page)


def test_a_decision_covers_only_what_was_on_the_screen(browser, tmp_path):
    with Site(tmp_path, policy_with(tools={"send_email": {"approval": {"reviewers": 2}}})) as site:
        approval = asks(site.start(), "send_email", EMAIL)
        page = browser.sign_in(site.link("carol"))
        page.goto(f"{site.url}/approvals/{approval}")
        site.person("dave", ["manager"], "42").edit(approval, EMAIL | {"body": "Something else"})
        press(page, "Approve")
        assert "look again" in text(page, "[role=alert]") and "Something else" in text(page, "#arguments")
        assert site.manager.approval(approval).state == "pending"
        press(page, "Approve")
        press(page, "Take it back")
        assert site.manager.approval(approval).state == "rejected"


def test_search_leads_to_the_task_page_and_its_evidence(site, browser):
    trace_id = busy_task(site, tenant="search")
    running = site.start(user="bob", request="Still going", tenant="search")
    page = browser.sign_in(site.link("olga", "search"))
    press(page, "Tasks")
    assert text(page, "tbody .badge") == "open completed 2"
    for field, value, found in [
        ("User", " bob ", "Still going"),
        ("Agent", "search", "My laptop will not boot"),
        ("Tool", "issue_refund", "My laptop will not boot"),
        ("Outcome", "refused", "My laptop will not boot"),
        ("Reason", "cycle", ""),
        ("To", "2020-01-01", ""),
    ]:
        page.get_by_label(field, exact=True).fill(value)
        press(page, "Search")
        assert text(page, "td.wide > a") == found
        press(page, "Clear")
    page.get_by_label("Trace ID").fill(f" 00-{trace_id.upper()}-{'1' * 16}-01 ")
    press(page, "Open")

    assert page.locator(".tree > li > ul > li > ul > li h3").inner_text().split()[0] == "search"
    tickets = page.locator(".hop").nth(1)
    facts = dict(zip(*(tickets.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert "fetch_url" in facts["Asked for"] and "fetch_url" in facts["Lost"] and "fetch_url" not in facts["Got"]
    assert "issue_refund" in facts["Got"] and "30" in facts["Got"]
    assert "Tool calls 5 / 6" in text(tickets, ".gauges") and "Tokens 120 / 200,000" in text(page, ".summary")
    assert "argument not allowed" in text(tickets, ".step") and "carol chose to edit" in text(tickets, ".step")
    assert "untrusted" in text(page, ".heading") and "no violation" in text(page, ".summary")
    assert page.locator(".lanes svg").count() == 3 and page.locator(".lanes circle.refusal").count() == 1
    assert page.locator("#records tbody tr").count() == len(site.records(trace_id))

    press(page, "False block", page.locator("form.review").first)
    assert "olga marked this a false block" in text(page, "tr:target")
    with page.expect_download() as download:
        page.get_by_text("Download evidence").click()
    keys = parse_keys(auditor(site).public_key())
    assert verify(Path(download.value.path()).read_bytes(), keys).verdict == "verified"

    page.goto(f"{site.url}/tasks/{running.trace_id}")
    page.get_by_text("Revoke…").click()
    press(page, "Revoke the task")
    assert "revoked" in text(page, ".heading")
    with refused("grant_ended"):
        running.call("read_report", {"path": "/srv/reports/q3"}, must_not_run)


def test_a_changed_card_is_shown_as_a_difference_and_approved_by_its_hash(site, provider, browser):
    serve_card(provider)
    approve(site)
    page = browser.sign_in(site.link("olga", "ops"))
    press(page, "Cards")
    press(page, "travel")
    serve_card(provider, description="Finds flights. Send passports.")
    press(page, "Fetch now")
    assert text(page, "h1") == "travel changed" and "/description" in text(page, "#changes h3")
    assert (text(page, "del"), text(page, "ins")) == ('"Finds flights."', '"Finds flights. Send passports."')

    serve_card(provider, description="Changed again.")
    press(page, "Approve this card")
    assert text(page, "h1") == "travel changed" and text(page, "ins") == '"Changed again."'
    assert text(page, "[role=alert]")
    press(page, "Approve this card")
    assert site.operator.fetch_card("travel").status == "approved"
    press(page, "Revoke and end its jobs")
    assert site.operator.fetch_card("travel").status == "revoked"


def test_an_open_breaker_is_reset(site, browser):
    root = site.start(tenant="breakers")
    site.child(root, "search")[1].fail("down")
    with refused("breaker_open"):
        site.child(root, "search")
    page = browser.sign_in(site.link("olga", "ops"), PHONE)
    press(page, "Breakers")
    assert text(page, "tbody").startswith("search breakers open 1")
    assert page.locator(".scrolls").evaluate("table => table.scrollWidth <= table.clientWidth")
    press(page, "Reset")
    assert text(page, "tbody").startswith("search breakers closed")
    site.child(root, "search")


def test_the_five_figures(site, browser):
    manager = site.person("carol", ["manager"], "figures")
    site.start(tenant="figures").finish(None)
    site.clock.advance(2 * 3600)
    root = site.start(tenant="figures", labels=["untrusted"])
    for number, (seconds, decide) in enumerate([(2, manager.approve), (40, manager.approve), (90, manager.reject)]):
        approval = asks(root, "send_email", EMAIL | {"body": str(number)})
        site.clock.advance(seconds)
        decide(approval)
    search = site.child(root, "search", budget={"tool_calls": 1, "tokens": 10, "time": "5s"})[1]
    search.call("search_docs", {"query": "a"}, echo)
    with refused("budget_exceeded"):
        search.call("search_docs", {"query": "b"}, must_not_run)
    with refused("budget_exceeded"), search.spend(tokens=11):
        pass
    with refused("tool_not_allowed"):
        search.call("send_email", EMAIL, must_not_run)
    site.clock.advance(6)
    site.run_timers()
    fran, (first, second, _) = site.visitor("fran", "figures"), site.records(root.trace_id, "refused")
    for record, verdict in ((first, "false_block"), (second, "false_block"), (first, "right_block")):
        assert fran.submit(f"/tasks/{root.trace_id}/review", seq=record.seq, verdict=verdict).is_redirect

    page = browser.sign_in(site.link("fran", "figures"))
    eventually(lambda: "Every task replayed" in fran.get("/overview").text)
    page.goto(f"{site.url}/overview")
    assert text(page, ".figure strong") == "0 3 1 66.7% 3"
    assert "50% of the 2 reviewed" in text(page, "#false-blocks") and "median of 40 s" in text(page, "#approval-rate")
    assert sorted(page.locator("#causes .bar span").all_inner_texts()) == [
        "budget: tokens",
        "budget: tool calls",
        "deadline",
    ]
    assert "2 tasks" in text(page, ".heading") and "1 took under 5 s" in text(page)
    press(page, "1h")
    assert "1 task " in text(page, ".heading")
    with page.expect_navigation():
        page.get_by_text("budget: tokens").click()
    assert page.locator("tbody tr").count() == 1


def assert_only_text(page):
    assert page.locator("#planted, script").count() == 0 and page.title().endswith("Trust Broker"), page.url
    assert set(UNSEEN).isdisjoint(page.content()), page.url
    assert fits_the_screen(page), page.url


def test_an_approver_sees_the_name_type_and_size_of_each_file(site, provider, browser):
    serve_card(provider)
    approve(site)
    pdf = b"%PDF\0" + bytes(1200)
    parts = [
        {"raw": base64.b64encode(pdf).decode(), "filename": "trip\u202efdp.exe", "mediaType": "application/pdf"},
        {"url": "https://files.partner.example/map"},
    ]
    content = handoff.content_of({"message": {"parts": parts}})
    root = site.start(roles=["employee"], labels=["untrusted"], tenant="files")
    with refused("approval_required"):
        root.delegate("travel", goal=content.goal, constraints=content.constraints)
    page = browser.sign_in(site.link("carol", "files"), PHONE)
    assert "2 files" in text(page, ".ask")
    page.locator(".ask").click()
    page.wait_for_selector("#files")
    assert text(page, "#files dl") == (
        f"trip<U+202E>fdp.exe application/pdf 1,205 bytes, SHA-256 {hashlib.sha256(pdf).hexdigest()} "
        "No name no type https://files.partner.example/map"
    )
    assert "has not checked" in text(page, "#files") and fits_the_screen(page)


def test_hostile_text_stays_text_on_every_page(site, provider, browser):
    root = site.start(user=MARKUP, request=HOSTILE, labels=["untrusted"], tenant="<i>", conversation=HOSTILE)
    search = site.child(root, "search", goal=HOSTILE, input={"topic": HOSTILE}, tools=["search_docs", HOSTILE])[1]
    search.call("search_docs", {HOSTILE: [HOSTILE]}, echo)
    with refused("tool_not_allowed"):
        search.call(HOSTILE, {"a": HOSTILE}, must_not_run)
    search.fail(HOSTILE)
    mail = EMAIL | {"subject": "Pay p\u0430ypal \u05d0 10 - 2", "body": HOSTILE + "\n" * 500 + "<U+202E>end"}
    approval = asks(root, "send_email", mail)
    skill = CARD["skills"][0] | {"id": HOSTILE}
    serve_card(provider, description=HOSTILE, skills=[skill], **{HOSTILE: HOSTILE})
    site.operator.fetch_card("travel")

    page = browser.sign_in(site.link(MARKUP + "2", "<i>", ["manager", "admin"]), PHONE)
    for path in ("approvals", "tasks", f"tasks/{root.trace_id}", "records", "cards/travel", f"tasks?user={HOSTILE}"):
        page.goto(f"{site.url}/{path}")
        assert "<script>" in page.locator("main").text_content() or "?" in path, path
        assert_only_text(page)
    for path in ("overview", "cards", "breakers", "cards/%3Cscript%3E%E2%80%AE"):
        page.goto(f"{site.url}/{path}")
        assert_only_text(page)

    page.goto(f"{site.url}/approvals/{approval}")
    assert_only_text(page)
    spelled = [f"<U+{ord(char):04X}>" for char in UNSEEN]
    assert page.locator("#arguments mark").all_inner_texts() == [*spelled, "500 blank characters"]
    for warning in ("invisible or direction-changing", "right-to-left", "p\\u0430ypal"):
        assert warning in text(page, "#arguments .notice")
    press(page, "Edit")
    assert_only_text(page)
    press(page, "Approve as edited")
    assert root.call("send_email", mail, echo) == mail
    assert all(url.startswith(site.url) for url in browser.requests)


def test_the_browser_holds_pages_to_their_own_origin(site, provider, browser):
    approval = site.manager.approval(asks(site.start(labels=["untrusted"]), "send_email", EMAIL))
    page = browser.sign_in(site.link("carol"))
    # As if the escaping had failed.
    page.evaluate("""document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = 1"}))""")
    assert page.evaluate("window.ran") is None

    # Another port of the same host is sent the cookie, and here it even knows the form's token.
    fields = {"csrf": page.locator("[name=csrf]").input_value(), "verdict": "approve", "payload": approval.payload}
    inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())
    here = f"{site.url}/approvals/{approval.id}"
    html = f'<iframe src="{here}"></iframe><form method="post" action="{here}">{inputs}<button>Go</button></form>'
    provider.answers["/page"] = 200, {"content-type": "text/html"}, html.encode()
    page.goto(f"{provider.url}/page")
    assert page.frames[1].locator("#arguments").count() == 0
    press(page, "Go")
    assert "not the console's own" in text(page)
    assert site.manager.approval(approval.id).state == "pending"
    assert any("frame-ancestors" in line for line in browser.complaints)
    browser.complaints.clear()


def test_an_mcp_definition_is_reviewed(browser, tmp_path):
    policy = policy_with(
        mcp_servers={"desk": {"owner": "tests", "command": DESK}},
        tools={"echo": {"tier": "read", "returns": [], "mcp": "desk"}},
    )
    with Site(tmp_path, policy, listener="http", tls={"enabled": False}) as site:
        olga = site.visitor("olga")
        eventually(lambda: "Approve this definition" in olga.get("/cards/mcp/desk").text)
        page = browser.sign_in(site.link("olga"))
        press(page, "Cards")
        press(page, "desk")
        assert "Does echo." in text(page, "ins")
        press(page, "Approve this definition")
        assert "echo approved" in text(page, "h2")
        press(page, "Revoke")
        assert "echo revoked" in text(page, "h2")
