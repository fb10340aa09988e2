"""Text to and from people: showing exactly what it holds, and taking what they paste."""

import re
from datetime import UTC, datetime

# Unicode calls these letters, marks or symbols, yet they draw nothing.
_BLANK = frozenset(
    map(chr, (0x34F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0, 0xFFFC, 0x16FE4, 0x1D159))
) | frozenset(map(chr, (*range(0x180B, 0x1810), *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0))))


def visible(text: str) -> str:
    """Spell out control, invisible and direction-changing characters, line breaks included, as <U+XXXX>."""
    if text.isprintable() and (text.isascii() or _BLANK.isdisjoint(text)):
        return text
    return "".join(char if char.isprintable() and char not in _BLANK else f"<U+{ord(char):04X}>" for char in text)


def moment(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S}Z" if milliseconds else "-"


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def bare_token(text: str) -> str:
    """Without what reading it from a file adds: a line end, or a byte-order mark."""
    return text.removeprefix("\ufeff").strip()
