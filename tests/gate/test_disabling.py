import json

import pytest

from broker import ApprovalRequired
from broker.audit.replay import replay
from broker.core import disabled
from broker.core.principals import Person
from broker.core.reasons import Refusal
from broker.core.records import SYSTEM
from broker.identity.issuer import LOCAL_ISSUER
from broker.service import sessions, switches
from tests.support.fleet import cli, echo, must_not_run, refused


def test_an_agent_loses_its_grants_and_gets_no_more(hub):
    root = hub.start()
    job, tickets = hub.child(root, "tickets")
    _, below = hub.child(tickets, "search")
    _, beside = hub.child(root, "search")
    with pytest.raises(ApprovalRequired):
        tickets.call("delete_document", {"id": "DOC-1"}, must_not_run)

    assert hub.operator.disable(agent="tickets", note="leaked").grants_ended == 2
    assert hub.manager.approvals() == []
    with refused("revoked"):
        job.result()
    with refused("agent_not_allowed"):
        hub.child(hub.start(tenant="7"), "tickets")
    assert beside.call("search_docs", {}, echo) == {}

    hub.operator.enable(agent="tickets")
    with refused("grant_ended"):
        below.call("search_docs", {}, must_not_run)
    hub.child(root, "tickets")
    switched = [(r.kind, r.agent, r.facts["by"]) for r in hub.records(SYSTEM) if r.kind in ("disabled", "enabled")]
    assert switched == [("disabled", "tickets", "olga"), ("enabled", "tickets", "olga")]
    root.finish()
    assert replay(hub.person("ada", ["admin"], "42").audit.trace(root.trace_id)).violations == []


def test_a_user_is_disabled_in_one_tenant(hub, monkeypatch):
    monkeypatch.setattr(switches, "TIMERS_AT_ONCE", 2)
    theirs, namesake, colleague = [hub.start() for _ in range(5)], hub.start(tenant="7"), hub.start(user="bob")
    with refused("invalid_request"):
        hub.operator.disable(user="alice")
    assert hub.operator.disable(user="alice", tenant="42").grants_ended == 5
    for attempt, reason in ((theirs[-1].spend, "grant_ended"), (hub.start, "invalid_user")):
        with refused(reason):
            attempt()
    namesake.spend()
    colleague.spend()


def test_it_acts_before_the_grants_are_ended_and_enabling_revives_none(hub):
    first, second = hub.start(), hub.start()

    async def only_the_first_step():
        await hub.engine.service.store.run(lambda ledger: disabled.disable(ledger, "user", "alice", "42", "olga", ""))

    hub.run(only_the_first_step())
    with refused("grant_ended"):
        first.spend()
    hub.operator.enable(user="alice", tenant="42")
    with refused("grant_ended"):
        second.spend()


def test_an_operator_of_one_tenant_reaches_no_other(hub_with):
    hub = hub_with(people={"operator": {"all_tenants": False}})
    ours, theirs = hub.person("olga", ["admin"], "42"), hub.person("oleg", ["admin"], "7")
    assert ours.disable(agent="search").tenant == "42"
    hub.child(hub.start(tenant="7"), "search")
    assert theirs.disabled() == []
    for attempt in (theirs.disable, theirs.enable):
        with refused("not_found"):
            attempt(agent="search", tenant="42")
    with refused("not_found"):
        ours.disable(agent="serach")


def test_a_disabled_person_can_do_nothing_with_their_token(hub):
    _, tickets = hub.child(hub.start(), "tickets")
    with pytest.raises(ApprovalRequired) as asked:
        tickets.call("delete_document", {"id": "DOC-1"}, must_not_run)
    hub.operator.disable(user="carol", tenant="42")
    carol = hub.person("carol", ["manager", "admin"], "42")
    for attempt in (
        lambda: carol.approve(asked.value.approval_id),
        lambda: carol.enable(user="carol", tenant="42"),
        lambda: carol.revoke(tickets.trace_id),
        lambda: carol.audit.trace(tickets.trace_id),
    ):
        with refused("forbidden"):
            attempt()


def test_a_disabled_person_loses_their_console_session_and_gets_no_other(hub):
    service, carol = hub.engine.service, Person("carol", ("manager",), "42")
    kid = service.workspace.keyring("issuer").current[0]

    def sign_in(nonce):
        return hub.run(sessions.begin(service, sessions.Voucher(carol, LOCAL_ISSUER, nonce, hub.clock.now + 1000, kid)))

    cookie = sign_in("first")
    assert hub.run(sessions.person_of(service, cookie)) == carol
    hub.operator.disable(user="carol", tenant="42")
    assert hub.run(sessions.person_of(service, cookie)) is None
    with pytest.raises(Refusal, match="disabled"):
        sign_in("second")


def test_disabling_in_another_letter_case_succeeds_with_a_hint(hub):
    root = hub.start()
    done = cli("user", "disable", "Alice", "--tenant", "42", "--dir", hub.folder)
    assert "Grants ended: 0. But letter case counts in an ID; did you mean 'alice'?" in done.stdout
    assert [each.name for each in hub.operator.disabled()] == ["Alice"]
    root.spend()
    assert "'alice'" in hub.operator.disable(user="Alice", tenant="42").hint  # though it now has a record of its own
    assert not hub.operator.disable(user="newcomer", tenant="42").hint
    assert not hub.operator.disable(user="Alice", tenant="43").hint

    hub.agent("orchestrator").start_task(hub.user("bob", ["employee"], "acme"), "Hello", conversation=None)
    assert "'acme'" in hub.operator.disable(user="bob", tenant="ACME").hint
    assert "'acme'" in hub.operator.disable(agent="orchestrator", tenant="ACME").hint


def test_the_commands(hub):
    root = hub.start()
    done = cli("user", "disable", "alice", "--tenant", "42", "--dir", hub.folder, "--json")
    assert json.loads(done.stdout) == {"disabled": "alice", "tenant": "42", "grants_ended": 1}
    with refused("grant_ended"):
        root.spend()
    assert "all tenants" in cli("agent", "disable", "search", "--dir", hub.folder).stdout
    assert [each["name"] for each in json.loads(cli("agent", "disabled", "--dir", hub.folder, "--json").stdout)] == [
        "search"
    ]
