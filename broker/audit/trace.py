"""One task as it was recorded: all that its tree and its replay are made from."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from broker.core.permissions import Permissions
from broker.core.policy import Policy
from broker.core.records import Entry, Record
from broker.policy import policy_from_document

DOCUMENTS = ("policy", "permissions")
"""The facts that name a document by its digest."""

parsed_policy = lru_cache(maxsize=16)(policy_from_document)


class Trace(msgspec.Struct):
    id: str
    entries: list[Entry]
    documents: dict[str, bytes]  # the policies and permissions that the records name, by digest

    def policy(self, digest: str) -> Policy:
        return parsed_policy(self.documents[digest])

    def permissions(self, digest: str) -> Permissions:
        return Permissions.decode(self.documents[digest])


def named_documents(records: Iterable[Record]) -> set[str]:
    return {record.facts[name] for record in records for name in DOCUMENTS if name in record.facts}
