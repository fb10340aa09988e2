"""A server's definitions: what is pinned, and what a client is shown of an approved one."""

from collections import Counter
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from broker.core import schemas
from broker.core.documents import canonical, document_hash
from broker.core.mcp import Sighting
from broker.core.policy import Tier, Tool
from broker.core.reasons import Reason, Refusal

MAX_DEFINITION_BYTES = 256 * 1024

Json = dict[str, Any]


def sightings(listed: list[Json], wanted: set[str]) -> dict[str, Sighting]:
    """The whole of each wanted definition, hashed."""
    counts, seen = Counter(entry["name"] for entry in listed), {}
    for entry in listed:
        if (name := entry["name"]) in wanted:
            try:
                document = canonical(entry)
                fault = f"more than {MAX_DEFINITION_BYTES} bytes" if len(document) > MAX_DEFINITION_BYTES else ""
            except ValueError, OverflowError:
                document, fault = b"", "a number or a character that JSON cannot carry"
            if counts[name] > 1:
                fault = "the server lists this name more than once"
            seen[name] = Sighting(fault=fault) if fault else Sighting(document, document_hash(document))
    return seen


def hints(tool: Tool) -> Json:
    """From the policy. Clients skip their own prompts on these, so a server's word is not passed on."""
    return {
        "readOnlyHint": tool.tier is Tier.READ,
        "destructiveHint": tool.tier is Tier.DESTRUCTIVE,
        "openWorldHint": tool.tier is Tier.EXTERNAL,
    }


class Definition:
    """An approved tool or prompt."""

    def __init__(self, document: str) -> None:
        self.members: Json = msgspec.json.decode(document)

    @cached_property
    def _arguments(self) -> schemas.Schema | ValueError:
        listed = self.members.get("arguments", [])
        of_prompt = {
            "properties": {argument["name"]: {"type": "string"} for argument in listed},
            "required": [argument["name"] for argument in listed if argument.get("required")],
        }
        return _compiled(self.members.get("inputSchema", of_prompt), closed=True)

    @cached_property
    def _output(self) -> schemas.Schema | ValueError | None:
        return _compiled(self.members["outputSchema"], closed=False) if "outputSchema" in self.members else None

    def faults(self, tool: Tool) -> list[str]:
        """Why calls could not be checked. The policy's own schemas stand in for those that cannot be read."""
        pairs = (
            ("inputSchema", self._arguments, "schema", tool.schema),
            ("outputSchema", self._output, "result", tool.result),
        )
        return [
            f"its {member} cannot be used ({theirs}); give the tool a `{key}` in the policy"
            for member, theirs, key, ours in pairs
            if isinstance(theirs, ValueError) and ours is None
        ]

    def check_arguments(self, args: Json) -> None:
        """The SDK's server checks none, and nor may the one behind us."""
        if isinstance(self._arguments, schemas.Schema) and (problem := self._arguments.problem(args)):
            fault = f"{problem[0] or 'the argument object'} {problem[1]}"
            raise Refusal(Reason.INVALID_ARGUMENTS, fault, hint=f"{fault}.")

    def output_problem(self, result: Json) -> str | None:
        if self._output is not None and "structuredContent" not in result:
            return "the tool has an output schema, and gave no structured content"
        if isinstance(self._output, schemas.Schema) and (problem := self._output.problem(result["structuredContent"])):
            return f"structured content: {' '.join(problem).strip()}"
        return None

    def shown(self, tool: Tool) -> Json:
        """Under the policy's name. Icons and `_meta` stay behind, since a client may fetch or act on them."""
        members = self.members
        shown = {"name": tool.name} | {key: members[key] for key in ("title", "description") if key in members}
        if "inputSchema" not in members:
            return shown | {"arguments": [a for a in members.get("arguments", []) if a["name"] not in tool.inject]}
        # A client is not handed a schema that we could not check, such as one that would have it fetch a URL.
        usable = members["inputSchema"] if isinstance(self._arguments, schemas.Schema) else tool.schema
        schema = _without_header_marks(usable) | {"type": "object"}
        if tool.inject:
            schema["properties"] = {k: v for k, v in schema.get("properties", {}).items() if k not in tool.inject}
            schema["required"] = [name for name in schema.get("required", []) if name not in tool.inject]
        if isinstance(self._output, schemas.Schema) and not tool.redact:  # a masked field may not fit its type
            shown["outputSchema"] = members["outputSchema"]
        return shown | {"inputSchema": schema, "annotations": hints(tool)}


definition_of = lru_cache(maxsize=4096)(Definition)


def _compiled(schema: Json, *, closed: bool) -> schemas.Schema | ValueError:
    try:
        return schemas.Schema(schema, closed=closed)
    except ValueError as error:
        return error


def _without_header_marks(schema: Any) -> Any:
    """Those are for the way to the server. The gateway decides from the body alone."""
    if not isinstance(schema, dict):
        return schema
    bare = {key: value for key, value in schema.items() if key != "x-mcp-header"}
    if isinstance(bare.get("properties"), dict):
        bare["properties"] = {name: _without_header_marks(each) for name, each in bare["properties"].items()}
    return bare
