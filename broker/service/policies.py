"""The policy in force lives in the store, so every process that shares a store decides by the same one."""

from functools import cached_property
from pathlib import Path

from broker.core.authority import Authority, StoredPolicy
from broker.core.ledger import Ledger, Row
from broker.core.policy import Policy
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind
from broker.policy import policy_from_document


class InForce(Row, kw_only=True):
    kind = "policy-in-force:"
    digest: str
    source: str = ""
    """The file that it was last read from."""


class _StoredAuthority(Authority):
    """Builds its policy on first use, which never comes in most commands."""

    def __init__(self, document: str) -> None:
        self._document = document
        self._remembered = {}

    @cached_property
    def policy(self) -> Policy:  # type: ignore[override]
        return policy_from_document(self._document.encode())


class Policies:
    def __init__(self) -> None:
        self._authority: Authority | None = None
        self._digest = ""

    @property
    def last_seen(self) -> Authority:
        """For work outside a transaction, such as authentication. It is at most one tick old."""
        if self._authority is None:
            raise _no_policy()
        return self._authority

    def authority(self, ledger: Ledger) -> Authority:
        in_force = ledger.get(InForce, "")
        if in_force is None:
            raise _no_policy()
        if self._authority is None or self._digest != in_force.digest:
            self._authority = _StoredAuthority(ledger.need(StoredPolicy, in_force.digest).document)
            self._digest = in_force.digest
        return self._authority

    def install(self, ledger: Ledger, policy: Policy, source: str = "") -> None:
        in_force = ledger.get(InForce, "")
        if in_force is None or (in_force.digest, in_force.source) != (policy.digest, source):
            ledger.put(InForce(id="", digest=policy.digest, source=source))
        if in_force is None or in_force.digest != policy.digest:
            ledger.put(StoredPolicy(id=policy.digest, document=policy.document.decode()))
            ledger.record_system(Kind.POLICY_LOADED, {"policy": policy.digest})
        self._authority, self._digest = Authority(policy), policy.digest


def source_of(file: Path | None) -> str:
    return str(file.resolve()) if file else ""


def _no_policy() -> Refusal:
    return Refusal(Reason.UNAVAILABLE, "this store has no policy yet: start the broker once")
