"""Options that several commands share."""

import json
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from broker.errors import InputError
from broker.files import parse_duration
lazy from broker.identity import private_files
lazy from broker.workspace import Workspace

DEFAULT_DIR = Path("state")
DirOption = Annotated[Path, typer.Option("--dir", envvar="BROKER_DIR", help="The working folder.")]
"""Write `folder: DirOption = DEFAULT_DIR`."""
FileArgument = Annotated[
    Path | None, typer.Argument(metavar="[FILE]", help="By default the working folder's policy, or ./policy.yaml.")
]
FileOption = Annotated[Path | None, typer.Option("--policy", help="The same as FILE.")]


def policy_path(given: Path | None, folder: Path) -> Path:
    if given:
        return given
    if workspace := workspace_if_any(folder):
        return workspace.policy_path
    if Path("policy.yaml").exists():
        return Path("policy.yaml")
    raise InputError(f"name a policy file: there is no ./policy.yaml, and no working folder at ./{folder}")


def workspace_if_any(folder: Path) -> Workspace | None:
    """None only if no folder was named, and the default one is absent or is some other program's."""
    if folder == DEFAULT_DIR and not private_files.exists(folder / "broker.yaml"):
        return None
    return Workspace.open(folder)


def split_names(options: Iterable[str], known: Container[str] = ()) -> list[str]:
    """Of an option that is repeated or has commas. A known name stays whole, as in cn=staff,dc=acme."""
    parts = [part for option in options for part in ([option] if option in known else option.split(","))]
    return [part.strip() for part in parts if part.strip()]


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
