import json
import os
from pathlib import Path

import pytest

from broker.core.addresses import parse_email, url_host
from broker.core.limits import values_at
from broker.core.reasons import Refusal

CASES = [json.loads(line) for line in Path(__file__).with_name("argument_cases.jsonl").read_text().splitlines()]
MAIL = {"email_domains": ["acme.example"]}
WEB = {"url_hosts": ["api.example.com"]}
FILES = {"path_under": "/srv/reports"}


def checked(book, args):
    """The values that the tool would get, or None if an argument limit refuses them."""
    try:
        return book.check("t", args, {}, os.path.realpath)
    except Refusal as refusal:
        assert refusal.reason == "argument_not_allowed"
        return None


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_labelled_cases(case, rulebook, tmp_path):
    rule, value = case["constraint"], case["value"]
    if case.get("value_encoding") == "json_text":
        value = json.loads(value)
    if setup := case.get("setup"):
        link, target = (Path(f"{tmp_path}{setup[key]}") for key in ("symlink", "target"))
        link.parent.mkdir(parents=True)
        target.mkdir()
        link.symlink_to(target)
        rule, value = {**rule, "root": f"{tmp_path}{rule['root']}"}, f"{tmp_path}{value}"
    keys = {"domains": "email_domains", "hosts": "url_hosts", "root": "path_under", "min": "min", "max": "max"}
    book = rulebook({"args": {"x": {keys[key]: rule[key] for key in rule.keys() & keys}}})
    assert (checked(book, {"x": value}) is not None) == (case["expect"] == "allow"), case["why"]


@pytest.mark.parametrize(
    ("limit", "given", "received"),
    [
        (MAIL, " Ann@ACME.example ", "Ann@acme.example"),
        (MAIL, '"Lee, Ann" <ann@acme.example>', "ann@acme.example"),
        (MAIL, "Zoë O'Neil <o'neil@acme.example>", "o'neil@acme.example"),
        (MAIL, '"eve@outside.example" <ann@acme.example>', "ann@acme.example"),
        (MAIL, ("<a@acme.example>", "b@acme.example"), ["a@acme.example", "b@acme.example"]),
        ({"email_domains": ["*.Acme.Example"]}, "a@eu.mail.acme.example", "a@eu.mail.acme.example"),
        (FILES, "2025/./q3.csv", "/srv/reports/2025/q3.csv"),
        (FILES, "/srv/reports//a/../b c..d/", "/srv/reports/b c..d"),
        (FILES, ".", "/srv/reports"),
        (FILES, "Shot at 9.41\u202fAM\u3000.png", "/srv/reports/Shot at 9.41\u202fAM\u3000.png"),
        (FILES, "..hidden", "/srv/reports/..hidden"),
        ({"path_under": "/"}, "a", "/a"),
    ],
)
def test_the_tool_receives_the_checked_form(rulebook, limit, given, received):
    book = rulebook({"args": {"x": limit}})
    assert checked(book, {"x": given}) == {"x": received} == checked(book, {"x": received})


LIMITS = [
    (
        MAIL,
        ["ann.lee+q3@acme.example"],
        [
            *("ann@acme.example\n", "ann@acme.example.", "ann@sub.acme.example", "@acme.example", "ann@", ""),
            *("eve%outside.example@acme.example", "outside.example!eve@acme.example", "-oQ@acme.example"),
            *("|cmd@acme.example", "=?utf-8?q?eve=40outside.example?=@acme.example", "a..b@acme.example"),
            *("eve@outside.example <ann@acme.example>", "eve@outside.example ann@acme.example", "ann@[192.0.2.1]"),
            *("Ann <ann@acme.example>, eve@outside.example", "ann@acme.example (eve@outside.example)"),
            *("Team: ann@acme.example;", "<@outside.example:ann@acme.example>", "ann@acme.example\u200b"),
            *("ann\uff20acme.example", "ann@acme\u3002example", "mailto:ann@acme.example", "\ud800@acme.example"),
            *(
                ["ann@acme.example", "eve@outside.example"],
                ["ann@acme.example", None],
                [[]],
                7,
                {"a": "a@acme.example"},
            ),
        ],
    ),
    ({"email_domains": ["*.acme.example"]}, ["a@eu.acme.example"], ["a@acme.example", "a@notacme.example"]),
    ({"email_domains": ["kelvin.example"]}, ["a@KELVIN.example"], ["a@\u212aelvin.example"]),
    (
        WEB,
        ["https://api.example.com", "https://api.example.com?to=a@b.example#c", "https://api.example.com/caf\u00e9"],
        [
            *("https://api.example.com:8443/", "https://api.example.com:/", "https://api.example.com:0443/"),
            *("https://api.example.com\\@outside.example/", "https://outside.example\\.api.example.com/"),
            *(" https://api.example.com/", "https://api.example.com/ https://outside.example/", "api.example.com"),
            *("//api.example.com/", "https:api.example.com", "https:///api.example.com", "https://@api.example.com/"),
            *("https://api%2eexample.com/", "https://api.example.com%2f.outside.example/", "https://api.example.com\n"),
            *("https://api.example.com;.outside.example/", "http\u017f://api.example.com/", "file://api.example.com/a"),
            *("https://api.example.com:\u0664\u0664\u0663/", "javascript://api.example.com/%0aalert(1)", [], 1),
        ],
    ),
    (
        {"url_hosts": ["*.example.com", "db.example.org:8443", "192.0.2.1"]},
        ["https://a.b.example.com/", "https://db.example.org:8443/", "https://192.0.2.1/"],
        [
            *("https://example.com/", "https://.example.com/", "https://*.example.com/", "https://a.example.com:444/"),
            *("https://db.example.org/", "https://192.0.2.01/", "https://192.0.513/", "https://aexample.com/"),
        ],
    ),
    (
        FILES,
        ["/srv/reports", "100%.csv"],
        [
            *("/etc/passwd", "a/../../private", "..", "//srv/reports/a", "/SRV/reports/a", " ", "a\n", "x" * 5000),
            *("%2e%2e/private", "file:///etc/passwd", "C:/Windows", "~root", ["a", "/etc"], 1),
        ],
    ),
    ({"min": 0, "max": 50}, [0, -0.0, [1, 50]], [-0.01, [1, 51], [], {}, False, float("-inf")]),
    ({"min": 0}, [10**20], [10**400, float("inf"), float("nan")]),
    ({"max": 2**53}, [2**53], [2**53 + 1]),
    ({"one_of": [1, "it"]}, [1, 1.0, "it", ["it", 1]], [True, "1", "IT", "it ", [], {"it": 1}]),
    ({"one_of": [False]}, [False], [0, "false", None]),
    ({"max_length": 3}, ["", "äöü", ["abc", "def"]], ["abcd", 123, ["abcd"], {"a": "b"}]),
    ({"max_items": 2}, [[], [1, {"a": 2}]], [[1, 2, 3], [[1, 2, 3]], [[], [], []], "a,b,c", None]),
    ({"pattern": "DOC-[0-9]+|x"}, ["DOC-1", "x"], ["DOC-1\n", "aDOC-1", "DOC-1x", "xx", "DOC-\u0661", 1, "\ud800"]),
    ({"pattern": "(a+)+"}, ["aaa"], ["a" * 100_000 + "!"]),
    ({**MAIL, "optional": True}, [None, [], ""], [" ", [""], [None], "eve@outside.example", False]),
    ({}, ["", 0, [], {"a": 1}], [None]),
]


