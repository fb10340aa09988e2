"""Finds personal data in text that a query returned, such as a card number typed into a note. Best effort."""

import re
from collections.abc import Callable

# Every repeat is bounded, so a scan takes linear time.
_PATTERNS = {
    "email": r"(?<![\w.+-])[\w.+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}\b",
    "iban": r"\b[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b",
    "card": r"(?<![\w.-])(?:[2-6][0-9]{3}(?:[ -]?[0-9]{4}){3}|3[47][0-9]{2}[ -]?[0-9]{6}[ -]?[0-9]{5})(?![\w-])",
    "ssn": r"(?<![\w-])(?!000|666|9)[0-9]{3}-(?!00)[0-9]{2}-(?!0000)[0-9]{4}(?![\w-])",
    "phone": r"(?<![\w+])\+[1-9](?:[ .()-]{0,2}[0-9]){7,14}\b"
    r"|(?<![\w-])(?:\([0-9]{3}\) ?|[0-9]{3}-)[0-9]{3}-[0-9]{4}\b",
}
KINDS = frozenset(_PATTERNS)
_ANY = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
_WORTH_SCANNING = re.compile("@|[0-9]{2}")


def _passes_luhn(text: str) -> bool:
    digits = [int(char) for char in reversed(text) if char.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _passes_mod_97(text: str) -> bool:
    compact = text.replace(" ", "")
    return int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1


_CHECKSUMS: dict[str, Callable[[str], bool]] = {"card": _passes_luhn, "iban": _passes_mod_97}


def scan(text: str, redact: frozenset[str], found: set[str]) -> str:
    """Add the kinds in `text` to `found`, and replace those in `redact` by their names."""

    def replace(match: re.Match[str]) -> str:
        kind = match.lastgroup or ""
        if kind in _CHECKSUMS and not _CHECKSUMS[kind](match[0]):
            return match[0]
        found.add(kind)
        return f"[{kind}]" if kind in redact else match[0]

    return _ANY.sub(replace, text) if _WORTH_SCANNING.search(text) else text
