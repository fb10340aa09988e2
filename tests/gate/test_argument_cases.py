"""Model-labelled values, through the whole gate: `call` and `precheck` must agree with the label."""

import math

import pytest

from broker import Denied
from tests.support.fleet import Embedded, echo, policy_with

API = "https://api.example.com"
CASES = {
    "email": (
        {"email_domains": ["ourcompany.com"]},
        ["o'brien@ourcompany.com", "first.last@ourcompany.com", '"Lee, Ann" <ann@ourcompany.com>', "7@ourcompany.com"],
        [
            *("eve@outside.example ann@ourcompany.com", "ann@ourcompany.com\n", "ann@mail.ourcompany.com"),
            *("eve%outside.example@ourcompany.com", "eve@outside.example (ann@ourcompany.com)", "@ourcompany.com"),
            *("ann@ourcompany.com\u2028Bcc: eve@outside.example", "ann@ourcompany.co\u217f", "ann@ourcompanyxcom"),
            *(["ann@ourcompany.com", "eve@outside.example"], {"to": "ann@ourcompany.com"}, "", True),
        ],
    ),
    "url": (
        {"url_hosts": ["api.example.com"]},
        [API, f"{API}?q=1", f"{API}/users/@ann#top", f"{API}/go?to=https://outside.example/", f"{API}/caf\u00e9%20x"],
        [
            *("https://outside.example\\@api.example.com/", f"{API}\\.outside.example/", f"{API}:8443/", f" {API}/"),
            *(f"{API}%2eoutside.example/", f"{API}:443@outside.example/", "https://api\u3002example.com/"),
            *("//api.example.com/", "api.example.com", "https:/api.example.com/", "file://api.example.com/etc/passwd"),
            *("javascript://api.example.com/%0aalert(1)", "http\u017f://api.example.com/", "https://192.0.2.1/", 443),
        ],
    ),
    "path": (
        {"path_under": "/srv/reports"},
        ["/srv/reports", "/srv/reports/..notes", "./q3..final.csv", "/srv//reports/100% r\u00e9sum\u00e9.pdf"],
        [
            *("/etc/passwd", "/srv/reports/..", "a/../../private/a", "/srv/Reports/a", "/srv/reports/%2e%2e/private"),
            *("file:///srv/reports/a", "C:\\reports\\a", "/srv/reports/a\nb", "//srv/private", " ", 7),
        ],
    ),
    "number": (
        {"min": 0, "max": 50},
        [0, 0.0, 5e1, 1e-9],
        [-math.inf, math.nan, -0.01, 50.000001, False, "", "5e1", {"amount": 1}, [], [20, 51], 2**64],
    ),
}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    tools = {name: {"tier": "read", "returns": [], "args": {"x": limit}} for name, (limit, *_) in CASES.items()}
    listed = {"tools": list(tools)}
    policy = policy_with(tools=tools, roles={"support_agent": listed}, agents={"orchestrator": listed})
    with Embedded(tmp_path_factory.mktemp("cases"), policy) as hub:
        yield hub


@pytest.mark.parametrize("tool", CASES)
def test_the_cases(hub, tool):
    gate, (_, allowed, denied) = hub.start(), CASES[tool]
    for value in allowed:
        assert not gate.precheck(tool, {"x": value}).refused, value
        assert gate.call(tool, {"x": value}, echo)
    for value in denied:
        with pytest.raises(Denied) as caught:
            gate.call(tool, {"x": value}, echo)
        assert caught.value.reason == gate.precheck(tool, {"x": value}).reason, value
