"""`broker mcp`: draft entries for a server, review and approve its definitions, and serve a client over stdio."""

import asyncio
import functools
import logging
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

import typer

from broker.cli.card_registry import change_lines
from broker.cli.options import DEFAULT_DIR, DirOption
from broker.cli.output import JsonOption, command_group, print_json, print_table
from broker.cli.session import login, plain, with_admin
from broker.core.documents import document_hash
from broker.core.reasons import Reason, Refusal
from broker.core.remote import Secret
from broker.errors import InputError
from broker.eventloop import new_event_loop
from broker.extras import needing
from broker.gate.blocking import Admin
from broker.text import visible
from broker.v1 import mcp_pb2 as pb
from broker.workspace import Workspace

app = command_group("Put the gate in front of MCP servers.")

Definition = pb.McpServer.Definition
ServerName = Annotated[str, typer.Argument(metavar="SERVER", help="Its name under `mcp_servers`.")]
Tools = Annotated[list[str] | None, typer.Argument(help="Names in the policy. By default, all of the server's.")]
Refresh = Annotated[
    bool, typer.Option("--refresh", help="With --dir: ask the servers, and not the gateway's last sight.")
]
Repeated = list[str] | None
_TO_REVIEW = ("pending", "changed", "revoked")


def _run[T](work: Coroutine[Any, Any, T]) -> T:
    logging.basicConfig(format="%(message)s")
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(work)


def _after_a_look(command: Callable[..., None]) -> Callable[..., None]:
    """In a working folder no gateway may be running, so servers that it has yet to see are asked here."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        if not options["server"]:
            with needing("mcp"):
                from broker.mcp.visits import look

            _run(look(Workspace.open(options["folder"]), options.get("which", ""), again=options["refresh"]))
        elif options["refresh"]:
            raise InputError("--refresh works in a working folder; a running broker asks by itself")
        command(**options)

    return run


@app.command()
def add(
    name: ServerName,
    command: Annotated[Repeated, typer.Argument(help="After --, the program that serves stdio.")] = None,
    url: Annotated[str, typer.Option(help="Its streamable HTTP endpoint.")] = "",
    owner: Annotated[str, typer.Option(help="Who answers for it. By default, you.")] = "",
    source: Annotated[str, typer.Option(help="Where it comes from, such as a package.")] = "",
    env: Annotated[Repeated, typer.Option(metavar="NAME=VALUE", help="A variable that is no secret.")] = None,
    secret: Annotated[Repeated, typer.Option(metavar="NAME", help="A variable of the broker's to hand it.")] = None,
    bearer_env: Annotated[str, typer.Option(metavar="NAME", help="The variable that holds its token.")] = "",
    networks: Annotated[Repeated, typer.Option("--allow-network", help="A private network that it is on.")] = None,
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Print policy entries for a server and its tools, for you to classify. This runs the command, and changes no file.

    For a server that is already in the policy, give its name alone: it is reached as the policy says, sandbox included.
    """
    with needing("mcp"):
        from broker.mcp import drafts, visits

    entry = None
    if url or command:
        entry = visits.entry_for(url, command or [], env or [], secret or [], bearer_env, networks or [])
        entry = {"owner": owner or login(), "source": source or url or " ".join(command or ()), **entry}
    policy, listed, version = _run(visits.first_look(folder, name, entry))
    if entry and version:
        entry["version"] = version
    found = drafts.drafts(policy, name, listed)
    text = drafts.as_yaml(name, entry, found)
    if as_json:
        print_json({"server": entry, "tools": [draft._asdict() for draft in found], "draft": text})
    else:
        print(text if found else f"# The policy names every tool of {name}.")


@app.command("list")
@_after_a_look
@with_admin
def list_servers(admin: Admin, refresh: Refresh = False, as_json: JsonOption = False) -> None:
    """List the servers, and the status of each definition."""
    servers = admin.rpc("Mcp.ListServers", pb.ListServersRequest()).servers
    if as_json:
        print_json({"servers": [plain(server) for server in servers]})
        return
    rows = [[s.name, s.owner, s.source, s.version, s.reported_version, " ".join(s.scopes)] for s in servers]
    print_table(["SERVER", "OWNER", "SOURCE", "VERSION", "REPORTS", "SCOPES"], rows)
    print()
    rows = [
        [server.name, each.name, each.tool, each.status, each.hash[:12], "; ".join(each.findings)]
        for server in servers
        for each in server.definitions
    ]
    print_table(["SERVER", "NAME", "IN THE POLICY", "STATUS", "HASH", "FINDINGS"], rows)


