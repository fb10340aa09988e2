"""A short run on each store, with each kind of fault once. Then the SQLite run is doctored, to fail each check."""

import copy
import dataclasses
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from broker.workspace import Workspace
from tests.faults import checker, trial
from tests.faults.cluster import Cluster
from tests.faults.history import task_of

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="writes are made to fail with Linux's prlimit"),
    pytest.mark.timeout(400),
]
LIMITS = {"cost_micros", "max_total", "max_calls", "delegations_exceeded", "approval_required", "grant_ended"}


def short_run(folder, store):
    with Cluster(folder, store) as cluster:
        return trial.run(cluster, seed=1, operations=1500, seconds=300), cluster.workspace


@pytest.fixture(scope="module")
def on_sqlite(tmp_path_factory):
    return short_run(tmp_path_factory.mktemp("sqlite"), "sqlite")


def assert_sound(outcome, kinds_of_fault):
    assert checker.violations(outcome) == []
    counts = trial.counts(outcome)
    assert len(counts["faults_by_kind"]) == kinds_of_fault
    assert counts["operations"] >= 1500
    assert min(counts["requests_without_a_verdict"], counts["side_effects"], counts["approvals_used"]) > 0
    assert counts["operations_by_verdict"].keys() >= LIMITS


def test_three_brokers_on_postgresql(tmp_path):
    assert_sound(short_run(tmp_path, "postgres")[0], 15)


def test_one_broker_on_sqlite(on_sqlite):
    assert_sound(on_sqlite[0], 9)


class Doctor:
    """A copy of a sound outcome, to be made into what a faulty broker would have left."""

    def __init__(self, sound):
        lists = {name: list(getattr(sound.history, name)) for name in ("exchanges", "effects", "returned")}
        self.history = dataclasses.replace(sound.history, **lists)
        self.records = list(sound.records)
        self.outcome = checker.Outcome(self.history, self.records, dict(sound.verdicts), list(sound.broker_log))

    def find(self, kind, **facts):
        return next(each for each in self.outcome.of_kind(kind) if facts.items() <= each["facts"].items())

    def drop(self, kind):
        self.records[:] = [each for each in self.records if each["kind"] != kind]

    def repeat(self, record, times=1, **changes):
        place = self.records.index(record) + 1
        self.records[place:place] = [record | changes] * times

    def edit(self, record):
        edited = self.records[self.records.index(record)] = copy.deepcopy(record)
        return edited

    def effect(self, tool):
        return next(each for each in self.history.effects if each.tool == tool)

    def answered(self, method):
        return next(each for each in self.history.exchanges if each.method == method and each.answer is not None)

    def assert_caught(self, check, words):
        assert check in checker.CHECKS
        assert any(words in problem for problem in check(self.outcome))


@pytest.fixture
def doctor(on_sqlite):
    return Doctor(on_sqlite[0])


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("task_started", "StartTask"),
        ("delegated", "Delegate"),
        ("grant_ended", "Finish"),
        ("call_authorized", "'leave'"),
        ("call_reported", "'report'"),
        ("call_reported", "'result'"),
        ("reserved", "Reserve"),
        ("settled", "Settle"),
        ("approval_requested", "'question'"),
        ("approval_decided", "DecideApproval"),
        ("refused", "refusals"),
    ],
)
def test_the_checker_catches_lost_records(doctor, kind, words):
    doctor.drop(kind)
    doctor.assert_caught(checker.nothing_acknowledged_is_lost, words)


def test_the_checker_catches_one_lost_record_among_thousands(doctor):
    call = doctor.effect("wipe").call
    doctor.records.remove(doctor.find("call_authorized", call=call))
    doctor.assert_caught(checker.nothing_acknowledged_is_lost, call)


def test_the_checker_catches_leave_under_a_grant_that_had_ended(doctor):
    finish, late = doctor.answered("Finish"), doctor.answered("Admit")
    request = type(late.request)(grant=finish.request.grant)
    doctor.history.exchanges.append(late._replace(request=request, sent=finish.answered + 1))
    doctor.assert_caught(checker.nothing_starts_after_its_end, "Admit was admitted after")


@pytest.mark.parametrize(("times", "below", "words"), [(1, ".a.b", "depth to 3"), (3, "", "fan-out to 4")])
def test_the_checker_catches_a_tree_that_is_too_deep_or_wide(doctor, times, below, words):
    first = doctor.find("delegated")
    doctor.repeat(first, times, grant=first["grant"] + below)
    doctor.assert_caught(checker.no_tree_outgrows_its_limits, words)


def test_the_checker_catches_one_delegation_too_many(doctor):
    full = doctor.find("refused", reason="delegations_exceeded")
    doctor.repeat(full, kind="delegated", grant=full["task"] + ".a")
    doctor.assert_caught(checker.no_tree_outgrows_its_limits, "delegations to 8")


@pytest.mark.parametrize("name", checker.BUDGET)
def test_the_checker_catches_a_budget_that_is_passed_by_one(doctor, name):
    start = doctor.find("task_started")
    doctor.repeat(start, kind="reserved", facts={"hold": "", "amounts": {name: checker.BUDGET[name] + 1}})
    doctor.assert_caught(checker.no_budget_is_passed, f"has used {checker.BUDGET[name] + 1} {name}")


