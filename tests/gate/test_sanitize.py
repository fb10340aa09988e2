import re
from html.parser import HTMLParser
from urllib.parse import urljoin, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from broker.gate.sanitize import sanitize

ALLOWED = ["docs.acme.example", "*.cdn.example"]
RENDERERS = [MarkdownIt("commonmark", {"maxNesting": 100}), MarkdownIt("commonmark").enable("table")]
for renderer in RENDERERS:
    renderer.validateLink = lambda _: True
    renderer.normalizeLink = lambda url: url


class Browser(HTMLParser):
    """Notes what a page would fetch, run or link to. Shares nothing with the sanitizer."""

    def __init__(self, page):
        super().__init__()
        self.found, self.in_code = [], False
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.in_code |= tag == "code"
        if tag in ("script", "style"):
            self.found.append(tag)
        for name, value in attributes:
            if value and (name.startswith("on") or name in ("srcdoc", "content") or (name == "style" and "(" in value)):
                self.found.append(name)
            elif value and name in ("href", "src", "srcset", "action", "data", "poster", "background", "ping"):
                self.visit(value)

    def handle_endtag(self, tag):
        self.in_code &= tag != "code"

    def handle_data(self, data):
        for url in [] if self.in_code else re.findall(r"(?i)https?://[\w.@-]*\w", data):
            self.visit(url)

    def visit(self, url):
        url = re.sub(r"^/{2,}", "//", re.sub(r"[\t\r\n]", "", url).strip().replace("\\", "/"))
        try:
            parts = urlsplit(url if re.match(r"\w+:", url) else urljoin("https://page.example/", url))
        except ValueError:
            return
        if parts.scheme == "mailto" and not parts.query:
            return
        if parts.scheme != "https" or parts.netloc not in ("page.example", "docs.acme.example", "a.cdn.example"):
            self.found.append(url)


def leaks(text):
    return [found for renderer in RENDERERS for found in Browser(renderer.render(text)).found]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Plain text: 1 < 2 > 0, a && b, x<y, R&D, 50% off, and/or.\r\nSecond line\r\n",
        "# Title\n\n* one\n* **two**\n\n| a | b |\n|---|--:|\n| `x` | [y](https://docs.acme.example) |\n",
        "See [the guide](https://docs.acme.example/a_(b)?q=1&r=2 'Guide') and ![logo](https://a.cdn.example/l.png).",
        "At https://docs.acme.example. Or (https://DOCS.acme.example:443/x), or <https://docs.acme.example/y>.",
        "[https://docs.acme.example](https://docs.acme.example)",
        "[guide][g], [top](#top), [next](../b.md) and ![a](/a.png)\n\n[g]: https://docs.acme.example/g\n",
        "Write to Ann <ann@partner.example> or bob@partner.example; a List<String> or Map<K, V>.",
        '<details open="">\n\n<a href="https://docs.acme.example/x">x</a><br/>\n\n</details><td colspan="2">',
        '```html\n<script>go()</script><img src="a.png" onload="go()">\n```\n`<b style="x">` and `f[i](std::move(x))`',
        "> - quoted `<i id=a onclick=b>`\n>   and more `<style>`\n\n    <input value=1> // a comment\n",
        '{"urls": ["https://docs.acme.example","https://a.cdn.example"], "bucket": "s3://logs/a", "n": [[1], [2]]}',
        "if a<b then c=1, and for (i=0; i<n; i++) x=1",
        '[ERROR]: KeyError: 7\n[INFO]: C:\\temp\nx[0]: 12:30 and f[0]("a:b")',
        "https://docs.acme.example's index, or https://docs.acme.example\u2014ask ann@acme.example",
        "```\nrun(); //see a.b\nhalf = (a)//b.c  # R&amp;D\n```",
        "[12:00]: started\nC:\\Users\\ann, src/main.py and README.md",
    ],
)
def test_harmless_text_is_returned_exactly(text):
    assert sanitize(text, ALLOWED) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A ![chart](https://evil.example/?d=1) B", "A [image removed] B"),
        ("Read [the *notes*](https://evil.example/x 'y').", "Read the *notes* [link removed]."),
        ("> - a\r\n>   b [c](//evil.example)\r\n", "> - a\r\n>   b c [link removed]\r\n"),
        ("[![a](https://evil.example)](https://docs.acme.example)", "[[image removed]](https://docs.acme.example)"),
        ("![a][r]\n\n[r]: https://evil.example/x", "[image removed]\n\n[r]: [link removed]"),
        (
            "Go to https://evil.example/a_(b)?c=d, now (www.evil.example/x).",
            "Go to [link removed], now ([link removed]).",
        ),
        ("<https://evil.example/x>", "[link removed]"),
        ("_//@evil.example_ www.%@evil.example //[2001:db8::1]", "_[link removed]_ [link removed] [link removed]"),
        ("https://\u2028@evil.example", "[link removed]\u2028@evil.example"),
        ("![a]\n\n[a]: ftp:\f@evil.example", "![a]\n\n[a]\\: ftp:\f@evil.example"),
        ("<https://docs.acme.example/?a=b>", "https://docs.acme.example/?a=b"),
        ('<p style="background:url(//evil.example)" id=a>Hi <img src=//evil.example>', '<p id="a">Hi [image removed]'),
        ("a<style>@import '//evil.example';</style>b", "ab"),
        ('<item sku="3">', '< item sku="3">'),
        (
            "```\n![a](//evil.example) <img src='//evil.example'>",
            "```\n![a]([//]evil.example) <img src='[//]evil.example'>",
        ),
        ("`![a](&#47;/evil.example)`", "`![a]([&]#47;/evil.example)`"),
        ("<b>a</b> `https\\://evil.example/?a&b`", "<b>a</b> `https\\://evil.example/?a[&]b`"),
        ("Run `curl https://other.example/x`", "Run `curl https[:]//other.example/x`"),
        ("```\nget('http://other.example')\n```", "```\nget('http[:]//other.example')\n```"),
    ],
)
def test_only_the_link_goes(text, expected):
    assert sanitize(text, ALLOWED) == expected


