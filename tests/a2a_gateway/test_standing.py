import pytest

from broker.core import labels
from broker.core.reasons import Refusal
from broker.core.state import Grant
from broker.service.standing import Caller, as_caller
from tests.support.fleet import refused


def join(hub, token, add=()):
    def look(chain):
        labels.add(chain, add)
        return chain.task.id, labels.current(chain)

    return hub.run(as_caller(hub.engine.service, Caller("orchestrator", user_token=token), "call", look))


def test_one_task_for_each_user_and_the_next_keeps_the_labels(hub):
    alice = hub.user("alice", ["employee"], "42")
    first, _ = join(hub, alice, ["untrusted"])
    assert join(hub, alice) == (first, ["untrusted"])
    for other in (hub.user("bob", ["employee"], "42"), hub.user("alice", ["employee"], "43")):
        assert join(hub, other)[1] == []
    hub.clock.advance(30 * 60)
    second, kept = join(hub, alice)
    assert (second != first, kept) == (True, ["untrusted"])
    assert hub.records(first)[-1].kind == "task_closed"


def test_a_role_that_was_lost_is_not_kept(hub):
    before, _ = join(hub, hub.user("alice", ["employee", "support_agent"], "42"), ["sensitive"])
    after, kept = join(hub, hub.user("alice", ["employee"], "42"))
    assert (after != before, kept) == (True, ["sensitive"])


def test_a_revoked_task_is_not_replaced_before_its_time(hub):
    alice = hub.user("alice", ["employee"], "42")
    first, _ = join(hub, alice)
    hub.operator.revoke(first)
    with pytest.raises(Refusal, match="grant_ended"):
        join(hub, alice)
    hub.clock.advance(30 * 60)
    assert join(hub, alice)[0] != first


def test_ending_a_task_reads_none_of_its_finished_jobs(hub, monkeypatch):
    root = hub.start()
    for number in range(5):
        root.delegate("search", goal=f"Find {number}").cancel()
    still_open = root.delegate("search", goal="Find more")
    keys, backend = [], hub.engine.service.store.backend

    def read_range(*bounds, read=backend.read_range):
        rows = read(*bounds)
        keys.extend(key for key, _ in rows)
        return rows

    monkeypatch.setattr(backend, "read_range", read_range)
    root.finish(None)
    assert not [key for key in keys if key.startswith(Grant.kind)]
    with refused("grant_ended"):
        hub.agent("search").accept(still_open.grant)
