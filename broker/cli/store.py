"""`broker store`."""

import asyncio
import json
import re
from pathlib import Path
from typing import Annotated

import typer

from broker import yamltext
from broker.cli.options import DEFAULT_DIR, DirOption
from broker.cli.output import JsonOption, command_group, print_done
from broker.cli.session import login
from broker.config import file_or_url
from broker.errors import InputError
from broker.identity import private_files
from broker.service import transfers
from broker.store import continuity
from broker.workspace import CONFIG_FILE, Workspace

app = command_group("Back up, restore and move the store.")

AFTER_A_RESTORE = "Whatever was disabled, revoked or erased after the backup must be so again, before brokers start."


@app.command()
def backup(
    to: Annotated[Path, typer.Argument(help="A new folder.")],
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Copy the store as of one moment, while brokers go on working, and verify the copy. Keys are not included."""
    workspace = Workspace.open(folder)
    records = transfers.backup(workspace, to)
    message = f"{to} holds {records:,} records, verified. A restore also needs the keys in {workspace.folder}."
    print_done(message, as_json, backup=str(to), records=records)


@app.command()
def restore(
    source: Annotated[Path, typer.Argument(metavar="BACKUP", help="A folder from `broker store backup`.")],
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Fill the empty store that broker.yaml names from a backup. Tasks that were open in it are ended."""
    records, ended = transfers.restore(Workspace.open(folder), source, f"local:{login()}")
    message = f"Restored {records:,} records, verified, and ended {ended:,} open tasks. {AFTER_A_RESTORE}"
    print_done(message, as_json, records=records, tasks_ended=ended, next=AFTER_A_RESTORE)


@app.command()
def forget(folder: DirOption = DEFAULT_DIR, as_json: JsonOption = False) -> None:
    """Give up a store that is lost, so that the broker may start with an empty one. Refuses if it is not lost."""
    asyncio.run(continuity.forget(Workspace.open(folder)))
    next_step = "The broker will start with an empty store. Whoever was disabled must be so again."
    print_done(next_step, as_json, next=next_step)


@app.command()
def move(
    to: Annotated[str, typer.Argument(help="The postgresql:// URL of an empty database, or a new SQLite file.")],
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Move the store with its log and its open tasks, and put the new one in broker.yaml. Then restart the brokers."""
    workspace, to = Workspace.open(folder), file_or_url(to)
    target = to.strip() if "://" in to else str(Path(to).absolute())
    if target == workspace.store_url:
        raise InputError("the store is there already")
    records = transfers.move(workspace, target)
    if _set_store(workspace.folder / CONFIG_FILE, target):
        next_step = f"{CONFIG_FILE} now names it: restart the brokers."
    else:
        next_step = f"Now set `store` in {CONFIG_FILE}, and restart the brokers."
    print_done(f"Moved {records:,} records, verified. {next_step}", as_json, records=records, next=next_step)


def _set_store(path: Path, target: str) -> bool:
    """Keeps the file's comments. False if that is not a matter of one line, or the file is read-only."""
    before = path.read_bytes()
    line = f"store: {json.dumps(target, ensure_ascii=False)}".encode()
    after, found = re.subn(rb"(?m)^(\xef\xbb\xbf)?store *:[^\r\n]*", lambda old: (old[1] or b"") + line, before)
    after = after if found else before + b"\n" + line + b"\n"
    try:
        # By the reader that the broker uses: another would let a repeated key pass.
        if yamltext.parse(after).value() != yamltext.parse(before).value() | {"store": target}:
            return False
        private_files.write(path.resolve(), after)
    except yamltext.YamlError, OSError:
        return False
    return True
