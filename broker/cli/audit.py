"""`broker audit`. The commands that check a log or a file are in audit_checks."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from broker.audit import drawing, exports
from broker.audit.client import END
from broker.audit.events import Event, Filter
from broker.audit.trace import trace_id_in
from broker.cli import audit_checks
from broker.cli.audit_filters import with_filter
from broker.cli.output import JsonOption, command_group, print_done, print_json, print_table
from broker.cli.session import plain, with_admin
from broker.errors import InputError
from broker.gate.blocking import Admin
from broker.text import moment, visible

FOLLOW_WAIT_MS = 20_000
LONGEST_PAGE = 1000

app = command_group("Read, export and verify the audit log.")


class Format(StrEnum):
    EVIDENCE = "evidence"
    JSONL = "jsonl"
    CSV = "csv"
    MERMAID = "mermaid"


_IN_THE_WAL = "The tables were rewritten. The write-ahead log may hold fragments until it is next written over."
_BY_SUFFIX = {".jsonl": Format.JSONL, ".ndjson": Format.JSONL, ".csv": Format.CSV, ".mmd": Format.MERMAID}


@app.command()
@with_admin
def show(admin: Admin, trace: str, as_json: JsonOption = False) -> None:
    """Draw a task's delegation tree: what each hop asked for, got, lost, spent, called and was refused."""
    tree = admin.audit.tree(trace_id_in(trace))
    if as_json:
        print_json(tree.as_data())
    else:
        print("\n".join(drawing.tree_lines(tree)))


@app.command()
@with_admin
def why(
    admin: Admin,
    call: Annotated[str, typer.Argument(help="A call's ID; or a trace ID, with a record's number after it.")],
    number: Annotated[int | None, typer.Argument(min=0, help="As `broker audit search` shows it.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Walk from an action back to the user: who approved it, and who passed down the right to it."""
    call = call.strip().lower()
    tree, action = admin.audit.tree(trace_id_in(call)), call if number is None else str(number)
    if as_json:
        print_json(drawing.why_as_data(tree, action))
    else:
        print("\n".join(drawing.why_lines(tree, action)))


@app.command()
@with_admin
@with_filter
def search(
    admin: Admin,
    wanted: Filter,
    limit: Annotated[int, typer.Option(min=1, max=LONGEST_PAGE)] = 50,
    cursor: Annotated[int, typer.Option(min=0, max=END, help="From the page before.")] = 0,
    oldest_first: Annotated[bool, typer.Option("--oldest-first")] = False,
    as_json: JsonOption = False,
) -> None:
    """Find records, newest first."""
    page = admin.audit.search(wanted, cursor=cursor, limit=limit, oldest_first=oldest_first)
    if as_json:
        print_json({"records": page.events, "cursor": page.cursor if page.more else None})
    elif not page.entries:
        print("No record matches.")
    else:
        print_table(["TIME", "TRACE", "#", "USER", "WHAT"], [_row(event) for event in page.events])
        if page.more:
            print(f"\nThere are more: add --cursor {page.cursor}")


@app.command()
@with_admin
@with_filter
def follow(admin: Admin, wanted: Filter, as_json: JsonOption = False) -> None:
    """Print records as they are made, until interrupted. With --since, begin with the earlier ones."""
    cursor = 0 if wanted.since else admin.audit.search(wanted, cursor=END, oldest_first=True).cursor
    while True:
        page = admin.audit.search(wanted, cursor=cursor, limit=LONGEST_PAGE, oldest_first=True, wait_ms=FOLLOW_WAIT_MS)
        for event in page.events:
            if as_json:
                print_json(event)
            else:
                print(visible("  ".join(_row(event))))
        sys.stdout.flush()
        cursor = page.cursor


@app.command()
@with_admin
@with_filter
def export(
    admin: Admin,
    wanted: Filter,
    task: Annotated[str, typer.Argument(metavar="[TRACE]", help="Without it, all the records that match.")] = "",
    form: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="By default from --out, or evidence.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "--output", "-o", help="In place of standard output.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a task's evidence file or Mermaid diagram, or records as JSON Lines or CSV."""
    if pasted := task or wanted.trace_id:
        wanted.trace_id = trace_id_in(pasted)
    form = form or _BY_SUFFIX.get(out.suffix.lower() if out else "", Format.EVIDENCE)
    out = None if str(out) == "-" else out
    if as_json and not out and form in (Format.CSV, Format.MERMAID):
        raise InputError(f"with --json, {form} needs --out: standard output is for the JSON")
    pieces: Iterable[bytes]
    if form in (Format.JSONL, Format.CSV):
        pieces = (piece.encode() for piece in _records(admin, wanted, form))
    elif not wanted.trace_id or wanted != Filter(trace_id=wanted.trace_id):
        raise InputError(f"{form} is of one whole task: give a trace ID and no filter, or --format jsonl or csv")
    elif form is Format.MERMAID:
        pieces = [exports.mermaid(admin.audit.tree(wanted.trace_id)).encode()]
    else:
        pieces = [admin.audit.evidence(wanted.trace_id)]
    if out:
        _write_whole(out, pieces)
        print_done(f"Wrote {out}.", as_json, file=str(out), format=form)
    else:
        sys.stdout.buffer.writelines(pieces)


@app.command()
@with_admin
def key(admin: Admin, as_json: JsonOption = False) -> None:
    """Print the log's public keys, as `verify --key` reads them."""
    keys = admin.audit.public_key()
    if as_json:
        print_json({"keys": keys.split()})
    else:
        print(keys, end="")


app.command()(audit_checks.checkpoint)
app.command()(audit_checks.verify)


@app.command()
@with_admin
def erase(
    admin: Admin,
    person: Annotated[str, typer.Argument(help="A user's or an approver's ID.")],
    tenant: Annotated[str, typer.Option(help="The tenant whose records are meant.")],
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Rewrite even a large database. Decisions are refused meanwhile.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Erase for good what a person wrote, and all the text of their tasks. Every proof stays valid."""
    done = admin.audit.erase(person, tenant=tenant, rewrite=rewrite)
    if as_json:
        print_json(plain(done))
    else:
        print(visible(f"Erased the text of {done.records} records, in {done.tasks} tasks, for {person} in {tenant}."))
        if not (done.records or done.open_tasks):
            print("Either it was erased before, or that tenant has no text under that ID.")
        if done.open_tasks:
            print(
                "These still run. Let them end, or use `broker task revoke`, and repeat:", *done.open_tasks, sep="\n  "
            )
        if not done.scrubbed:
            print(
                _IN_THE_WAL
                if rewrite
                else "The files may still hold fragments. Repeat with --rewrite, at a quiet time."
            )
    if done.open_tasks or not (done.scrubbed or rewrite):
        raise typer.Exit(1)


def _row(event: Event) -> list[str]:
    what = f"{event.summary} {drawing.gist(event)}".rstrip()
    return [moment(event.at), event.trace_id, str(event.seq), event.user or "-", what]


def _records(admin: Admin, wanted: Filter, form: Format) -> Iterator[str]:
    cursor, more = 0, True
    while more:
        page = admin.audit.search(wanted, cursor=cursor, limit=LONGEST_PAGE, oldest_first=True)
        if form is Format.CSV and not cursor:
            yield exports.CSV_HEADING
        yield (exports.csv_rows if form is Format.CSV else exports.json_lines)(page.events)
        cursor, more = page.cursor, page.more


def _write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """An export that fails half way leaves no file that could pass for a whole one."""
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        with path.open("wb") as file:
            file.writelines(pieces)
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise InputError(f"{path.parent} is not a folder")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.writelines(pieces)
        os.replace(draft, path)
