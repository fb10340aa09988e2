"""Policy entries for a server's tools, for a person to classify. A draft does not load until they have."""

import json
import re
from typing import Any, NamedTuple

from broker.core.mcp_findings import hidden_text, policy_name_findings
from broker.core.policy import Policy
from broker.mcp.channel import Json
from broker.text import visible

UNCLASSIFIED = "CLASSIFY_ME"
_DESCRIPTION_CHARS = 300


class Draft(NamedTuple):
    name: str  # for the policy
    definition: Json
    hint: str
    findings: list[str]


def drafts(policy: Policy, server: str, listed: list[Json]) -> list[Draft]:
    """For each tool that the policy does not name yet."""
    known = {each.name for each in policy.served.values() if (each.server, each.kind) == (server, "tool")}
    findings = policy_name_findings(policy, {server: [tool["name"] for tool in listed]})
    taken = set(policy.tools)
    found: list[Draft] = []
    for tool in listed:
        if tool["name"] not in known:
            name = re.sub(r"[^A-Za-z0-9_-]|^-", "_", tool["name"])[:64] or "_"
            name = f"{server}_{name}"[:100] if name in taken else name
            name = f"{name}_{len(found)}" if name in taken else name
            taken.add(name)
            notes = [*findings.get((server, tool["name"]), ()), *hidden_text(tool)]
            found.append(Draft(name, tool, _hint(tool.get("annotations", {})), notes))
    return found


def _hint(annotations: Json) -> str:
    """With the protocol's own defaults, which assume the worst."""
    if annotations.get("destructiveHint", True) and not annotations.get("readOnlyHint"):
        return "destructive" if "destructiveHint" in annotations else "nothing"
    if annotations.get("openWorldHint"):
        return "external"
    return "read" if annotations.get("readOnlyHint") else "write"


def as_yaml(server: str, entry: Json | None, tools: list[Draft]) -> str:
    """Whatever the server wrote is quoted, or is in a comment on one line."""
    lines = (
        ["mcp_servers:", f"  {_quoted(server)}:", *(f"    {k}: {_quoted(v)}" for k, v in entry.items()), ""]
        if entry
        else []
    )
    lines += [
        "# Give each tool that you want a tier (read, write, external or destructive) and limits, and delete the rest.",
        "# Add `sensitive` to `returns` if it reads private data. Then list it under a role and an agent.",
        "tools:",
    ]
    for name, definition, hint, findings in tools:
        served = {"server": server, "tool": definition["name"]} if name != definition["name"] else server
        description = " ".join(definition.get("description", "").split())
        cut = "…" if len(description) > _DESCRIPTION_CHARS else ""
        lines += [
            f"  # {visible(description[:_DESCRIPTION_CHARS])}{cut}",
            *(f"  # WARNING: {visible(finding)}" for finding in findings),
            f"  {_quoted(name)}:",
            f"    mcp: {_quoted(served)}",
            f"    tier: {UNCLASSIFIED}   # the server hints at {hint}, which proves nothing",
            "    returns: [untrusted]",
        ]
        if arguments := _arguments(definition["inputSchema"]):
            lines += ["    args:", *arguments]
    return "\n".join(lines)


def _arguments(schema: Json) -> list[str]:
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not (isinstance(properties, dict) and isinstance(required, list)):
        return []  # its review says that the schema cannot be used
    return [
        f"      {_quoted(name)}: {{{'' if name in required else 'optional: true'}}}"
        for name in properties
        if re.fullmatch(r"[\w$@:-]+", name, re.ASCII)
    ]


def _quoted(value: Any) -> str:
    is_plain = isinstance(value, str) and re.fullmatch(
        r"(?!(?i:true|false|null|yes|no|on|off)$)[A-Za-z_][\w-]*", value, re.ASCII
    )
    return value if is_plain else json.dumps(value)
