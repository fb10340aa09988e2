"""A redacted field stays hidden in tables, markup and `name: value` text."""

import configparser
import csv
import io
import json
import random
from dataclasses import asdict
from functools import partial
from pprint import pformat
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
import yaml

from broker.core import redaction
from broker.core.effort import TooCostly
from broker.core.redaction import MAX_ECHOES, masked
from broker.sql import Rows


def shown(value, name="ssn"):
    return masked(value, [name], in_prose=True)


# Each @ is a value to hide, and each « » a stretch that goes with it. The values are too short to be found as echoes.
FORMS = [
    "name,ssn,city\nAnn,@,Oslo\nBob,@,Rome\n",
    '\ufeff"SSN";"name"\r\n«"@"»;"Ann; ""A""\r\nLee"\r\n@;Bob',
    "name\tp.ssn\rAnn\t@\rBob\t@",
    "name, ssn\r\r\nAnn, @\r\r\n\r\r\nBob, @",
    "Here, as asked:\n```csv\nname,ssn,city\nAnn,@,Oslo\n```\nThat is all, then.",
    "Rows: ssn,name\n@,Ann",
    "name,ssn,city\n«Lee, Ann,@,Oslo»\nBob,@,Rome\n«Cy,@»",
    'name,ssn\n"Lee,\nAnn",@',
    "name,ssn,city\nssn,@,Oslo\n«Bob»,@,Rome",
    "| Name | **SSN** |\n|---|:-:|\n| Ann | @ |\n«| A \\| B | @ |»\n\nTwo people.",
    "| note | ssn |\n|-|-|\n«| one»\n\n«two | @ |»\n| a | @ |",
    " name |  ssn  \n------+------\n Ann  | @\n«(1 row)»\n",
    "┏━━━┳━━━┓\n┃ ssn ┃ name ┃\n│ @ │ Ann │\n└───┴───┘",
    "| Field | Value |\n|---|---|\n| name | Ann |\n| ssn | «x@» |",
    "ssn | @",
    "name: Ann\nssn: @\ncity: Oslo",
    "- SSN: «@, or\n    @»\n  name: Ann\n- ssn:\n  «- @\n  - a: @»\n  name: Bob",
    "ssn: «|\r\n  @\r\n\r\n  @»\r\nname: Ann",
    "'ssn': «>\n  @»\nname: Ann",
    "ssn: '«it''s\n  @»'\nname: Ann",
    "**SSN:** @\n**ssn**: @\nCustomer SSN:\n@\nName: Ann",
    'name = "Ann"\nssn = "«@»"\nssn = «[\n"@",\n]»\nb = 1',
    "Person(name='Ann', ssn='@', age=3) --ssn=@",
    "<p><name>Ann</name><x:SSN kind=\"«a»\">@</x:SSN><q ssn='@' b='c'/></p>",
    "<ssn>«<ssn>@</ssn><![CDATA[</ssn>]]><!-- </ssn> -->@»</ssn><name>Ann</name><ssn>«@ and the rest»",
    '<field name="ssn">@</field><input value="@" id="ssn"/><a>b</a>',
    "<tr><th>name</th><th>ssn</th>«</tr><tr><td>Ann</td><td>@</td></tr>»",
    "  name   ssn\n«0  Ann  @»",
    "NAME SSN  «CITY\nAnn  @  Oslo»",
    "ssn\n«@\n\n@»\n",
    "{'body': 'name,ssn«\\nAnn,@'}»\n{'body': 'a: 1\\nssn: «@'}»",
    'name\tssn\n«"Ann\t@\nBob"»\t@',
    "[('name', 'ssn'), («'Ann', '@')»]",
    "{'columns': ['ssn', 'name'], 'count': 1, 'rows': [«('@', 'Ann')]»} is all",
    "Columns: ['name', 'ssn']\nRows: [«('Ann', '@')]»",
    "Result(text='name,ssn\nAnn,@",
    "ssn,«@==»",
    "{ssn: «@);@», name: Ann}",
    "ssn: '«@\\'' @»'\nname: Ann",
    "'a,ssn,b,Price ($)«\\n0,@,1,2'»",
    'Found:\nssn\n«"@\n\n@"»\n\nThat is all.',
    "INFO user=ann ssn=«@ @» status=401\nINFO ssn=«a)(@»\nINFO done",
    'GET /a?ssn=@&page=2 HTTP/1.1" 200\nGET /a?b=1&ssn=@ HTTP/1.1" 200',
    "Server=db;SSN=«@ @»;Port=5",
    "def check(self, ssn: «str») -> None:\n    return 1",
    "f({a:1,ssn:«[@,{b:@}]»,c:2});g()",
    "the ssn:\n  «- @\n  - @»\nname: Ann",
    "<p><b>SSN:</b> @</p><p>Ann</p>",
    "<table><tr><th><b>ssn</b></th>«</tr><tr><td>@</td></tr><tr><td>@</td></tr>»</table><p>Two.</p>",
    '<form><input name="ssn" value="@"><p>Send it.</p></form>',
    "Found: <ssn>@",
    "## SSN\n\n@\n\nThat is all.",
    "People:\nNAME  SSN\n«Ann  @»\n\nMore:\nNAME  SSN\n«Bob  @»\n\nThat is all.",
    'ssn = «"""@"@\n@"""»\nname = "Ann"',
    "{a: (, ssn: «@) @;b=@», name: Ann}",
    "Server=db;SSN=«@,b=@»;Port=5",
    "ssn: «</b>@\n  @»\nname: Ann",
    "name,ssn\nAnn,«@.ssn»",
    "| a | ssn | b |\n|-|-|-|\n«| x | @|@|@»\n«@ | y |»",
    "| ssn | a |\n|-|-|\n«| @|@ |»\n«b |»",
    "| a | ssn |\n|-|-|\n| \n\n« | @ |»",
    "def f():\n    if ssn := «find():»\n        return 1",
    "def f():\n    fail('no ssn: «ask again')»\n    return 1",
]


