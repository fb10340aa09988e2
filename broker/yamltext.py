"""YAML to plain JSON values, remembering the line of each.

The tree is built from the parser's events, so limits apply before anything is built or expanded. Scalars follow
YAML 1.2: `no`, `on`, dates, `1:30` and `010` stay text, and so does every key.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

MAX_DEPTH = 48
MAX_EXPANDED_SIZE = 16 * 1024 * 1024  # characters, with every alias written out
_SIZE_OF_A_VALUE = 16

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,29}|(?=\.[0-9]))(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_SLIPS = {
    rb"^ *\t": "indent with spaces, not tabs",
    rb"^```": "remove the ``` lines around the YAML",
    rb"\xc2\xa0": "replace the no-break space (U+00A0) with a plain space",
}


class YamlError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Node(msgspec.Struct, frozen=True, gc=False):
    line: int
    content: str | list[Node] | dict[str, Node]  # a scalar is kept as it was written
    plain: bool = False  # a scalar without quotes
    size: int = _SIZE_OF_A_VALUE
    height: int = 0

    def value(self) -> Any:
        if isinstance(self.content, dict):
            return {key: node.value() for key, node in self.content.items()}
        if isinstance(self.content, list):
            return [node.value() for node in self.content]
        return scalar(self.content) if self.plain else self.content


def parse(text: bytes) -> Node:
    """The one document in `text`. Raises YamlError."""
    try:
        return _Builder(yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"not valid YAML: {error.problem}"
        if error.context_mark and error.context_mark.line + 1 != line:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
        raise YamlError(line, cause + _likely_slip(text.splitlines()[:line])) from None
    except yaml.reader.ReaderError as error:
        line = text.count(b"\n", 0, error.position) + 1
        raise YamlError(line, f"not valid text: {error.reason}; save the file as UTF-8") from None


def _likely_slip(lines: list[bytes]) -> str:
    """The parser may stumble a few lines after the cause, not counting comments."""
    content = [(number, line) for number, line in enumerate(lines, 1) if line.strip()[:1] not in (b"", b"#")]
    for number, line in reversed(content[-3:]):
        for sign, advice in _SLIPS.items():
            if re.search(sign, line):
                return f"; {advice}" if number == len(lines) else f"; on line {number}, {advice}"
    return ""


def scalar(text: str) -> Any:
    """What text without quotes stands for."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    number = _NUMBER.fullmatch(text)
    if not number or not math.isfinite(float(text)):
        return text
    return float(text) if number.lastindex else int(text)


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._size = 0

    def document(self) -> Node:
        documents: list[Node] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)).content != "":
                if documents:
                    raise YamlError(node.line, "a second YAML document starts here; a file holds one")
                documents.append(node)
        if not documents:
            raise YamlError(1, "the file is empty")
        return documents[0]

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        before = self._size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise YamlError(line, f"*{event.anchor} refers to no earlier anchor; quote text that starts with *")
            node = self._anchors[event.anchor]
            self._count(line, node.size, depth + node.height)
            return node
        if event.tag is not None and not (event.tag.endswith("2002:str") and isinstance(event, yaml.ScalarEvent)):
            raise YamlError(line, f"the tag {event.tag} is not supported; quote text that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            self._count(line, _SIZE_OF_A_VALUE + len(event.value), depth)
            node = Node(line, event.value, not event.style and event.tag is None, self._size - before)
        else:
            self._count(line, _SIZE_OF_A_VALUE, depth)
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            content = _mapping(children) if isinstance(event, yaml.MappingStartEvent) else children
            height = 1 + max((child.height for child in children), default=0)
            node = Node(line, content, False, self._size - before, height)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _count(self, line: int, size: int, depth: int) -> None:
        self._size += size
        if self._size > MAX_EXPANDED_SIZE:
            raise YamlError(
                line, f"too large: over {MAX_EXPANDED_SIZE} characters once values and aliases are expanded"
            )
        if depth > MAX_DEPTH:
            raise YamlError(line, f"nested more than {MAX_DEPTH} deep")


def _mapping(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.content, str):
            raise YamlError(key.line, "a key must be a name, not a list or a mapping")
        if key.content in entries:
            raise YamlError(key.line, f"repeated key {key.content!r}, first on line {entries[key.content].line}")
        entries[key.content] = msgspec.structs.replace(value, line=key.line)
    if merge := entries.pop("<<", None):
        for source in merge.content if isinstance(merge.content, list) else [merge]:
            if not isinstance(source.content, dict):
                raise YamlError(merge.line, "<< merges mappings only")
            entries = source.content | entries
    return entries
