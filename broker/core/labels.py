"""What may be in a model's context: `untrusted` content, and `sensitive` data.

Labels are set when something is admitted, before its result exists, and no agent can take one off.

`untrusted` is counted, not flagged, for two reasons. A peer's future result taints everyone but that peer's own
subtree, which subtracts the one count that it caused. And an isolated grant keeps its subtree's counts to itself.
"""

from collections.abc import Collection

from broker.core.chain import Chain
from broker.core.ledger import Ledger, Row
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind

UNTRUSTED = "untrusted"
SENSITIVE = "sensitive"


class Conversation(Row, kw_only=True):
    kind = "conversation:"
    sensitive: bool = False
    tainted_by: list[str] = []  # two tasks are enough to tell each task whether another one did it


def conversation_id(tenant: str, conversation: str) -> str:
    return f"{len(tenant)}:{tenant}:{conversation}"


def current(chain: Chain) -> list[str]:
    """Sorted. Takes in whatever other tasks of the conversation have seen, so that it stays if they are cleared."""
    task, root = chain.task, chain.grants[0]
    if task.conversation and (shared := chain.ledger.get(Conversation, _conversation_of(chain))):
        if shared.sensitive and not task.sensitive:
            task.sensitive = True
            chain.ledger.put(task)
        if not task.inherited_taint and any(other != task.id for other in shared.tainted_by):
            task.inherited_taint = True
            chain.ledger.put(task)
    labels = [SENSITIVE] if task.sensitive else []
    taints = root.taints
    for grant in chain.grants[1:]:
        taints += grant.taints - grant.taints_parent
    if taints > 0 or task.inherited_taint:
        labels.append(UNTRUSTED)
    return labels


def add(chain: Chain, labels: Collection[str]) -> None:
    if not labels:
        return
    task = chain.task
    reaches_root = False
    if UNTRUSTED in labels:
        scope = next((grant for grant in reversed(chain.grants) if grant.isolated), chain.grants[0])
        scope.taints += 1
        chain.ledger.put(scope)
        reaches_root = not scope.isolated
    if SENSITIVE in labels:
        task.sensitive = True
        chain.ledger.put(task)
    if task.conversation:
        shared = chain.ledger.get(Conversation, _conversation_of(chain)) or Conversation(id=_conversation_of(chain))
        if SENSITIVE in labels and not shared.sensitive:
            shared.sensitive = True
            chain.ledger.put(shared)
        if reaches_root and task.id not in shared.tainted_by and len(shared.tainted_by) < 2:
            shared.tainted_by.append(task.id)
            chain.ledger.put(shared)


def clear(ledger: Ledger, tenant: str, conversation: str, operator: str, note: str) -> None:
    key = conversation_id(tenant, conversation)
    if ledger.get(Conversation, key) is None:
        raise Refusal(Reason.NOT_FOUND, "that conversation has no labels in that tenant")
    ledger.delete(Conversation, key)
    ledger.record_system(
        Kind.LABELS_CLEARED, {"by": operator}, {"conversation": conversation, "note": note}, tenant=tenant
    )


def _conversation_of(chain: Chain) -> str:
    return conversation_id(chain.task.user.tenant, chain.task.conversation)
