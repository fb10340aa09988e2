"""`broker breaker`."""

from typing import Annotated

import typer

from broker.cli.output import JsonOption, command_group, print_done, print_json, print_table
from broker.cli.session import plain, with_admin
from broker.core.reasons import Reason, Refusal
from broker.gate.blocking import Admin
from broker.text import moment

app = command_group("List and reset circuit breakers. There is one for each peer and tenant.")


@app.command("list")
@with_admin
def list_breakers(admin: Admin, as_json: JsonOption = False) -> None:
    """List the breakers of peers that have ever failed."""
    breakers = admin.breakers()
    if as_json:
        print_json({"breakers": [plain(breaker) for breaker in breakers]})
    elif not breakers:
        print("No peer has failed.")
    else:
        rows = [[each.peer, each.tenant, each.state, each.failures, moment(each.opened_at)] for each in breakers]
        print_table(["PEER", "TENANT", "STATE", "FAILURES", "LAST OPENED"], rows)


@app.command()
@with_admin
def reset(
    admin: Admin,
    peer: str,
    tenant: Annotated[str, typer.Option(help="Only in this tenant, not in all that you operate.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Close a peer's breaker, so that it is given work again."""
    tenants = [each.tenant for each in admin.breakers() if each.peer == peer and tenant in ("", each.tenant)]
    if not tenants:
        raise Refusal(Reason.NOT_FOUND, f"{peer} has no breaker; `broker breaker list` shows those that there are")
    for each in tenants:
        admin.reset_breaker(peer, tenant=each)
    message = f"Closed the breaker of {peer} in tenant {', '.join(tenants)}."
    print_done(message, as_json, peer=peer, state="closed", tenants=tenants)
