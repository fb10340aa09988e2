"""One task as it was recorded: all that its tree and its replay are made from."""

import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from broker.core.permissions import Permissions
from broker.core.policy import Policy
from broker.core.reasons import Reason, Refusal
from broker.core.records import SYSTEM, Entry, Record
from broker.policy import policy_from_document

DOCUMENTS = ("policy", "permissions")
"""The facts that name a document by its digest."""
_PASTED = re.compile(rf"(?:[0-9a-f]{{2}}-)?([0-9a-f]{{32}})(?:[-.].*)?|({SYSTEM})")

parsed_policy = lru_cache(maxsize=16)(policy_from_document)


class Trace(msgspec.Struct):
    id: str
    entries: list[Entry]
    documents: dict[str, bytes]  # the policies and permissions that the records name, by digest

    def policy(self, digest: str) -> Policy:
        return parsed_policy(self.documents[digest])

    def permissions(self, digest: str) -> Permissions:
        return Permissions.decode(self.documents[digest])


def trace_id_in(pasted: str) -> str:
    """It also stands at the head of a grant's, a call's or an approval's ID, and inside a traceparent."""
    if match := _PASTED.fullmatch(pasted.strip().lower()):
        return match[1] or match[2]
    raise Refusal(Reason.INVALID_REQUEST, "a trace ID is 32 hexadecimal digits")


def named_documents(records: Iterable[Record]) -> set[str]:
    return {record.facts[name] for record in records for name in DOCUMENTS if name in record.facts}
