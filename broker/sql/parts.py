"""The clauses that a query may have."""

from sqlglot import exp

from broker.sql.tokens import Rejected

_ENDINGS = {"with_", "order", "limit", "offset"}
# The parts that each kind of node may have. INTO, FOR UPDATE, ONLY, TABLESAMPLE and the like are not among them.
_PARTS: dict[type[exp.Expr], set[str]] = {
    exp.Select: {"kind", "distinct", "expressions", "from_", "joins", "where", "group", "having", "windows", "qualify"}
    | _ENDINGS,
    exp.Except: {"this", "expression", "distinct"} | _ENDINGS,  # the outline's word for every set operation
    exp.Subquery: {"this", "alias", "joins", "pivots"} | _ENDINGS,
    exp.With: {"expressions", "recursive"},
    exp.CTE: {"this", "alias", "materialized"},
    exp.Join: {"this", "on", "using", "side", "kind", "method"},
    exp.Table: {"this", "db", "catalog", "alias", "joins", "ordinality", "pivots"},
    exp.Lateral: {"this", "alias", "ordinality"},
    exp.Unnest: {"expressions", "alias", "offset"},
    exp.Values: {"expressions", "alias"},
    exp.Star: {"except_", "replace"},
}


def check_parts(node: exp.Expr) -> None:
    allowed = _PARTS.get(type(node))
    if allowed is None:
        raise Rejected(f"not allowed in a query: {node.key.upper()}")
    for part, value in node.args.items():
        if value and part not in allowed:
            raise Rejected(f"not allowed in a query: {part.strip('_').upper()}")
