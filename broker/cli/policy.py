"""`broker policy`: check, explain, test and compare policy files. None of it needs a running broker."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

import typer

from broker.cli.options import (
    DEFAULT_DIR,
    DirOption,
    FileArgument,
    FileOption,
    policy_path,
    split_names,
    workspace_if_any,
)
from broker.cli.output import JsonOption, command_group, print_json
from broker.cli.policy_draft import draft
from broker.cli.policy_text import print_diff, print_exposures, print_hop, say
from broker.core.reasons import Reason, Refusal
from broker.policy import load_policy
from broker.policy.advice import warnings_for
from broker.policy.cases import cases_beside, run_cases
from broker.policy.chains import TooManyChains, widest_chains
from broker.policy.diff import access_changes, setting_changes
from broker.policy.editor import editor_schema
from broker.policy.explain import USER, explain
from broker.policy.exposure import exposures
from broker.policy.reach import Edit
from broker.policy.replay import Replay, Replayer
lazy from broker.store import continuity
lazy from broker.store.backend import StoreError
lazy from broker.store.history import latest_tasks
lazy from broker.workspace import Workspace

app = command_group("Check, explain, test and compare policies.")


app.command()(draft)


@app.command()
def check(
    file: FileArgument = None,
    named: FileOption = None,
    folder: DirOption = DEFAULT_DIR,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if there is a warning.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Validate a policy, and list where private data, untrusted content and a way out meet."""
    path = policy_path(file or named, folder)
    policy = load_policy(path)
    try:
        tasks = widest_chains(policy)
        warnings, trifecta = list(warnings_for(policy, tasks)), list(exposures(policy, tasks))
    except TooManyChains as error:  # the policy is valid all the same
        warnings, trifecta = [f"there is no exposure report: {error}"], None
    counts = {name: len(getattr(policy, name)) for name in ("tools", "roles", "agents", "rules")}
    if as_json:
        print_json({"valid": True, "digest": policy.digest, **counts, "warnings": warnings, "trifecta": trifecta})
    else:
        say(f"{path} is valid ({', '.join(f'{name}: {count}' for name, count in counts.items())})")
        for warning in warnings:
            say(f"warning: {warning}")
        if trifecta is not None:
            print_exposures(trifecta)
    if strict and warnings:
        raise typer.Exit(1)


@app.command("explain")
def explain_chain(
    role: Annotated[list[str], typer.Option(help="The user's role. Repeat it, or separate with commas.")],
    file: FileArgument = None,
    chain: Annotated[str, typer.Option(help="Agents from the entry agent down, separated by commas.")] = "",
    tool: Annotated[str | None, typer.Option(help="Follow one tool. Exit 1 if the last agent may not call it.")] = None,
    named: FileOption = None,
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Show what is left at each hop of a chain, and who removed the rest."""
    policy = load_policy(policy_path(file or named, folder))
    roles = split_names(role, policy.roles)
    explanation = explain(policy, roles, split_names([chain]), tool)
    if as_json:
        print_json(explanation)
    else:
        for depth, hop in enumerate(explanation.hops):
            say(f"{USER} with {', '.join(roles)}" if depth == 0 else f"-> {hop.holder}")
            print_hop(hop)
        say(explanation.verdict)
    if not explanation.allowed:
        raise typer.Exit(1)


@app.command()
def test(
    file: FileArgument = None,
    cases: Annotated[Path | None, typer.Option(help="By default NAME.tests.yaml, beside NAME.yaml.")] = None,
    named: FileOption = None,
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Run the examples of what the policy must allow, ask about and deny."""
    path = policy_path(file or named, folder)
    results = run_cases(load_policy(path), cases or cases_beside(path))
    failures = [result for result in results if not result.passed]
    if as_json:
        print_json({"passed": len(results) - len(failures), "failed": len(failures), "cases": results})
    else:
        for result in failures:
            say(f"FAIL {result.name}: expected {result.expected}, got {result.got}")
            if result.detail:
                say(f"     {result.detail}")
        print(f"{len(results) - len(failures)} passed, {len(failures)} failed")
    if failures:
        raise typer.Exit(1)


@app.command()
def diff(
    old: Path,
    new: Path,
    folder: DirOption = DEFAULT_DIR,
    last: Annotated[int, typer.Option(min=0, help="How many of the folder's latest tasks to replay.")] = 1000,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit 1 if the policies differ.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Say who gains and loses what, and which recorded calls would be decided differently."""
    before, after = load_policy(old), load_policy(new)
    edit = Edit(before, after)
    access, settings = access_changes(edit), setting_changes(before, after)
    workspace = workspace_if_any(folder)
    recorded = asyncio.run(_replay(workspace, Replayer(edit), last)) if workspace and last else None
    if as_json:
        print_json({"access": access, "settings": settings, "recorded": recorded})
    else:
        print_diff(access, settings, recorded)
    if exit_code and before.digest != after.digest:
        raise typer.Exit(1)


@app.command()
def schema(as_json: JsonOption = False) -> None:
    """Print the policy format as a JSON Schema, for editors."""
    print(json.dumps(editor_schema(), indent=None if as_json else 2))


async def _replay(workspace: Workspace, replayer: Replayer, count: int) -> Replay:
    if continuity.exists(workspace):
        store = await continuity.open_store(workspace)
        try:
            async for entries in latest_tasks(store, count):
                replayer.add_task(entries)
        except StoreError as error:
            raise Refusal(Reason.UNAVAILABLE, f"the store cannot be read: {error}") from None
        finally:
            await store.close()
    return replayer.report