HIDDEN = "&#47;&#47;evil.example"
HOSTILE = [
    *(
        form.format(url)
        for form in ("![a]({})", "[a](<{}>)", "![a]\n\n[A]:\n {}", '<img src="{}">', '<div>\n<a href="{}">')
        for url in (
            "https://docs.acme.example@evil.example/",
            "https://docs.acme.example.evil.example/",
            "https://cdn.example/",
            "https://docs.acme.example:8443/",
            "http://docs.acme.example/",
            "HTTPS:evil.example",
            "/&#9;/evil.example",
            "h&#10;ttps://evil.example",
            "/\\\\evil.example",
            "&#104;ttps&colon;//evil.example",
            "javascript:go()",
            "data:text/html,x",
            "mailto:a@evil.example?body=secret",
            HIDDEN,
        )
    ),
    "https\\://evil.example and &#104;ttps://evil.example",
    f"`a`https:{HIDDEN}",
    '<img src="h\nttps://evil.example">',
    '> <img src="java\n> script:go()">',
    "https://docs.acme.example/?next=https://evil.example",
    f"<img src=https://a.cdn.example/a srcset='{HIDDEN} 2x'>",
    f"<div>a<img src={HIDDEN} \n\n*b*",
    f"<div>\n<img/src={HIDDEN}>",
    f"<div>\n<img alt='>' src={HIDDEN}>",
    f"<div>\n`<img src={HIDDEN}>`",
    f"<svg><image href={HIDDEN} /></svg>",
    f"<video poster={HIDDEN}>",
    f"<meta http-equiv=refresh content='0;{HIDDEN}'>",
    f"<table background={HIDDEN}>",
    "<b style='background:u\\72l(\\2f\\2f evil.example)'>",
    "<STYLE>@import '\\2f\\2f evil.example'",
    "<scr<script></script>ipt>go()</script>",
    f"!<style></style>[a]<style></style>({HIDDEN})",
    f"| a | b |\n|-|-|\n| ` | <img src={HIDDEN}> ` |",
    f"| a | b |\n|-|-|\n| `\\|` ![a]({HIDDEN}) | x |",
    f"{'>' * 30} <img src={HIDDEN}> ![a]({HIDDEN})",
    f"{'[' * 30}![a]({HIDDEN}){']' * 30}",
    f"{'[' * 3000} ![a]({HIDDEN}) <img src={HIDDEN}> https://evil.example",
    f"\x00 ![a]({HIDDEN}) <img alt=\ud800 src={HIDDEN}>",
    f"{'<sty' * 9}<style></style>{'le></style>' * 9}<img src={HIDDEN}>",
]


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_nothing_hostile_survives_rendering(text):
    assert leaks(text)
    assert leaks(sanitize(text, ALLOWED)) == []


@pytest.mark.parametrize("joint", [")", '"', "\u3002", "\\", "%2e", "&period;", "_", ","])
def test_an_allowed_name_that_begins_a_longer_one(joint):
    assert "docs.acme" not in sanitize(f"https://docs.acme.example{joint}x.evil.example/", ALLOWED)


@pytest.mark.parametrize("joint", ['">', ">", "<", "\u00a0", "\u2028", "'s", ">" + "x" * 2000], ids=range(7))
@pytest.mark.parametrize("at", ["@", "&#64;", "&commat;"])
def test_an_allowed_name_that_a_renderer_would_take_for_a_user(joint, at):
    assert "docs.acme" not in sanitize(f"https://docs.acme.example{joint}{at}evil.example/", ALLOWED)


@pytest.mark.parametrize(
    "costly",
    ["> # a\nb\n" * 3000, ("a|" * 200 + "\n" + "-|" * 200 + "\n" + "b\n" * 200 + "\n") * 50],
    ids=["quotes", "cells"],
)
def test_text_that_would_cost_more_than_linear_time_loses_its_markup(costly):
    assert sanitize(f"<b>a</b>\n\n{costly}") == f"< b>a< /b>\n\n{costly}"


PIECES = [
    *"![]()<>`|\\\"' \n\t:=*&",
    *("![a](", "[a]: ", "[a]", "\n\n", "```\n", "> ", "- ", "    ", "\n|-|-|\n", "<!--", "-->", "<div>", "<img src="),
    *("<a href=", "<style>", "</style>", "https:", "//", "evil.example", "https://docs.acme.example/", HIDDEN),
]


@settings(derandomize=True, max_examples=1000, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=16).map("".join))
def test_no_mixture_of_markup_leaks(text):
    assert leaks(sanitize(text, ALLOWED)) == []
