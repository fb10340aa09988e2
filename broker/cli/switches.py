"""The commands that `broker agent` and `broker user` have in common."""

from typing import Annotated

import typer

from broker.cli.output import JsonOption, print_done, print_json, print_table
from broker.cli.session import plain, with_admin
from broker.gate.blocking import Admin

Who = Annotated[str, typer.Argument(metavar="NAME")]
Tenant = Annotated[str, typer.Option(help="If not your own. An operator of all tenants disables an agent in all.")]
Note = Annotated[str, typer.Option(help="For the audit record.")]


def add_commands(app: typer.Typer, what: str) -> None:
    @app.command()
    @with_admin
    def disable(admin: Admin, who: Who, tenant: Tenant = "", note: Note = "", as_json: JsonOption = False) -> None:
        """End all of its grants at once, on every broker, and refuse new ones."""
        done = admin.disable(**{what: who.strip()}, tenant=tenant.strip(), note=note)
        message = f"{who} is disabled in {_where(done.tenant)}. Grants ended: {done.grants_ended}."
        if done.hint:
            message += f" But {done.hint}"
        print_done(message, as_json, disabled=who, **plain(done))

    @app.command()
    @with_admin
    def enable(admin: Admin, who: Who, tenant: Tenant = "", note: Note = "", as_json: JsonOption = False) -> None:
        """Allow new grants again. Those that ended stay ended."""
        done = admin.enable(**{what: who.strip()}, tenant=tenant.strip(), note=note)
        print_done(f"{who} is enabled in {_where(done.tenant)}.", as_json, enabled=who, tenant=done.tenant)

    @app.command("disabled")
    @with_admin
    def listing(admin: Admin, as_json: JsonOption = False) -> None:
        """List those that are disabled."""
        found = [entry for entry in admin.disabled() if entry.what == what]
        if as_json:
            print_json(list(map(plain, found)))
        else:
            print_table([what.upper(), "WHERE", "BY"], [[each.name, _where(each.tenant), each.by] for each in found])


def _where(tenant: str) -> str:
    return f"tenant {tenant}" if tenant else "all tenants"
