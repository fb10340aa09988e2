"""A server's resources. They have no definition to pin, so their addresses are its own words, like any result."""

import re
from typing import Any
from urllib.parse import unquote

from broker.core import budget, labels
from broker.core.chain import Chain
from broker.core.proposals import ONE_CALL
from broker.core.reasons import Reason, Refusal
from broker.core.records import Kind

MAX_URI_CHARS = 4096
_DECODINGS = 3  # as typed, as a server decodes it, and as one that decodes twice
_UP = re.compile(r"(?:^|[/\\:=])\.\. *(?:$|[/\\?#;&])")


def check_address(args: dict[str, Any]) -> None:
    """A limit judges an address as it is written, so it must not lead somewhere else once it is resolved."""
    if args.keys() != {"uri"} or not isinstance(uri := args["uri"], str) or len(uri) > MAX_URI_CHARS:
        raise Refusal(Reason.INVALID_ARGUMENTS, f"a resource is read by a `uri` of up to {MAX_URI_CHARS} characters")
    for _ in range(_DECODINGS):
        if _UP.search(uri) or not uri.isprintable():  # URL parsers drop tabs and line breaks
            raise Refusal(Reason.ARGUMENT_NOT_ALLOWED, "uri: `..` or a control character", hint="Change uri.")
        uri = unquote(uri)


def admit_listing(chain: Chain, name: str) -> None:
    """Being shown addresses costs a call, and brings the labels that reading one would."""
    if (tool := chain.authority.rulebook(chain.permissions()).tools.get(name)) is None:
        raise Refusal(Reason.TOOL_NOT_ALLOWED, "the grant does not include this tool")
    budget.check(chain, ONE_CALL)
    budget.charge(chain, ONE_CALL)
    labels.add(chain, tool.returns)
    facts = {"tool": name, "policy": chain.authority.policy.digest, "adds_labels": sorted(tool.returns)}
    chain.record(Kind.RESOURCES_LISTED, facts)
