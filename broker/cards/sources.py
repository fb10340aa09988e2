"""The bytes of a card or a key set, from a file or a URL."""

from typing import TYPE_CHECKING

from broker.core.remote import is_url
from broker.files import read_file

if TYPE_CHECKING:
    from broker.outbound.http import GuardedClient

CARD_PATH = "/.well-known/agent-card.json"


async def read_source(source: str, limit: int, client: GuardedClient, *, authenticate: bool = False) -> bytes:
    """A bare origin means its well-known card. Any other URL is taken as written, never guessed from.

    No request is conditional: the SDK's ETag leaves out the signatures, so a 304 would hide a change of key.
    """
    if not is_url(source):
        return read_file(client.folder / source, limit)
    if source.rstrip("/").count("/") == 2 and "?" not in source:
        source = source.rstrip("/") + CARD_PATH
    return await client.fetch(source, limit, authenticate=authenticate)
