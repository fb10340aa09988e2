"""The quick ways through JSON must give just what the plain ones do. Fingerprints are stored, so theirs are fixed."""

import gc
import hashlib
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from broker.core import jsontext, strictjson

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
texts = st.lists(st.sampled_from(['"', "\\", "1.0", "-0.0", *",:[]{}\0é"]), max_size=3).map("".join)
numbers = st.sampled_from([0.0, -0.0, -10.0, 1e15, 1e16, 0.5, 100.05, 1e-7, 20, 2**70, True, None])
values = st.recursive(texts | numbers, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8)


def depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


def whole(value):
    if isinstance(value, dict):
        return {name: whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else value


@seeded
@given(values)
@example([-0.0, -10.0, {'\\"': 1.0}])
@example(['"', "1.0,", 1.0, "\\", "1.0]"])
@example([[{"a": [], "b": "[["}] * 40, [[[[[1]]]]]])
def test_fingerprint_depth_and_strict_parsing(value):
    assert jsontext.fingerprint(value) == hashlib.sha256(jsontext.encode(whole(value))).hexdigest()[:32]
    text = json.dumps(value).encode()
    assert [jsontext.too_deep(text, limit) for limit in range(8)] == [depth(value) > limit for limit in range(8)]
    assert repr(strictjson.parse(text, len(text))) == repr(value)


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        (rb'[{"a": {"b": 1, "\u0062": 1}}]', "duplicate_key"),
        (rb'{"a": 1, "a": "\u003A"}', "duplicate_key"),
        (b"[" + b"9" * 309 + b"]", "non_finite"),
        (rb'"\udc00"', "malformed"),
        (b"[" * 65, "too_large"),
    ],
)
def test_what_parsers_read_differently_is_refused(raw, code):
    with pytest.raises(strictjson.BadJson) as error:
        strictjson.parse(raw, 1000)
    assert error.value.code == code


def test_the_collector_is_left_as_it_was():
    rows = b"[" + b"[]," * 30_000
    with pytest.raises(ValueError, match="truncated"):
        jsontext.load(rows)
    assert gc.isenabled()
    gc.disable()
    try:
        assert (len(jsontext.load(rows + b"1]")), gc.isenabled()) == (30_001, False)
    finally:
        gc.enable()


def test_an_integer_beyond_a_double_is_seen_wherever_it_stands():
    for spaces in range(32):
        with pytest.raises(strictjson.BadJson, match="not a finite number"):
            strictjson.parse(b" " * spaces + b"2" + b"0" * 308, 1000)