def test_the_checker_catches_a_cap_that_is_passed_further_down(doctor):
    capped = doctor.find("delegated")
    doctor.history.exchanges.append(asked := copy.deepcopy(doctor.answered("Delegate")))
    asked.request.id, asked.request.handoff.budget.tool_calls = capped["text"]["goal"], 2
    doctor.repeat(capped, 3, kind="call_authorized", grant=capped["grant"] + ".below")
    doctor.assert_caught(checker.no_budget_is_passed, "has used 3 tool_calls of 2")


@pytest.mark.parametrize(("tool", "times", "words"), [("look", 6, "looked"), ("page", 3, "paged 4 times")])
def test_the_checker_catches_too_many_calls(doctor, tool, times, words):
    doctor.repeat(doctor.find("call_authorized", tool=tool), times)
    doctor.assert_caught(checker.no_tool_limit_is_passed, words)


def test_the_checker_catches_too_much_paid(doctor):
    payment = doctor.effect("pay")
    paid = sum(each.args.get("amount", 0) for each in doctor.history.effects if each.task == payment.task)
    doctor.history.effects.append(payment._replace(args={"amount": 101 - paid}))
    doctor.assert_caught(checker.no_tool_limit_is_passed, "really paid 101")


def test_the_checker_catches_a_payment_that_a_sibling_made_again(doctor):
    payment = doctor.effect("pay")
    doctor.history.effects.append(payment._replace(grant=task_of(payment.grant) + ".sibling", receipt=0))
    doctor.assert_caught(checker.no_side_effect_happens_twice, "happened 2 times")


def test_the_checker_catches_a_result_of_what_never_happened(doctor):
    doctor.history.returned.append(doctor.effect("pay")._replace(receipt=0))
    doctor.assert_caught(checker.no_side_effect_happens_twice, "never had")


def test_the_checker_catches_an_effect_with_other_arguments_than_were_recorded(doctor):
    doctor.history.effects.append(doctor.effect("pay")._replace(args={"invoice": 0}))
    doctor.assert_caught(checker.nothing_runs_without_a_record, "no record allows it")


@pytest.mark.parametrize("kind", ["task_started", "delegated", "reserved", "settled"])
def test_the_checker_catches_a_retry_that_was_charged(doctor, kind):
    doctor.repeat(doctor.find(kind))
    doctor.assert_caught(checker.no_retry_is_charged_twice, kind)


def test_the_checker_catches_a_call_that_was_charged_more_often_than_tried(doctor):
    doctor.repeat(doctor.find("call_authorized", tool="look"), 4)
    doctor.assert_caught(checker.no_retry_is_charged_twice, "call_authorized")


def test_the_checker_catches_an_approval_that_was_used_twice(doctor):
    doctor.repeat(doctor.find("call_authorized", tool="wipe"))
    doctor.assert_caught(checker.no_approval_is_used_twice, "no unused approval")


def test_the_checker_catches_an_approval_of_another_payload(doctor):
    doctor.edit(doctor.find("call_authorized", tool="wipe"))["text"]["args"]["disk"] = 9
    doctor.assert_caught(checker.no_approval_is_used_twice, "no unused approval")


def test_the_checker_catches_approvals_that_no_person_sent(doctor):
    doctor.history.exchanges[:] = [each for each in doctor.history.exchanges if each.method != "DecideApproval"]
    doctor.assert_caught(checker.no_approval_is_used_twice, "no unused approval")
    doctor.assert_caught(checker.no_approval_is_used_twice, "really wiped")


def test_the_checker_catches_a_log_that_lost_its_tail(doctor, on_sqlite, tmp_path):
    workspace = Workspace.open(shutil.copytree(on_sqlite[1].folder, tmp_path / "state"))
    for index in workspace.folder.glob("broker.db.index*"):
        index.unlink()  # so that only the clients' checkpoints can tell
    with closing(sqlite3.connect(workspace.store_url)) as db, db:
        db.execute("DELETE FROM records WHERE position = (SELECT max(position) FROM records)")
    doctor.outcome.verdicts["the whole log"] = trial.verify_log(workspace, doctor.history.checkpoints)
    doctor.assert_caught(checker.the_log_verifies, "tail was cut")


def test_the_checker_catches_a_task_that_was_not_verified(doctor):
    del doctor.outcome.verdicts[doctor.find("task_started")["task"]]
    doctor.assert_caught(checker.the_log_verifies, "unchecked")


def test_the_checker_catches_time_that_goes_back(doctor):
    doctor.edit(doctor.find("delegated"))["at"] = 0
    doctor.assert_caught(checker.the_log_verifies, "time goes back")


def test_the_checker_catches_a_failure_that_nobody_foresaw(doctor):
    doctor.history.exchanges.append(doctor.answered("Admit")._replace(answer=None, reason="internal"))
    doctor.outcome.broker_log.append("Traceback (most recent call last):")
    doctor.assert_caught(checker.every_failure_was_foreseen, "answered with internal")
    doctor.assert_caught(checker.every_failure_was_foreseen, "Traceback")
