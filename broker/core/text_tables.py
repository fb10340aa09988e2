"""The cells under a heading in a table that is text, or all of its rows if its columns cannot be told apart."""

import re
from collections.abc import Iterator
from itertools import accumulate, chain, pairwise

from broker.core.effort import Effort
from broker.core.text_spans import ALPHANUMERIC, PER_CELL, PER_MARK, PER_ROW, PUNCTUATION, Span, end_of_line, holding

_IMPORT = re.compile(r"\s*+from [\w.]++ import ")
_LINE_END = re.compile(r"\r*+\n|\r++|\Z")
_PARAGRAPH = re.compile(r"\s*+(?:(?:\"[^\"]*+\")++|[^\r\n]++|(?:\r*+\n|\r)(?![\r\n]|```))*+")
# From a name in a list to the rows: the other names, and perhaps other members, as in `], 'count': 2, 'rows': [`.
UP_TO_ROWS = (
    r"""(?:\s*+,\s*+(?:'[^']*+'|"[^"]*+"))*+"""
    r"(?P<rows>,?\s*+[)\]](?:,[^][(){}]{0,200}+(?<!\w)[\[(]|[^][(){}]{0,200}+[\[(](?=\s*+[\[(])))?"
)
_COLUMN_NAME = re.compile(r"""[\s"'*`]*+(?:[^\W\d][\w .()/-]*+)?[\s"'*`]*+""")
_NOT_CODE = re.compile(r"""\s*+(?:"(?:[^"]++|"")*+"\s*+|(?:[^][(){}=]++|\([^()]*+\)|\[[^][]*+\])*+)""")
_MAX_WORDS = 3  # in a column's name, on average, where a sentence could be taken for a header
_RULE = re.compile(r"[\s:=-]*+")
BARS = "|│┃"
DELIMITERS = (",", ";", "\t", BARS)
_CELL = r' *+"(?:[^"]++|"")*+" *+(?![^{marks}\r\n])|[^{marks}\r\n]*+'  # CSV's
_CELL_WITH_ESCAPES = r' *+"(?:[^"\\]++|""|\\.)*+" *+(?![^{marks}\r\n])|(?:[^{marks}\r\n\\]++|\\.?)*+'

type _Row = tuple[int, int, list[str]]


def in_tables(text: str, marks: str, name: re.Pattern[str], heading: re.Pattern[str], effort: Effort) -> Iterator[Span]:
    """With one of `marks` between cells. If a backslash may be an escape, the text is read both ways."""
    yield from _columns(text, marks, _rows(text, marks, _CELL, effort), name, heading, effort)
    if "\\" in text and re.search(rf'\\[{marks}"\r\n]', text):
        yield from _columns(text, marks, _rows(text, marks, _CELL_WITH_ESCAPES, effort), name, heading, effort)


def _columns(
    text: str, marks: str, rows: Iterator[_Row], name: re.Pattern[str], heading: re.Pattern[str], effort: Effort
) -> Iterator[Span]:
    """A row that names a field heads a table. A row below it with another number of cells is taken whole."""
    hidden: dict[int, set[int]] = {}  # the columns, by the table's width
    width = width_above = 0  # of the table that has not ended, and of the last row
    is_broken = False  # a cell may have gone on in the next line, past blank ones too
    is_framed = False  # its rows open and close with a bar
    for (start, end, cells), (_, _, below) in pairwise(chain(rows, [(0, 0, [])])):
        named = set()
        in_frame = is_framed and width > 0
        is_open = in_frame and len(cells) > 1 and bool(cells[-1].strip())
        # A bar in a value can give a part of a row the right number of cells.
        is_torn = is_open or (in_frame and bool((is_broken and cells[0]) or (below[1:] and below[0])))
        may_head = len(cells) > 1 and not (is_open or (in_frame and len(cells) != width))
        if may_head and name.search(text, start, end):
            effort.spend(PER_ROW + 2 * PER_MARK * len(cells) + 2 * (end - start))
            named = {place for place, cell in enumerate(cells) if heading.search(cell)}
            if named and not _is_header(cells, below, marks):
                named = set()
        taken = set(hidden.get(len(cells), ()))
        if (fits := bool(taken)) and marks not in ",;" and text.find("\n", start, end) >= 0:
            # Quotes may be text here, and two would join their rows.
            taken.update(place for place, cell in enumerate(cells) if "\n" in cell and set(cell) & set(marks))
        if named:
            for place in named - {len(cells) - 1}:  # the table may have a row for each field
                if len(cells) == width_above or not _COLUMN_NAME.fullmatch(cells[place + 1]):
                    taken.add(place + 1)
            # Under a heading, a cell that only ends like one is a value.
            taken -= {place for place in named if not fits or heading.match(cells[place])}
            hidden.setdefault(len(cells), set()).update(named)
            is_framed = is_framed if fits else marks == BARS and not (cells[0] or cells[-1].strip())
        fits = fits and not is_torn
        if taken:
            lengths = list(accumulate(map(len, cells), initial=start))
            for place in effort.on_each(taken, PER_MARK):
                if not _RULE.fullmatch(cells[place]):
                    yield holding(text, lengths[place] + place, lengths[place + 1] + place)
        is_fence = len(cells) == 1 and not is_broken and text.startswith("```", start)
        if not fits and (is_fence or not text[start:end].strip()):
            width, width_above = width * is_broken, 0
        elif ALPHANUMERIC.search(text, start, end):
            if width and not fits:
                yield Span(start, end)
            is_broken = not fits and (is_broken or is_open or 1 < len(cells) < width)
            width, width_above = len(cells) if fits or named else width, len(cells)
        elif not fits and 1 < len(cells) < width:
            is_broken = True


