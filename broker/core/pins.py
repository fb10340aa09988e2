"""Documents that a peer serves and a person must approve: Agent Cards, and MCP tool definitions.

A peer is used only while it serves the one document that was last approved. Any other, an older one included,
suspends it until a person approves again. A peer cannot lift a suspension by changing back. The one suspension that
ends by itself is for a signing key that is not enrolled yet: a vendor's new card and key set seldom appear together.
"""

from typing import Literal

from broker.core.documents import document_hash
from broker.core.ledger import Ledger, Row
from broker.core.reasons import Reason, Refusal

Status = Literal["pending", "approved", "changed", "invalid", "revoked"]
UNKNOWN_KEY = "unknown_kid"


class Pin(Row, kw_only=True):
    kind = "pin:"
    status: Status = "pending"
    approved_hash: str = ""
    approved: str = ""  # canonical JSON, as is `seen`
    approved_by: str = ""
    approved_at: int = 0
    seen_hash: str = ""  # empty while the peer serves something invalid
    seen: str = ""
    seen_at: int = 0
    fault: str = ""
    awaits_key: bool = False  # it was in use, and nothing but an unknown key has been wrong since
    notes: dict[str, str] = {}  # about the last sighting, such as the key that signed it

    @property
    def name(self) -> str:
        return self.id.partition(":")[2]


def find(ledger: Ledger, kind: str, name: str) -> Pin | None:
    return ledger.get(Pin, f"{kind}:{name}")


def listing(ledger: Ledger, kind: str) -> list[Pin]:
    return ledger.scan(Pin, f"{kind}:")


def usable(ledger: Ledger, kind: str, name: str) -> Pin:
    pin = find(ledger, kind, name)
    if pin is None or pin.status != "approved":
        detail = f"the {kind} of {name} is {pin.status if pin else 'not registered'}; an operator must approve it"
        raise Refusal(Reason.CARD_NOT_APPROVED, detail)
    return pin


def observe(ledger: Ledger, kind: str, name: str, document: bytes, notes: dict[str, str] | None = None) -> Pin:
    """The peer now serves this canonical document."""
    pin = find(ledger, kind, name) or Pin(id=f"{kind}:{name}")
    seen_hash, notes = document_hash(document), notes or {}
    if pin.awaits_key and (pin.status, seen_hash) == ("invalid", pin.approved_hash):
        pin.status = "approved"
    elif seen_hash != pin.seen_hash and pin.status != "revoked":
        pin.status = "changed" if pin.approved_hash else "pending"
    if (seen_hash, notes) != (pin.seen_hash, pin.notes):
        facts = {"name": name, "hash": seen_hash, "status": pin.status}
        ledger.record_system(f"{kind}_seen", facts, {"document": document.decode(), **notes})
    pin.seen_hash, pin.seen, pin.seen_at, pin.notes, pin.fault = seen_hash, document.decode(), ledger.now, notes, ""
    pin.awaits_key = False
    ledger.put(pin)
    return pin


def observe_invalid(ledger: Ledger, kind: str, name: str, cause: str, detail: str) -> Pin:
    """The peer now serves something that cannot be approved. `cause` is a code of ours; `detail` may quote the peer."""
    pin = find(ledger, kind, name) or Pin(id=f"{kind}:{name}")
    pin.awaits_key = cause == UNKNOWN_KEY and (pin.awaits_key or pin.status == "approved")
    if pin.status != "revoked":
        pin.status = "invalid"
    if not pin.fault.startswith(f"{cause}:"):
        ledger.record_system(f"{kind}_refused", {"name": name, "cause": cause}, {"detail": detail})
    pin.seen_hash, pin.seen, pin.notes, pin.fault = "", "", {}, f"{cause}: {detail}"
    ledger.put(pin)
    return pin


def approvable(ledger: Ledger, kind: str, name: str, reviewed_hash: str) -> Pin:
    """Naming the hash means that a change made after the review cannot ride in on the approval."""
    pin = _known(ledger, kind, name)
    if not pin.seen_hash:
        raise Refusal(Reason.INVALID_CARD, f"the {kind} of {name} cannot be approved: {pin.fault}")
    if reviewed_hash.strip().lower() != pin.seen_hash:
        advice = "give the whole hash" if len(reviewed_hash.strip()) < len(pin.seen_hash) else "review it again"
        raise Refusal(Reason.CARD_NOT_APPROVED, f"{name} does not serve a {kind} with that hash now; {advice}")
    return pin


def approve(ledger: Ledger, kind: str, name: str, reviewed_hash: str, operator: str) -> Pin:
    pin = approvable(ledger, kind, name, reviewed_hash)
    if pin.status != "approved":
        facts = {"name": name, "hash": pin.seen_hash, "replaces": pin.approved_hash, "by": operator}
        ledger.record_system(f"{kind}_approved", facts)
        pin.status, pin.approved_hash, pin.approved = "approved", pin.seen_hash, pin.seen
        pin.approved_by, pin.approved_at = operator, ledger.now
        ledger.put(pin)
    return pin


def revoke(ledger: Ledger, kind: str, name: str, operator: str, note: str = "") -> Pin:
    pin = _known(ledger, kind, name)
    if pin.status != "revoked":
        pin.status = "revoked"
        ledger.put(pin)
        facts = {"name": name, "hash": pin.approved_hash, "by": operator}
        ledger.record_system(f"{kind}_revoked", facts, {"note": note} if note else None)
    return pin


def _known(ledger: Ledger, kind: str, name: str) -> Pin:
    pin = find(ledger, kind, name)
    if pin is None:
        raise Refusal(Reason.NOT_FOUND, f"no {kind} has been registered for {name}")
    return pin
