"""Changes to a text, by position, so that everything else stays exactly as it was written."""

from collections.abc import Iterable

Span = tuple[int, int]
Edit = tuple[int, int, str]


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Of edits that overlap, the one that starts first wins; the next pass sees what it left."""
    pieces, done = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if start >= done:
            pieces += [text[done:start], replacement]
            done = end
    return "".join(pieces) + text[done:]


def outside(spans: list[Span], length: int) -> list[Span]:
    """The gaps around sorted spans."""
    return list(zip([0, *(end for _, end in spans)], [*(start for start, _ in spans), length], strict=True))
