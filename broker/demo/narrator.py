"""What the demo prints."""

import re
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from broker.text import visible

_MARKS = {"done": ("✓", "green"), "waits": ("…", "yellow"), "failed": ("!", "yellow"), "refused": ("✗", "red")}


class Narrator:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(quiet=quiet, soft_wrap=True, markup=False, highlight=False, emoji=False)
        self._scenes = 0

    def scene(self, title: str, *explanation: str) -> None:
        self._scenes += 1
        self._console.print(f"\n{self._scenes}. {title}", style="bold")
        self.aside(*(f"   {line}".rstrip() for line in explanation))

    def aside(self, *lines: str) -> None:
        for line in lines:
            self._print(Text(visible(line), "dim"))

    def plain(self, *lines: str) -> None:
        for line in lines:
            self._print(Text(visible(line)))

    def step(self, who: str, say: str, mark: str = "done", reason: str = "") -> None:
        symbol, colour = _MARKS[mark]
        line = Text.assemble("   ", (symbol, colour), (f" {who:<13}", "cyan"), visible(say))
        self._print(Text.assemble(line, " " * (74 - len(line)), " ", (reason, "bold red")) if reason else line)

    def tree(self, lines: Iterable[str]) -> None:
        for line in lines:
            text = Text(line)
            text.highlight_regex(r"^[│├└─ ]*(?:asked for|may call|may pass|skills|lost|spent) .*|^[│├└─ ]+", "dim")
            text.highlight_regex(r"REFUSED [^(]*", "red")
            if hop := re.match(r"[│├└─ ]*(\w+) \[", line):
                text.stylize("bold cyan", *hop.span(1))
            if self._console.is_terminal:  # wrapped lines would break the branches
                text.truncate(self._console.width, overflow="ellipsis")
            self._print(text)

    def _print(self, text: Text) -> None:
        encoding = self._console.encoding  # a terminal that lacks a symbol shows ? in its place
        text.plain = text.plain.encode(encoding, "replace").decode(encoding)
        self._console.print(text)
