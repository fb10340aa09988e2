"""What is read off an agent's code and settings, however they are written."""

from broker.adapters.outlines import hosted_by_settings, mentioned
from broker.adapters.usage import expected_usage


def test_what_a_tool_imports_lazily_or_keeps_in_a_frozendict_is_found():
    scope = {}
    exec(
        "lazy from string import digits\n"
        "lazy from string import no_such_name\n"
        "desks = frozendict(one='desk')\n"
        "def tool(): return digits, no_such_name, desks",
        scope,
    )
    assert sorted(mentioned(scope["tool"], str)) == ["0123456789", "desk"]


def test_a_frozendict_hides_neither_a_hosted_tool_nor_a_prompt():
    assert hosted_by_settings({"tools": [frozendict(type="web_search")]}) == ["web_search"]
    assert expected_usage([frozendict(content="a b " * 100)], 1) == expected_usage([{"content": "a b " * 100}], 1)