@pytest.mark.parametrize("form", FORMS, ids=ascii)
def test_the_field_is_masked_and_the_rest_is_kept(form):
    text = form.replace("«", "").replace("»", "").replace("@", "7-1")
    kept = [part.rpartition("»")[2] for part in form.split("«")]
    assert shown(text) == "@".join(kept).replace("@", "[redacted]")
    assert "7-1" not in shown(json.dumps({"body": text}))
    assert masked(text, ["ssn"]) == text  # as an argument


@pytest.mark.parametrize(
    "text",
    [
        "The ssn is private, so ask.\nAnn, Bob",
        "Columns: name, ssn, city",
        "name,has_ssn,ssn_kind\nAnn,yes,new",
        "old-ssn: 1\nssn:\nname: Ann\nssn://a ssn::text ssn == 1",
        "<ssns>1</ssns><ssn/><ssn></ssn>",
        "ssn",
        "Give us your name, ssn, and the date on which you moved,\nso that we can find you.\nThanks, Ann, Bob",
        "Send `Authorization: Bearer <ssn>` with it.\n\nThen wait.",
        "if not ssn:\n    raise Missing\nreturn 1",
        "def check(name, ssn, city):\n    return find(name, 1, city)\n",
        "check(\n    name,\n    ssn,\n    city,\n)\nreturn 1",
        "class A:\n    def find(self, name) -> SSN:\n        return 1\n",
        "find(\n    ssn\n)\nreturn 1",
        "\treturn this.ssn;\n\tlet a = 1;\n",
        "check(ssn  # the number\n)",
        "a = row['ssn']\nb = [(1, 2)]\nc = 3",
        'print("Enter your ssn\\n"); return 1',
        "from people import Name, SSN\n\na, b = 1, 2",
        "ask(prompt='Your ssn: ', times=2)\nreturn 'a'",
    ],
)
def test_text_that_only_mentions_the_name_is_left(text):
    assert shown(text) == text


@pytest.mark.parametrize(
    "table",
    [
        lambda value: {"columns": ["name", "SSN"], "rows": [["Ann", value], ["Bob"]]},
        lambda value: {"data": [[value, "Ann"]], "fields": [{"name": "p.ssn"}, {"name": "name"}]},
        lambda value: {"meta": ["name", "ssn"], "data": [["Ann", value]]},
        lambda value: asdict(Rows(["name", "ssn"], [["Ann", value]], 1, False, personal_data=["ssn"])),
        lambda value: {"values": [["name", "ssn"], ["Ann", value]]},
    ],
)
def test_rows_as_lists(table):
    assert shown(table(7)) == table("[redacted]")
    assert json.loads(shown(json.dumps(table(7)))) == table("[redacted]")
    assert masked(table(7), ["ssn"]) == table(7)


