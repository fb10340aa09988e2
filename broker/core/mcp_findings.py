"""What a reviewer should be told about definitions, because reading them would not show it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from broker.core.documents import pointer
from broker.core.policy import Policy
from broker.text import visible

_LAYOUT = str.maketrans("", "", "\n\r\t")
_ALIKE = str.maketrans("01i|5", "ollls", "_-./ ")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_LONG_GAP = re.compile(r"\s{200}")
MAX_REPORTED = 10

Findings = dict[tuple[str, str], list[str]]


def hidden_text(value: Any, path: str = "") -> Iterator[str]:
    """Places where a model would read something that a person would not see."""
    if isinstance(value, str):
        text = value.translate(_LAYOUT)
        if visible(text) != text:
            characters = [visible(char) for char in dict.fromkeys(text) if visible(char) != char]
            yield f"{path} holds invisible characters: {' '.join(characters[:MAX_REPORTED])}"
        if _LONG_GAP.search(value):
            yield f"{path} holds a long blank gap, which can push text out of sight"
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            place = pointer(path, name)
            yield from hidden_text(name, place)
            yield from hidden_text(item, place)


def _shape(name: str) -> str:
    """A name as a hurried reader takes it."""
    letters = (char for char in unicodedata.normalize("NFKD", name) if unicodedata.category(char) != "Mn")
    drawn = "".join(char for char in letters if visible(char) == char)
    return drawn.casefold().translate(_ALIKE).replace("rn", "m").replace("vv", "w")


def name_findings(names: Iterable[tuple[str, str]]) -> Findings:
    """For each (owner, name) that clashes with another or could be taken for it, what to say."""
    by_shape: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for owner, name in names:
        by_shape[_shape(name[:256])].append((owner, name))
    findings = defaultdict(list)
    for shape, group in by_shape.items():
        alike = group
        if not shape.isascii():  # a letter of another script may stand for any of ours
            could_be = re.compile("".join(re.escape(char) if char.isascii() else "." for char in shape)).fullmatch
            alike = [entry for other, entries in by_shape.items() if could_be(other) for entry in entries]
        for entry in group:
            if not _PLAIN_NAME.fullmatch(entry[1]):
                findings[entry].append(f"its name is not plain ASCII letters, digits and _.-: {entry[1][:128]!a}")
            for owner, name in [other for other in alike[: MAX_REPORTED + 1] if other != entry]:
                verb = "is also that of" if name == entry[1] else "looks like that of"
                findings[entry].append(f"its name {verb} {name[:128]!a} in {owner}")
    return dict(findings)


def policy_name_findings(policy: Policy, offered: dict[str, list[str]]) -> Findings:
    """Among the tools that servers offer, and those of the policy that stand for something else."""
    names = [(server, name) for server, listed in offered.items() for name in dict.fromkeys(listed)]
    for tool in policy.tools:
        served = policy.served.get(tool)
        if not (served and served.server in offered):
            names.append(("the policy", tool))
    return name_findings(names)