@app.command()
@_after_a_look
@with_admin
def diff(
    admin: Admin, which: ServerName, tools: Tools = None, refresh: Refresh = False, as_json: JsonOption = False
) -> None:
    """Show, field by field, how definitions differ from the approved ones. Exits 1 if any is withheld."""
    chosen = _chosen(admin, which, tools)
    withheld = [each for each in chosen if each.status != "approved"]
    reviewed = _review_hash(chosen)
    if as_json:
        print_json({"server": which, "hash": reviewed, "definitions": [plain(each) for each in chosen]})
    else:
        lines = [] if withheld else [f"Every definition of {which} is approved."]
        for each in withheld:
            lines += [f"{each.tool or each.name}: {each.status}", *change_lines(each.changes)]
            lines += [f"WARNING: {finding}" for finding in each.findings]
        if reviewed:
            lines.append(f"To approve: broker mcp approve {' '.join([which, *(tools or ())])} --hash {reviewed}")
        print("\n".join(map(visible, lines)))
    if any(each.tool for each in withheld):
        raise typer.Exit(1)


@app.command()
@with_admin
def approve(
    admin: Admin,
    which: ServerName,
    reviewed: Annotated[str, typer.Option("--hash", help="The hash that `diff` showed you.")],
    tools: Tools = None,
    as_json: JsonOption = False,
) -> None:
    """Put definitions in use, if they are still the ones that you reviewed."""
    chosen = _chosen(admin, which, tools)
    if not reviewed.strip() or reviewed.strip().lower() != _review_hash(chosen):
        raise Refusal(Reason.CARD_NOT_APPROVED, "that is not the hash of what awaits approval; run `broker mcp diff`")
    hashes = {each.tool: each.hash for each in chosen if each.hash and each.status in _TO_REVIEW}
    server = admin.rpc("Mcp.ApproveDefinitions", pb.DefinitionsRequest(server=which, tools=hashes))
    print_json(plain(server)) if as_json else print(f"Approved {', '.join(hashes)}.")


@app.command()
@with_admin
def revoke(admin: Admin, which: ServerName, tools: Tools = None, note: str = "", as_json: JsonOption = False) -> None:
    """Withhold definitions at once, until they are approved again."""
    names = {each.tool: "" for each in _chosen(admin, which, tools) if each.tool}
    server = admin.rpc("Mcp.RevokeDefinitions", pb.DefinitionsRequest(server=which, tools=names, note=note))
    print_json(plain(server)) if as_json else print(f"Revoked {', '.join(names)}.")


@app.command()
def stdio(
    agent: Annotated[str, typer.Option(help="With --dir: the entry agent to act as, if there are several.")] = "",
    url: Annotated[str, typer.Option(help="A running broker's /mcp, in place of --dir.")] = "",
    credentials: Annotated[Path | None, typer.Option(help="With --url: a folder from `broker agent enroll`.")] = None,
    user_token_file: Annotated[
        Path | None, typer.Option(help="The user's token, unless the agent has `acts_as`.")
    ] = None,
    folder: DirOption = DEFAULT_DIR,
    as_json: JsonOption = False,
) -> None:
    """Serve MCP on standard input and output, for a desktop or coding client."""
    with needing("mcp"):
        from broker.gate.credentials import Credentials
        from broker.mcp.stdio import embedded, relayed, serve

    if bool(url) != bool(credentials) or (url and agent):
        raise InputError("--url and --credentials go together, and the credentials say which agent this is")
    user = Secret(file=str(user_token_file.expanduser().absolute())) if user_token_file else None
    if credentials:
        _run(serve(relayed(url, Credentials.load(credentials), user)))
    else:
        _run(serve(embedded(Workspace.open(folder), agent, user)))


def _chosen(admin: Admin, server: str, tools: list[str] | None) -> list[Definition]:
    if not server:
        raise InputError("give a server's name")
    [found] = admin.rpc("Mcp.ListServers", pb.ListServersRequest(server=server)).servers
    for name in set(tools or ()) - {each.tool for each in found.definitions}:
        raise InputError(f"the policy has no tool {name!r} on the server {server}")
    return [each for each in found.definitions if not tools or each.tool in tools]


def _review_hash(definitions: list[Definition]) -> str:
    """Names all that awaits approval at once. For one definition it is that one's own hash."""
    hashes = sorted(each.hash for each in definitions if each.hash and each.status in _TO_REVIEW)
    return document_hash(" ".join(hashes).encode()) if len(hashes) > 1 else "".join(hashes)
