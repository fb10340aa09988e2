"""How a command reaches the broker as a person: over the network, or straight in a working folder's store."""

import asyncio
import functools
import getpass
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from google.protobuf.message import Message

from broker.cli.options import DEFAULT_DIR, DirOption
from broker.core.principals import Person
from broker.embedded import Engine, InProcess
from broker.errors import InputError
from broker.gate.blocking import Admin
from broker.gate.credentials import is_jwt
from broker.gate.values import from_json
from broker.text import bare_token
lazy from broker.workspace import Workspace

ANSWER_SECONDS = 60.0


@contextmanager
def session(
    context: typer.Context,
    folder: DirOption = DEFAULT_DIR,
    server: Annotated[str, typer.Option(envvar="BROKER_SERVER", help="A broker's token port, in place of --dir.")] = "",
    token: Annotated[str, typer.Option(envvar="BROKER_TOKEN", help="Your own token, as a person.")] = "",
    ca: Annotated[Path | None, typer.Option(envvar="BROKER_CA", help="The CA behind --server.")] = None,
    name: Annotated[str, typer.Option("--as", help="With --dir and no token: the person to act as.")] = "",
    roles: Annotated[list[str] | None, typer.Option("--role", help="A role of that person. Repeatable.")] = None,
    in_tenant: Annotated[str, typer.Option("--in-tenant", help="That person's tenant.")] = "default",
) -> Iterator[Admin]:
    if (name or roles) and (token or server or not name):
        raise InputError("--as and --role go together, and stand in for a token in a working folder only")
    if server and getattr(context.get_parameter_source("folder"), "name", "") == "COMMANDLINE":
        raise InputError("--dir names one broker, and --server or BROKER_SERVER another: give only one of them")
    token = bare_token(token)
    if token and not is_jwt(token):
        raise InputError('--token takes the token itself and nothing else, as in --token "$(cat FILE)"')
    if server:
        if not token:
            raise InputError("--server needs --token; `broker token person` issues one")
        with Admin.connect(server, token, ca=ca, timeout=ANSWER_SECONDS) as admin:
            yield admin
        return

    with closing(Engine(Workspace.open(folder), None)) as engine:
        if token:
            person = asyncio.run_coroutine_threadsafe(engine.service.authenticator.person(token), engine.loop).result()
        elif name:  # whoever holds the folder could issue this token anyway
            person = Person(name, tuple(sorted(roles or ())), in_tenant)
        else:
            person = Person(f"local:{login()}", (), in_tenant, owns_folder=True)
        yield Admin(InProcess(engine, person), ANSWER_SECONDS)


def with_admin(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `session`, and an Admin as its first argument."""
    shared = inspect.signature(session).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        with session(**{name: options.pop(name) for name in shared}) as admin:
            command(admin, **options)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def after_policy_edits(command: Callable[..., None]) -> Callable[..., None]:
    """For a `with_admin` command that follows an edit of the policy, when no broker may be running to load it."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        if not options["server"]:
            with closing(Engine(Workspace.open(options["folder"]), None)) as engine:
                asyncio.run_coroutine_threadsafe(engine.service.catch_up(), engine.loop).result()
        command(**options)

    return run


def plain(message: Message) -> dict[str, Any]:
    """A message as JSON with every field, numbers as numbers, and each `x_json` field parsed as `x`."""
    fields: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.name.endswith("_json"):
            fields[field.name.removesuffix("_json")] = from_json(value)
        elif field.has_presence and not message.HasField(field.name):
            continue
        elif isinstance(value, Message):
            fields[field.name] = plain(value)
        elif isinstance(value, str | bytes | int | float):
            fields[field.name] = value
        else:
            fields[field.name] = [plain(item) if isinstance(item, Message) else item for item in value]
    return fields


def login() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return str(os.getuid())
