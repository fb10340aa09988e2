import pytest

from broker.cards.reading import Endpoint, read_card
from broker.core.documents import Change, differences

OLD = {
    "name": "Old",
    "description": "A 0.3 card.",
    "version": "1",
    "protocolVersion": "0.3.0",
    "url": "https://old.example/a2a",
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "a", "name": "A", "description": "Does a.", "tags": ["a"]}],
}


def test_a_clean_old_card_has_nothing_odd():
    card = read_card({**OLD, "additionalInterfaces": [{"url": OLD["url"], "transport": "JSONRPC"}]})
    assert (card.endpoints, card.streaming, card.oddities) == ([Endpoint(OLD["url"], "JSONRPC", "0.3")], True, [])


@pytest.mark.parametrize(
    ("change", "oddity"),
    [
        ({"protocolVersion": "1.0"}, "read as 0.3"),
        ({"preferredTransport": "REST"}, "REST is not an A2A binding"),
        ({"protocolVersion": None}, "names no protocolVersion"),
        ({"preferredTransport": "GRPC"}, "the broker speaks none"),
        ({"capabilities": ["governance"]}, "/capabilities should be an object"),
        ({"skills": [{"id": "a", "name": "A", "description": "d"}]}, "missing: /skills/0/tags"),
        ({"defaultInputModes": ["text"]}, "not media types: text"),
        ({"authentication": {}}, "before 0.3"),
        ({"pricing": {}}, "does not define: /pricing"),
        ({"url": "http://localhost:1"}, "without HTTPS"),
        ({"icon_url": "https://old.example/i"}, "spelled iconUrl"),
    ],
)
def test_odd_cards_are_read_and_the_oddity_is_named(change, oddity):
    card = read_card(OLD | change)
    assert (card.name, card.skills[0]["id"], card.endpoints[0].version) == ("Old", "a", "0.3")
    assert any(oddity in each for each in card.oddities)


def test_a_long_list_of_oddities_is_cut_short():
    [oddity] = read_card(OLD | {f"x{number}": 1 for number in range(100)}).oddities
    assert oddity.endswith("/x18, /x19, and 80 more")


def test_the_kinds_of_credential_are_read_from_cards_of_any_age():
    schemes = {"a": {"type": "apiKey", "in": "header"}, "b": {"mtlsSecurityScheme": {}}, "c": {}, "d": {"type": [1]}}
    card = read_card(OLD | {"securitySchemes": schemes, "authentication": {"schemes": ["Bearer", "apiKey", 5]}})
    assert card.schemes == ["apiKey", "mtls", "Bearer"]


def test_a_diff_names_each_field_and_follows_items_by_id():
    after = {**OLD, "url": "https://new.example", "capabilities": {"streaming": 1}}
    after["skills"] = [{"id": "new"}, {**OLD["skills"][0], "tags": []}]
    assert differences(OLD, after) == [
        Change("/url", "changed", OLD["url"], "https://new.example"),
        Change("/capabilities/streaming", "changed", True, 1),
        Change("/skills/[a]/tags/0", "removed", before="a"),
        Change("/skills/[new]", "added", after={"id": "new"}),
    ]


def test_a_new_order_is_a_change():
    assert differences([{"id": "a"}, {"id": "b"}], [{"id": "b"}, {"id": "a"}]) == [
        Change("", "changed", ["[a]", "[b]"], ["[b]", "[a]"])
    ]
