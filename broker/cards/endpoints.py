"""Which of an approved card's endpoints the broker calls."""

from msgspec.structs import replace

from broker.cards.parsing import BadCard
from broker.cards.reading import Card, Endpoint
from broker.core.remote import Remote


def choose_endpoint(card: Card, remote: Remote) -> Endpoint:
    """The card's first choice that we speak. The operator may correct its binding and version, never its address."""
    listed = [each for each in card.endpoints if remote.endpoint in ("", each.url)]
    if not listed:
        raise BadCard("endpoint_mismatch", f"the card does not list {remote.endpoint or 'any endpoint'}")
    preferred = sorted(
        listed,
        key=lambda each: (remote.binding not in ("", each.binding), remote.version not in ("", each.dialect)),
    )
    for each in preferred:
        endpoint = replace(each, binding=remote.binding or each.binding, version=remote.version or each.dialect)
        if endpoint.is_callable:
            return endpoint
    offered = ", ".join(f"{each.binding} {each.version}" for each in listed[:5])
    raise BadCard("no_usable_endpoint", f"it offers {offered}; if that is wrong, set `binding` and `version`")
