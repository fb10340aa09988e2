"""Replays a SQL query. Today's guard may rewrite or refuse it otherwise than the revision that decided on it did."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from broker.audit.replay.run import Run, require
from broker.core import jsontext, proposals
from broker.core.limits import ArgumentLimits, Arguments
from broker.core.policy import Tool
from broker.core.proposals import Proposal
from broker.core.reasons import Refusal
from broker.core.rulebook import Rulebook
from broker.core.sql import SqlSettings
from broker.sql.dialects import dialect_named
from broker.sql.statement import is_one_statement


def propose(run: Run, tool: Tool, asked: Arguments, ran: Arguments) -> Proposal:
    """Stands in for `proposals.propose`. Another revision of the guard excuses the query, and no other check."""
    chain, sql = run.chain, tool.sql
    if sql is None or _is_todays(run, sql):
        return proposals.propose(chain, tool.name, asked)
    with suppress(Refusal):
        proposal = proposals.propose(chain, tool.name, asked)
        if proposal.args[sql.argument] == ran[sql.argument]:
            return proposal
    access = chain.authority.rulebook(chain.permissions()).access
    unguarded = Rulebook({tool.name: msgspec.structs.replace(tool, sql=None)}, access)
    args = unguarded.check(tool.name, asked, chain.facts()) | {sql.argument: ran[sql.argument]}
    _excuse(run, sql, ran[sql.argument])
    return Proposal(tool, args, jsontext.encode(args), "")


def compare(run: Run, sql: SqlSettings, fitting: Iterable[ArgumentLimits], asked: str, ran: str) -> None:
    """For a call whose other arguments cannot all be read."""
    guards = (sql.guard(limits.by_name[sql.argument].tables or ()) for limits in fitting)
    verdicts = (guard.check(asked, run.chain.task.user.tenant) for guard in guards)
    if not any(verdict.allowed and verdict.sql == ran for verdict in verdicts):
        require(not _is_todays(run, sql), "the query that ran is not one that the guard gives")
        _excuse(run, sql, ran)


def _is_todays(run: Run, sql: SqlSettings) -> bool:
    """The first revision was not recorded."""
    return run.facts.get("guard") == sql.revision()


def _excuse(run: Run, sql: SqlSettings, ran: str) -> None:
    require(is_one_statement(ran, dialect_named(sql.dialect)), "what ran is no query that any guard gives")
    run.cannot(
        f"the query of {run.facts['tool']}: another revision of the SQL guard allowed it, and this one refuses it or "
        "rewrites it differently"
    )
