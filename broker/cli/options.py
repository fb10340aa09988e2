"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from broker.errors import InputError
from broker.files import parse_duration

DEFAULT_DIR = Path("state")
DirOption = Annotated[Path, typer.Option("--dir", envvar="BROKER_DIR", help="The working folder.")]
"""Write `folder: DirOption = DEFAULT_DIR`."""


def seconds(duration: str) -> int:
    """The value of an option such as `--ttl 15m`."""
    try:
        return -(-parse_duration(duration) // 1000)
    except ValueError as error:
        raise InputError(f"{duration!r}: {error}") from None


def json_value(text: str | bytes, source: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not JSON: {error}") from None
