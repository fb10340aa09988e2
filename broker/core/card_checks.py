"""When each registered card is fetched again."""

from broker.core import jsontext
from broker.core.ledger import Ledger
from broker.core.policy import Policy
from broker.core.records import Kind
from broker.core.remote import Remote
from broker.core.remote_state import CardCheck

RETRY_MS = 30_000


def take_due(ledger: Ledger, policy: Policy) -> list[tuple[str, Remote]]:
    """Taking a check puts it off, so that only one of several brokers makes it."""
    due = []
    for name, agent in policy.agents.items():
        check = ledger.get(CardCheck, name) if agent.remote else None
        if check and agent.remote and (check.at <= ledger.now or check.settings != _settings(agent.remote)):
            check.at, check.settings = ledger.now + RETRY_MS + 5000, _settings(agent.remote)
            ledger.put(check)
            due.append((name, agent.remote))
    return due


def note(ledger: Ledger, name: str, remote: Remote, fault: str, *, again_soon: bool) -> None:
    check = ledger.get(CardCheck, name) or CardCheck(id=name)
    if fault and not check.failing_since:
        ledger.record_system(Kind.CARD_UNREACHABLE, {"name": name}, {"detail": fault})
    check.at = ledger.now + (min(RETRY_MS, remote.refresh_ms) if fault or again_soon else remote.refresh_ms)
    check.failing_since = (check.failing_since or ledger.now) if fault else 0
    check.settings, check.fault = _settings(remote), fault
    ledger.put(check)


def _settings(remote: Remote) -> str:
    return jsontext.digest(jsontext.encode(remote))
