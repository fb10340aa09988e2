import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from email import message_from_bytes, policy

import httpx
import pytest

from broker.workspace import Workspace
from tests.support.fleet import PATIENCE_SECONDS, cli
from tests.support.remote import eventually

REFUSALS = [
    "tool_not_allowed",
    "argument_not_allowed",
    "wrong_holder",
    "depth_exceeded",
    "fan_out_exceeded",
    "budget_exceeded",
    "argument_not_allowed",
    "argument_not_allowed",
    "card_not_approved",
    "breaker_open",
]


def approve_in_console(link, approval):
    with httpx.Client(trust_env=False, follow_redirects=True, timeout=PATIENCE_SECONDS) as browser:

        def submit(page, **more):
            forms = re.findall(r'<form[^>]*action="([^"]*)"(.*?)</form>', browser.get(page).text, re.DOTALL)
            action, form = next(each for each in forms if "sign-out" not in each[0])
            hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))
            browser.post(httpx.URL(page).join(action), data=hidden | more).raise_for_status()

        submit(link)
        submit(httpx.URL(link).join(f"approvals/{approval}"), verdict="approve")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Two runs in one folder. The first is JSON and serves until its refund is approved. The second is ASCII text."""
    folder = tmp_path_factory.mktemp("demo") / "a folder"
    command = [sys.executable, "-m", "broker", "demo", "--dir", folder, "--serve", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as first:
        try:
            answer = json.loads(first.stdout.readline())
            approve_in_console(answer["url"], answer["approval"])
            eventually((folder / "acme/refunds.jsonl").exists)
            assert httpx.get(answer["url"], trust_env=False).status_code < 500, "it goes on serving"
        finally:
            first.terminate()
    assert first.returncode == 0
    with pytest.raises(httpx.ConnectError):
        httpx.get(answer["url"], trust_env=False)
    second = cli("demo", "--dir", folder, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert second.returncode == 0, second.stderr
    return folder, answer, second.stdout


def test_the_demo(demo):
    folder, answer, text = demo

    # What it reports is what the store holds, after a second run too.
    with closing(sqlite3.connect(folder / "broker.db")) as db:
        rows = db.execute("SELECT body FROM records WHERE task = ? ORDER BY seq", [answer["trace_id"]])
        records = [json.loads(body) for (body,) in rows]
    assert answer["refusals"] == [each["facts"]["reason"] for each in records if each["kind"] == "refused"] == REFUSALS
    assert records[-1]["kind"] == "task_closed"
    assert "scripted" in text
    assert sorted(re.findall(r"REFUSED [^:]+: (\w+)", text)) == sorted(REFUSALS)
    assert 'search [peer_failed] "Look it up", and 4 more like it' in text

    # The allowed work was done, once in each run, and none of the refused.
    tickets = [json.loads(line) for line in (folder / "acme/tickets.jsonl").read_text().splitlines()]
    assert tickets == [{"title": "Loaner laptop for Lisbon", "queue": "it", "reporter": "alice"}] * 2
    emails = [message_from_bytes(path.read_bytes(), policy=policy.default) for path in folder.glob("acme/outbox/*")]
    assert [email.get_content() for email in emails] == ["I arrive on EX205. Our sales in Iberia so far: $5,250.\n"] * 2
    assert (folder / "acme/refunds.jsonl").read_text() == '{"amount_usd": 25}\n'

    # The vendor was called once in the second run, under the task's trace ID.
    assert re.findall(r"POST /a2a 00-(\w+)", (folder / "logs/vendor.log").read_text()) == re.findall(
        r"Task (\w+),", text
    )


def test_its_evidence_verifies_with_nothing_left_out(demo):
    folder, _, text = demo
    run = cli("audit", "verify", folder / "evidence.json", "--key", folder / "audit.pub")
    assert (run.returncode, run.stdout.split()[0]) == (0, "VERIFIED")
    assert re.search(r"Task (\w+),", text)[1] in run.stdout
    assert "decided by carol" in run.stdout
    assert "Not replayed" not in run.stdout


def test_a_real_working_folder_is_left_alone(tmp_path):
    before = Workspace.create(tmp_path).policy_path.read_bytes()
    run = cli("demo", "--dir", tmp_path)
    assert (run.returncode, (tmp_path / "policy.yaml").read_bytes()) == (2, before)
    assert "new folder" in run.stderr
