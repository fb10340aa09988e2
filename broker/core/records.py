"""Audit records. Each names the hash of the one before it, so a chain cannot be edited in the middle unseen.

A record's body holds only identifiers, names from the policy, and numbers. Whatever an agent or a user wrote lies
beside it, in a salted text whose digest the body holds, and can be erased without breaking the chain.
"""

import hashlib
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

SYSTEM = "system"
"""The chain for what belongs to no task."""


class Kind(StrEnum):
    TASK_STARTED = "task_started"
    DELEGATED = "delegated"
    GRANT_ENDED = "grant_ended"
    TASK_CLOSED = "task_closed"
    REFUSED = "refused"
    CALL_AUTHORIZED = "call_authorized"
    CALL_REPORTED = "call_reported"
    CALL_REPLAYED = "call_replayed"
    RESOURCES_LISTED = "resources_listed"
    CLAIMED = "claimed"
    RESERVED = "reserved"
    SETTLED = "settled"
    APPROVAL_REQUESTED = "approval_requested"
    APPROVAL_DECIDED = "approval_decided"
    APPROVAL_LAPSED = "approval_lapsed"
    BREAKER_CHANGED = "breaker_changed"
    POLICY_LOADED = "policy_loaded"
    KEYS_CHANGED = "keys_changed"
    TEXT_ERASED = "text_erased"
    DISABLED = "disabled"
    ENABLED = "enabled"
    STORE_RESTORED = "store_restored"
    LABELS_CLEARED = "labels_cleared"
    REMOTE_MESSAGE = "remote_message"
    REMOTE_READ = "remote_read"
    REMOTE_UPDATE = "remote_update"
    REMOTE_COST = "remote_cost"
    REMOTE_CANCELLED = "remote_cancelled"
    CARD_UNREACHABLE = "card_unreachable"
    SIGNED_IN = "signed_in"
    BLOCK_REVIEWED = "block_reviewed"


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    task: str  # the trace ID, or SYSTEM
    seq: int  # from 0
    prev: str  # `record_hash` of the body before; empty for the first
    at: int  # milliseconds since 1970
    kind: str
    tenant: str = ""
    user: str = ""
    agent: str = ""
    grant: str = ""
    facts: dict[str, Any] = {}
    text: str = ""  # `text_digest` of the text, if there is one


class Entry(NamedTuple):
    """A record as it is stored: the exact bytes that were hashed."""

    record: Record
    body: bytes
    text: bytes | None


decode_record = msgspec.json.Decoder(Record).decode


def record_hash(body: bytes) -> str:
    """The leaf hash of RFC 6962, so that one hash serves both the chain and the Merkle log."""
    return hashlib.sha256(b"\x00" + body).hexdigest()


def text_digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()
