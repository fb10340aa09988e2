"""How commands print. Text that agents or vendors wrote goes through `visible`, so it cannot drive the terminal."""

import json
import sys
from typing import Annotated, Any

import msgspec
import typer

from broker.text import visible

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def command_group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def print_json(value: Any) -> None:
    print(json.dumps(msgspec.to_builtins(value)))


def print_table(headings: list[str], rows: list[list[Any]]) -> None:
    cells = [headings, *([visible(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def report_error(message: str, as_json: bool, **fields: str) -> None:
    if as_json:
        print_json({"error": message, **fields})
    print("error: " + "\n".join(map(visible, message.split("\n"))), file=sys.stderr)


def print_done(message: str, as_json: bool, **fields: Any) -> None:
    if as_json:
        print_json(fields)
    else:
        print(visible(message))
