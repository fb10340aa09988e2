import json
from pathlib import Path

import pytest

from broker.cards.keys import read_keys
from broker.cards.parsing import BadCard
from broker.cards.verify import verify_card

VECTORS = Path(__file__).parent / "vectors"
MANIFEST = json.loads((VECTORS / "manifest.json").read_bytes())
CASES = next(value for value in MANIFEST.values() if isinstance(value, list))
VALID = [case for case in CASES if case["expected"] == "valid"]
INVALID = [case for case in CASES if case["expected"] == "invalid"]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["file"])


def verify(case, raw=None, **options):
    keys = read_keys((VECTORS / case["jwks"]).read_bytes(), case["jwks"])
    return verify_card(raw or (VECTORS / case["file"]).read_bytes(), keys, **options)


@each(VALID)
def test_a_valid_card_yields_exactly_what_was_signed(case):
    verified = verify(case)
    assert verified.payload == json.loads(case["signed_payload"])
    assert (verified.form, verified.kid) == (case["form"], case["kid"])
    assert [endpoint.url for endpoint in verified.card.endpoints] == case["signed_endpoints"]
    assert sorted(verified.unsigned_paths) == sorted(case["unsigned_paths"])


@each(INVALID)
def test_an_invalid_card_is_refused_for_its_reason(case):
    with pytest.raises(BadCard) as refusal:
        verify(case)
    assert refusal.value.reason == case["reason"]


@each(VALID)
def test_strict_mode_refuses_unsigned_members(case):
    if case["expected_strict"] == "valid":
        assert verify(case, strict=True).unsigned_paths == []
    else:
        with pytest.raises(BadCard, match="does not cover"):
            verify(case, strict=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_how_a_card_was_saved_changes_nothing(encoding):
    case = next(case for case in VALID if "non-ascii" in case["file"])
    text = (VECTORS / case["file"]).read_bytes().decode().replace("\n", "\r\n")
    assert verify(case, text.encode(encoding)).hash == verify(case).hash


def edits(value):
    """Every card that differs from this one in a single place."""
    yield from (None, "x", [], {}, 0, True)
    if isinstance(value, dict):
        yield {**value, "x-added": "x"}
        for name in value.keys() - {"signatures"}:
            yield {key: item for key, item in value.items() if key != name}
            yield from ({**value, name: edited} for edited in edits(value[name]))
    elif isinstance(value, list):
        yield [*value, {}]
        for index, item in enumerate(value):
            yield from ([*value[:index], edited, *value[index + 1 :]] for edited in edits(item))


@each([case for case in VALID if case["file"][:3] in ("h16", "h21", "h25", "h36")])
def test_no_single_edit_changes_the_trusted_card(case):
    outcomes = set()
    for card in edits(json.loads((VECTORS / case["file"]).read_bytes())):
        try:
            outcomes.add(verify(case, json.dumps(card).encode()).hash)
        except BadCard:
            outcomes.add("refused")
    assert outcomes == {verify(case).hash, "refused"}
