"""Span IDs follow from the ledger's IDs, so that gates, gateways and every broker agree on them without asking."""

from broker.core.jsontext import digest
from broker.core.state import TRACE_ID_LENGTH


def span_id(row_id: str) -> str:
    return digest(row_id.encode())[:16]


def run_id(call_id: str, run: int) -> str:
    return f"{call_id}/{run}"


def traceparent(row_id: str) -> str:
    """The W3C header that puts a request under the span of a grant, or of a call's run."""
    return f"00-{row_id[:TRACE_ID_LENGTH]}-{span_id(row_id)}-01"
