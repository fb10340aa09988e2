"""Templates and their filters. Whatever a template prints is escaped, and has its unseen characters spelled out."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from broker.audit.drawing import gist
from broker.audit.report import counted
from broker.console.links import ROOT
from broker.core.amounts import MICROS
from broker.core.approvals import HANDOFF_PREFIX
from broker.protocol.handoff import files_in
from broker.text import moment, visible
from broker.v1.admin_pb2 import Approval

_WORTH_A_LOOK = re.compile(r"\s{40,}|\n{5,}|[^ -~\n]")
_NOT_ASCII = re.compile(r"[^ -~\n]")
_WORD = re.compile(r"[\w.@-]+")
_ALIKE = frozenset(("LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE", "FULLWIDTH", "MATHEMATICAL"))
MAX_HIGHLIGHTS = 2000
_TONES = {
    "good": "completed done approved approve used closed verified",
    "wait": "pending changed stale half-open unknown timed_out untrusted sensitive unverified withdrawn expired",
    "live": "open running authorized edit",
    "plain": "cancelled unregistered unclassified unseen replayed false_block right_block",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def reveal(text: str) -> Markup:
    """For text that a person must judge: keeps its lines, and highlights what they would not otherwise see.

    The highlight tells a real invisible character from text that spells one. Long blanks are shown as a count, so that
    they cannot push the rest out of sight.
    """
    parts: list[str] = []
    done = 0
    for match in _WORTH_A_LOOK.finditer(text):
        shown = visible(match[0]) if len(match[0]) == 1 else f"{len(match[0])} blank characters"
        if shown != match[0]:
            if len(parts) >= 2 * MAX_HIGHLIGHTS:
                break
            parts += [text[done : match.start()], Markup("<mark>{}</mark>").format(shown)]
            done = match.end()
    return Markup().join([*parts, "\n".join(map(visible, text[done:].split("\n")))])


def editable_json(value: Any) -> Markup:
    """With JSON's own escapes for unseen characters, so that it means the same when it is sent back."""
    return editable(pretty(value))


def editable(json_text: str) -> Markup:
    def escaped(match: re.Match[str]) -> str:
        return match[0] if match[0] in "\r\t" or visible(match[0]) == match[0] else json.dumps(match[0])[1:-1]

    return Markup.escape(_NOT_ASCII.sub(escaped, json_text))


def oddities(value: Any) -> list[str]:
    """What in a JSON value may not be as it looks."""
    texts = [text for text in _strings(value) if not (text.isascii() and text.isprintable())]
    found = []
    if any(visible(line) != line for text in texts for line in re.split(r"\r?\n|\t", text)):
        found.append("It holds invisible or direction-changing characters. Each is spelled out and highlighted.")
    if any(unicodedata.bidirectional(char) in ("R", "AL", "AN") for text in texts for char in set(text)):
        found.append("It holds right-to-left text, so digits and signs near it may be drawn in another order.")
    words = (word for text in texts for word in _WORD.findall(text) if not word.isascii())
    if mixed := next(filter(_mixes_alphabets, words), None):
        found.append(f"A word mixes alphabets that look alike: {mixed[:80]!a}")
    return found


def shortest_first(args: dict[str, Any]) -> list[tuple[str, Any]]:
    """So that a long body cannot bury a recipient or an amount."""
    return sorted(args.items(), key=lambda item: len(json.dumps(item[1])) // 40)


def files(approval: Approval) -> list[dict[str, Any]]:
    is_handoff = approval.action.startswith(HANDOFF_PREFIX) and approval.args_json
    return files_in(json.loads(approval.args_json)) if is_handoff else []


def pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def compact(value: Any, limit: int = 160) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else text[:limit] + "…"


def duration(milliseconds: float) -> str:
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if milliseconds >= size:
            return f"{milliseconds / size:.{1 if milliseconds < 10 * size else 0}f}".removesuffix(".0") + f" {unit}"
    return f"{max(0, milliseconds):.0f} ms"


def dollars(micros: int) -> str:
    return f"${micros / MICROS:,.{4 if 0 < micros < MICROS // 100 else 2}f}"


def share(part: int, whole: int) -> str:
    """Never rounded to none or to all."""
    percent = 100 * part / whole
    return "under 0.1%" if 0 < percent < 0.1 else "over 99.9%" if 99.9 < percent < 100 else f"{percent:.3g}%"


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(item)


def _mixes_alphabets(word: str) -> bool:
    return len(_ALIKE & {unicodedata.name(char, "").partition(" ")[0] for char in set(word) if char.isalpha()}) > 1


def _printed(value: Any) -> Any:
    return value if isinstance(value, Markup) else visible(str(value))


templates = Environment(
    loader=PackageLoader("broker.console"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_printed,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals["root"] = ROOT
_OF_TEXT = (reveal, editable, editable_json, oddities, shortest_first, files, pretty, compact, gist)
_OF_NUMBERS = (counted, duration, dollars, moment, share)
templates.filters |= {each.__name__: each for each in (*_OF_TEXT, *_OF_NUMBERS)}
templates.filters |= {
    "from_json": json.loads,
    "number": "{:,}".format,
    "segment": lambda text: quote(text, safe=""),
    "tone": lambda state: _TONE_OF.get(state, "bad"),
    "words": lambda code: code.replace("_", " "),
}
