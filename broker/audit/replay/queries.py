"""Replays a SQL query. Today's guard may rewrite or refuse it otherwise than the revision that decided on it did.

Which revision that was is the log's own claim. So it excuses only the spelling: what ran must be within the grant.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from broker.audit.replay.run import Finding, Run, Violation, require
from broker.core import jsontext, proposals
from broker.core.limits import ArgumentLimits, Arguments
from broker.core.policy import Tool
from broker.core.proposals import Proposal
from broker.core.reasons import Refusal
from broker.core.rulebook import Rulebook
from broker.core.sql import SqlSettings
lazy from broker.sql.confinement import require_confined
lazy from broker.sql.tokens import Rejected

# By dialect: the revisions that read a column that is named like its table by its bare name, and what came of it.
_BARE_NAMESAKE = {
    "bigquery": (("1",), "read every column of {}, hidden ones included"),
    "postgres": (("1", "2"), "read every column of {}, hidden ones included, if that table had no such column"),
}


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
    args = unguarded.check(tool.name, asked, chain.facts())
    _excuse(run, sql, [limits for limits in access[tool.name] if limits.allows(args)], ran[sql.argument])
    args = args | {sql.argument: ran[sql.argument]}
    return Proposal(tool, args, jsontext.encode(args), "")


def compare(run: Run, sql: SqlSettings, fitting: Sequence[ArgumentLimits], asked: str, ran: str) -> None:
    """For a call whose other arguments cannot all be read."""
    guards = (sql.guard(limits.by_name[sql.argument].tables or ()) for limits in fitting)
    verdicts = (guard.check(asked, run.chain.task.user.tenant) for guard in guards)
    if not any(verdict.allowed and verdict.sql == ran for verdict in verdicts):
        require(not _is_todays(run, sql), "the query that ran is not one that the guard gives")
        _excuse(run, sql, fitting, ran)


def _is_todays(run: Run, sql: SqlSettings) -> bool:
    return run.facts.get("guard") == sql.revision()


def _excuse(run: Run, sql: SqlSettings, fitting: Sequence[ArgumentLimits], ran: str) -> None:
    revision = str(run.facts.get("guard", "1"))  # the first was not recorded
    problem = ""
    for limits in fitting:
        guard = sql.guard(limits.by_name[sql.argument].tables or ())
        try:
            exposed = ", ".join(
                ".".join(each.path) for each in require_confined(guard, ran, run.chain.task.user.tenant)
            )
        except Rejected as rejected:
            problem = rejected.args[0]
            continue
        if exposed:
            flawed, effect = _BARE_NAMESAKE[guard.dialect.name]
            require(revision.partition(",")[0] in flawed, f"the query that ran may read every column of {exposed}")
            warning = (
                f"A query {effect.format(exposed)}. The log blames revision {revision:.40} of the SQL guard, which "
                "had that flaw for a column named like its table. Only the log says that this revision was in use"
            )
            run.warnings.append(Finding(run.record.seq, run.record.kind, warning))
        run.cannot(
            f"the query of {run.facts['tool']}: another revision of the SQL guard ({revision:.40}) is said to have "
            "allowed it, and this one refuses it or rewrites it differently. What ran is within the grant's columns, "
            f"rows and functions{', but for the warning' * bool(exposed)}; that the agent asked for it is not shown"
        )
        return
    raise Violation(f"what ran is no query that any guard gives, up to this release's: {problem}")
