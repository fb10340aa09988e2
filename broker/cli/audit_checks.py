"""`broker audit verify` and `broker audit checkpoint`."""

import asyncio
import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import msgspec
import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

from broker.audit import drawing, evidence, evidence_file, merkle, notes
from broker.audit.notes import Checkpoint, PublicKey, Unproven
from broker.audit.report import Report
from broker.audit.tree import build_tree
from broker.audit.witnesses import SUFFIX
from broker.cli.options import DEFAULT_DIR, DirOption
from broker.cli.output import JsonOption, print_json, report_error
from broker.cli.session import with_admin
from broker.core import strictjson
from broker.errors import InputError
from broker.gate.blocking import Admin
from broker.text import visible
lazy from broker.audit import whole_log
lazy from broker.service.audit_sealer import public_keys
lazy from broker.store import continuity, open_backend
lazy from broker.store.backend import StoreError
lazy from broker.workspace import Workspace

MAX_NOTE_BYTES = 1024 * 1024
KeyOption = Annotated[Path | None, typer.Option("--key", help="The log's public keys, from `broker audit key`.")]


def verify(
    file: Annotated[Path | None, typer.Argument(help="An evidence file. Without it, the whole log in --dir.")] = None,
    key: KeyOption = None,
    checkpoints: Annotated[
        list[Path] | None,
        typer.Option("--checkpoint", help="For the whole log: an earlier checkpoint, or a folder of them. Repeatable."),
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Also draw the file's task, unless it fails.")] = False,
    why: Annotated[str, typer.Option(help="Also walk back from this call's ID, or this record's number.")] = "",
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Check an evidence file with no broker or database, or check the whole log."""
    if file is None:
        if show or why:
            raise InputError("--show and --why are for an evidence file; `broker audit show` and `why` read the log")
        report, trace = _verify_log(folder, key, checkpoints or []), None
    elif key is None:
        raise InputError(
            "give --key, with the public key that you hold for this broker; a file cannot vouch for itself"
        )
    elif checkpoints:
        raise InputError("--checkpoint is for the whole log; `broker audit checkpoint --since` ties a file to the log")
    else:
        report, trace = evidence.examine(_read(file, evidence_file.MAX_BYTES), _keys(key))
    tree, action = build_tree(trace) if trace and (show or why) else None, why.strip().lower()
    if as_json:
        drawn = {"tree": tree.as_data()} if tree and show else {}
        walked = {"why": drawing.why_as_data(tree, action)} if tree and why else {}
        print_json(msgspec.structs.asdict(report) | drawn | walked)
    else:
        print(report.verdict.upper())
        sections = {"Problems": report.problems, "Warnings": report.warnings}
        sections |= {"Proved": report.proved, "Not proved": report.not_proved}
        for heading, lines in sections.items():
            if lines:
                print(f"\n{heading}:", *map(visible, lines), sep="\n  - ")
        if tree and show:
            print("", *drawing.tree_lines(tree), sep="\n")
        if tree and why:
            print("", *drawing.why_lines(tree, action), sep="\n")
    if report.verdict != "verified":
        raise typer.Exit(1)


@with_admin
def checkpoint(
    admin: Admin,
    since: Annotated[
        list[Path] | None,
        typer.Option(help="An earlier checkpoint or an evidence file, which the log must extend. Repeatable."),
    ] = None,
    key: KeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Seal the log and print its signed checkpoint. Keep it where the broker's operator cannot reach."""
    keys = _keys(key) if key else notes.parse_keys(admin.audit.public_key())
    try:
        known = {str(path): _checkpoint(path, keys) for path in since or ()}
        note = admin.audit.checkpoint().note
        latest = notes.open_checkpoint(note, keys, "the broker's checkpoint")
        for name, earlier in known.items():
            proof = admin.audit.checkpoint(earlier.size, latest.size).proof
            if not merkle.extends(latest.root, latest.size, earlier.root, earlier.size, proof):
                raise Unproven(f"the log does not extend {name}: it was cut or rewritten. Run `broker audit verify`")
    except Unproven as error:
        report_error(str(error), as_json)
        raise typer.Exit(1) from None
    if as_json:
        root = notes.to_base64(latest.root)
        print_json({"checkpoint": note, "size": latest.size, "root": root, "extends": list(known)})
    else:
        sys.stdout.buffer.write(note.encode())


def _verify_log(folder: Path, key: Path | None, paths: list[Path]) -> Report:
    workspace = Workspace.open(folder)
    if not continuity.exists(workspace):
        raise InputError(f"{workspace.store_url} does not exist: there is no log to verify")
    keys = _keys(key) if key else public_keys(workspace)
    try:
        earlier = {str(file): _checkpoint(file, keys) for path in paths for file in _checkpoint_files(path)}
    except Unproven as error:
        return Report("failed", [str(error)])
    terminal = Console(stderr=True)
    with (
        closing(open_backend(workspace.store_url)) as backend,
        Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as progress,
        asyncio.Runner() as runner,
    ):
        bar = progress.add_task("Verifying")

        def advance(done: int, total: int) -> None:
            if waiting.cancelled():  # by an interrupt, which the thread would not otherwise hear of
                raise asyncio.CancelledError
            progress.update(bar, completed=done, total=total)

        waiting = runner.get_loop().create_task(backend.log(lambda log: whole_log.verify(log, keys, earlier, advance)))
        try:
            return runner.get_loop().run_until_complete(waiting)
        except StoreError as error:
            return Report("failed", [f"The store cannot be read: {error}"])


def _checkpoint_files(path: Path) -> list[Path]:
    files = sorted(path.glob(f"*{SUFFIX}")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no {SUFFIX} file")
    return files


def _checkpoint(path: Path, keys: list[PublicKey]) -> Checkpoint:
    """From a checkpoint as text, from `broker audit checkpoint --json`, or from an evidence file."""
    text = _text(path, evidence_file.MAX_BYTES).strip()
    if text.startswith("{"):
        try:
            text = strictjson.parse(text.encode(), evidence_file.MAX_BYTES)["checkpoint"].strip()
        except ValueError, KeyError, AttributeError:
            raise InputError(f"{path} is neither a checkpoint nor an evidence file") from None
    note = "".join(line.rstrip() + "\n" for line in text.splitlines())
    return notes.open_checkpoint(note, keys, str(path), cosigned=True)


def _keys(path: Path) -> list[PublicKey]:
    return notes.parse_keys(_text(path, MAX_NOTE_BYTES), str(path))


def _text(path: Path, limit: int) -> str:
    """As editors and shells save it: with a byte-order mark, or as UTF-16."""
    content = _read(path, limit)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise InputError(f"{path} is not Unicode text") from None


def _read(path: Path, limit: int) -> bytes:
    if path.stat().st_size > limit:
        raise InputError(f"{path} has more than {limit:,} bytes")
    return path.read_bytes()