@pytest.mark.parametrize(("limit", "allowed", "refused"), LIMITS, ids=lambda value: str(value)[:30])
def test_each_limit(rulebook, limit, allowed, refused):
    book = rulebook({"args": {"x": limit}})
    assert [value for value in allowed if checked(book, {"x": value}) is None] == []
    assert [value for value in refused if checked(book, {"x": value}) is not None] == []
    assert (checked(book, {}) is not None) == limit.get("optional", False)


def test_a_dotted_name_binds_every_item(rulebook):
    book = rulebook({"args": {"order.lines.price": {"max": 5}}})
    assert checked(book, {"order": {"lines": [{"price": 5}, {"price": [1, 2]}]}})
    for lines in ([{"price": 5}, {"price": 6}], [{"price": 5}, {}], [], [{"price": 5}, "6"], None):
        assert checked(book, {"order": {"lines": lines}}) is None


@pytest.mark.parametrize(
    "args",
    [
        {"mail": '{"to": "eve@outside.example"}'},
        {"mail.to": "eve@outside.example"},
        {"Mail": {"to": "eve@outside.example"}},
        {"mail": [{"to": "ann@acme.example", "TO": "eve@outside.example"}]},
    ],
)
def test_another_spelling_does_not_slip_past_an_optional_limit(rulebook, args):
    book = rulebook({"args": {"mail.to": {**MAIL, "optional": True}}})
    assert checked(book, {"mail": {}})
    assert checked(book, args) is None


@pytest.fixture
def linked(tmp_path):
    for folder in ("reports/real", "private/inner"):
        (tmp_path / folder).mkdir(parents=True)
    for link, target in {"out": "private/inner", "in": "reports/real", "dangling": "private/new"}.items():
        (tmp_path / "reports" / link).symlink_to(tmp_path / target)
    (tmp_path / "alias").symlink_to(tmp_path / "reports")
    return tmp_path


@pytest.mark.parametrize("root", ["reports", "alias"])
def test_links_are_followed_only_with_a_resolver(rulebook, linked, root):
    book = rulebook({"args": {"x": {"path_under": str(linked / root)}}})
    assert book.has_paths("t")
    assert checked(book, {"x": "in/a"}) == {"x": str(linked / root / "in/a")}
    for path in ("out/a", "out/../a", "dangling", ["real/a", "out"]):
        assert checked(book, {"x": path}) is None
        assert book.check("t", {"x": path}, {})


def test_a_tighter_root_that_is_a_link_does_not_lead_out_of_the_wider_one(rulebook, linked):
    inner = {"tools": [{"t": {"x": {"path_under": str(linked / "reports/out")}}}]}
    book = rulebook({"args": {"x": {"path_under": str(linked / "reports")}}}, ["t"], inner)
    assert checked(book, {"x": "a"}) is None


def test_values_at():
    args = {"a": [{"b": [1, [2]]}, {"b": None}, {}, 3], "a.b": None}
    assert values_at(args, "a.b") == [1, 2]
    assert values_at(args, "z") == []


def test_long_addresses_take_linear_time():
    assert url_host("https://" + "a." * 1_000_000 + "!") is None
    assert parse_email("a." * 1_000_000) is None


def test_braces_in_a_pattern_are_choices(rulebook):
    book = rulebook({"args": {"x": FILES | {"path_except": ["**/*.{pem, key}", "{a,b{1,2}}/secret"]}}})
    for path in ("x/id.pem", "id.key", "a/secret", "b2/secret/x", "id.{pem, key}"):
        assert checked(book, {"x": path}) is None
    for path in ("id.txt", "b/secret"):
        assert checked(book, {"x": path}) == {"x": f"/srv/reports/{path}"}