@pytest.mark.parametrize(
    "text", ["note: 'ssn:'\nssn: |\n  7-1", """{'note': '"ssn":', 'ssn': '7-1'}""", "'ssn': 'a\\''7-1'"]
)
def test_a_decoy_or_another_way_of_escaping_uncovers_nothing(text):
    assert "7-1" not in shown(text)


def test_a_dotted_name_and_an_echo():
    assert shown("card.number,seat\n12345678,for 12345678", "card.number").endswith("\n[redacted],for [redacted]")
    assert shown("number,seat\n1,2", "card.number") == "number,seat\n1,2"


def test_a_word_after_the_name_is_not_masked_elsewhere():
    assert shown("ssn: string\nname: string") == "ssn: [redacted]\nname: string"


def test_values_in_text_do_not_use_up_the_search_for_a_fields_echo():
    log = "".join(f"ssn={number:06}\n" for number in range(MAX_ECHOES))
    assert shown({"log": log, "ssn": "123-45-6789", "note": "for 123-45-6789"})["note"] == "for [redacted]"


def as_csv(people, **options):
    writer = csv.DictWriter(text := io.StringIO(), list(people[0]), **options)
    writer.writeheader()
    writer.writerows(people)
    return text.getvalue()


def as_xml(people, attributes):
    root = ElementTree.Element("people")
    for person in people:
        element = ElementTree.SubElement(root, "person", person if attributes else {})
        for name, value in () if attributes else person.items():
            ElementTree.SubElement(element, name).text = value
    return ElementTree.tostring(root, "unicode")


def as_markdown(people):
    rows = [list(people[0]), ["---"] * 3, *(person.values() for person in people)]
    cells = [[" ".join(cell.replace("|", "\\|").splitlines()) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def as_ini(people):
    parser = configparser.RawConfigParser()
    parser.read_dict(dict(enumerate(people)))
    parser.write(text := io.StringIO())
    return text.getvalue()


def as_yaml(people, **options):
    return yaml.safe_dump(people, sort_keys=False, width=20, allow_unicode=True, **options)


WRITERS = {
    **{f"csv {mark!r}": partial(as_csv, delimiter=mark) for mark in ",;\t|"},
    "csv, quoted": partial(as_csv, quoting=csv.QUOTE_ALL),
    "csv, escaped quotes": partial(as_csv, doublequote=False, escapechar="\\"),
    "csv, escaped": partial(as_csv, quoting=csv.QUOTE_NONE, escapechar="\\"),
    **{f"yaml {style}": partial(as_yaml, default_style=style) for style in (None, *"|'\"")},
    "yaml, flow": partial(as_yaml, default_flow_style=True),
    "xml": partial(as_xml, attributes=False),
    "xml, attributes": partial(as_xml, attributes=True),
    "markdown": as_markdown,
    "ini": as_ini,
    "query": lambda people: "\n".join(map(urlencode, people)),
    "repr": repr,
    "pprint": partial(pformat, width=20),
    "json in json": lambda people: "Found: " + json.dumps({"body": json.dumps(people)}),
    "json in repr": lambda people: repr({"body": json.dumps(people)}),
    "repr in repr": lambda people: repr([repr(people)]),
}
NOISE = [*",;|\t\n\r\"'\\<>&:=-#[]{}(). aé\u2028😀", "\r\n", "ssn", "\n\n", ": ", ", ", "a=", "```", "</ssn>"]


@pytest.mark.parametrize("writer", WRITERS)
def test_whatever_a_library_writes_the_value_is_hidden(writer):
    chance = random.Random(writer)

    def noise():
        return "".join(chance.choices(NOISE, k=chance.randrange(5)))

    for _ in range(100):
        names = chance.sample(["a", "ssn", "b"], 3)
        people = [{name: noise() + (f"Z{noise()}Z" if name == "ssn" else "") for name in names} for _ in range(2)]
        assert "Z" not in shown(text := WRITERS[writer](people)), text


@pytest.mark.parametrize(
    "value",
    [
        "ssn,a\n" + "\n" * 5000,
        "ssn:\n" * 2000,
        "'ssn':" + "[" * 10_000,
        "a ssn=x" + "(" * 10_000,
        "ssn:" + "\n a" * 5000,
        "<ssn>" + "<a>" * 10_000,
        ["ssn"] * 2000,
        ['{"ssn}'] * 2000,
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_each_kind_of_work_counts_towards_the_limit_on_results_only(value, monkeypatch):
    monkeypatch.setattr(redaction, "MAX_STEPS", 100_000)
    with pytest.raises(TooCostly):
        shown(value)
    assert masked(value, ["ssn"]) == value
