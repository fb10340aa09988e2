"""`broker policy`: check, explain, test and compare policy files. None of it needs a running broker."""

import json
from pathlib import Path
from typing import Annotated

import typer

from broker.cli.options import DEFAULT_DIR, DirOption
from broker.cli.output import JsonOption, command_group, print_json
from broker.errors import InputError
from broker.policy import load_policy
from broker.policy.advice import warnings_for
from broker.policy.chains import widest_chains
from broker.policy.editor import editor_schema
from broker.policy.explain import USER, Hop, explain
from broker.policy.exposure import Exposure, exposures
from broker.text import visible

app = command_group("Check, explain, test and compare policies.")

FileArgument = Annotated[
    Path | None, typer.Argument(metavar="[FILE]", help="By default the working folder's policy, or ./policy.yaml.")
]
FileOption = Annotated[Path | None, typer.Option("--policy", help="The same as FILE.")]
MAX_NAMES_SHOWN = 12


@app.command()
def check(
    file: FileArgument = None,
    named: FileOption = None,
    folder: DirOption = DEFAULT_DIR,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if there is a warning.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Validate a policy, and list where private data, untrusted content and a way out meet."""
    path = _policy_path(file or named, folder)
    policy = load_policy(path)
    tasks = widest_chains(policy)
    warnings, trifecta = list(warnings_for(policy, tasks)), list(exposures(policy, tasks))
    counts = {name: len(getattr(policy, name)) for name in ("tools", "roles", "agents", "rules")}
    if as_json:
        print_json({"valid": True, "digest": policy.digest, **counts, "warnings": warnings, "trifecta": trifecta})
    else:
        _say(f"{path} is valid ({', '.join(f'{name}: {count}' for name, count in counts.items())})")
        for warning in warnings:
            _say(f"warning: {warning}")
        _print_exposures(trifecta)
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
    policy = load_policy(_policy_path(file or named, folder))
    roles = [name for given in role for name in ([given] if given in policy.roles else _split(given))]
    explanation = explain(policy, roles, _split(chain), tool)
    if as_json:
        print_json(explanation)
    else:
        for depth, hop in enumerate(explanation.hops):
            _say(f"{USER} with {', '.join(roles)}" if depth == 0 else f"-> {hop.holder}")
            _print_hop(hop)
        _say(explanation.verdict)
    if not explanation.allowed:
        raise typer.Exit(1)


@app.command()
def schema(as_json: JsonOption = False) -> None:
    """Print the policy format as a JSON Schema, for editors."""
    print(json.dumps(editor_schema(), indent=None if as_json else 2))


def _policy_path(given: Path | None, folder: Path) -> Path:
    if given:
        return given
    from broker.workspace import CONFIG_FILE, Workspace

    if folder != DEFAULT_DIR or (folder / CONFIG_FILE).exists():
        return Workspace.open(folder).policy_path
    if Path("policy.yaml").exists():
        return Path("policy.yaml")
    raise InputError(f"name a policy file: there is no ./policy.yaml, and no working folder at ./{folder}")


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _say(line: str) -> None:
    print(visible(line))


def _some(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _print_hop(hop: Hop) -> None:
    width = max(map(len, hop.tools | hop.removed), default=0)
    for name, tool in hop.tools.items():
        _say(f"  {tool.access:<8}{name:<{width}}  {tool.summary}{'  (narrowed here)' if tool.narrowed else ''}")
    for name, why in hop.removed.items():
        _say(f"  removed {name:<{width}}  {why}")
    for label, names in (("agents", hop.delegates_to), ("skills", hop.skills), ("refused", [hop.refused])):
        if any(names):
            _say(f"  {label:<8}{', '.join(names)}")
    print()


def _print_exposures(found: list[Exposure]) -> None:
    if not found:
        print("No chain holds all three of private data, untrusted content and a way out.")
        return
    print(
        "\nThese chains hold private data, untrusted content and a way out. Guards are for a task that has read both."
    )
    for exposure in found:
        print()
        _say(" -> ".join(exposure.chain) + (" (all three in this agent alone)" if exposure.alone else ""))
        _say(f"  private data:      {_some(exposure.private_data)}")
        _say(f"  untrusted content: {_some(exposure.untrusted_content)}")
        for way in exposure.ways_out:
            _say(f"  way out:           {way.name} ({way.kind})")
            for guard in way.guards:
                _say(f"    guard: {guard}")