def _is_header(cells: list[str], below: list[str], marks: str) -> bool:
    """Or a row of a table with a row for each field. Code and prose have commas, semicolons and tabs too."""
    names = [cell for cell in cells if cell.strip()]
    if marks == BARS and not cells[0].strip():
        return True
    if _IMPORT.match(cells[0]):
        return False
    is_plain, fits = all(map(_NOT_CODE.fullmatch, names)), len(below) == len(cells) or below in ([], [""])
    if len(names) > 1 and (marks not in ",;" or not any(name.startswith(" ") for name in names[1:])):
        return is_plain or len(below) == len(cells) or (len(cells) == 2 and bool(_COLUMN_NAME.fullmatch(cells[0])))
    is_short = sum(len(name.split()) for name in names) <= _MAX_WORDS * len(names)
    return is_plain and is_short and fits and bool(cells[-1].strip())


def after_line(text: str, heading: re.Match[str], _: Effort) -> tuple[int, int]:
    """A text that opens with the name alone is a list of values, in which an empty one is a blank line."""
    is_list = not heading.start() and _COLUMN_NAME.fullmatch(heading[0].removeprefix("\ufeff"))
    return heading.end(), rows.end() if not is_list and (rows := _PARAGRAPH.match(text, heading.end())) else len(text)


def escaped_rows(text: str, heading: re.Match[str], _: Effort) -> tuple[int, int]:
    start = heading.end()
    return start, end_of_line(text, start) if text.startswith("\\n", start) else start


def rest_of_list(text: str, heading: re.Match[str], effort: Effort) -> tuple[int, int]:
    if not heading["rows"]:
        return heading.end(), heading.end()
    depth = 1
    for mark in effort.on_each(PUNCTUATION.finditer(text, heading.end()), PER_MARK):
        if (depth := depth + (mark[0] in "([{") - (mark[0] in ")]}")) < 0:
            return heading.end(), mark.start()
    return heading.end(), len(text)


def _rows(text: str, marks: str, cell_pattern: str, effort: Effort) -> Iterator[_Row]:
    """Each row's start, end and cells as they are written."""
    split = re.compile(f"[{marks}]").split
    cell_at = re.compile(cell_pattern.format(marks=marks), re.DOTALL).match
    start = int(text.startswith("\ufeff"))
    while start < len(text):
        end = end_of_line(text, start)
        if '"' not in (line := text[start:end]) and "\\" not in line:
            cells = split(line)
        else:
            cells, end = [], start - 1
            while (end < start or text.startswith((*marks,), end)) and (cell := cell_at(text, end + 1)):
                effort.spend(PER_MARK)
                cells.append(cell[0])
                end = cell.end()
        effort.spend(PER_ROW + PER_CELL * len(cells) + (end - start) // 2)
        yield start, end, cells
        start = line_end.end() if (line_end := _LINE_END.match(text, end)) else len(text)
