"""A `sandbox` section, of a tool or of an MCP server."""

from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, model_validator

from broker.core.mcp import Sandboxed
from broker.core.sandbox import MIB, SandboxSettings
from broker.files import Fault
from broker.policy.arguments import AbsolutePath, Glob
from broker.policy.fields import NOT_BOOLEAN, Section, VariableName, given

Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Size = Annotated[ByteSize, Field(ge=1024, le=2**50), NOT_BOOLEAN]

ARGUMENTS: dict[str, dict[str, Any]] = {
    "python": {"code": {"type": "string", "description": "A whole Python program."}},
    "command": {
        "command": {
            "type": "array",
            "items": {"type": "string"},
            "minItems": 1,
            "description": "The program, then each argument.",
        }
    },
}


class SandboxModel(Section):
    workspace: AbsolutePath | None = None
    """A folder that the code sees, at the same path."""
    writable: bool = False
    protected: tuple[Glob, ...] = ()
    """Paths in the workspace that can be read, and not changed or created."""
    hidden: tuple[Glob, ...] = ()
    """The same, and what they hold is not shown."""
    read: tuple[AbsolutePath, ...] = ()
    """Further paths to see, such as a toolchain."""
    network: bool = False
    """All that the broker's machine can reach."""
    memory: Size | None = None
    processes: Annotated[int, Field(ge=1, le=100_000), NOT_BOOLEAN] | None = None
    disk: Size | None = None

    @model_validator(mode="after")
    def _has_a_workspace(self) -> Self:
        for key in ("writable", "protected", "hidden"):
            if getattr(self, key) and not self.workspace:
                raise Fault((key,), "needs `workspace`")
        return self

    def settings(self, **more: Any) -> SandboxSettings:
        sizes: dict[str, Any] = {
            name: int(size) for name, size in given(self, memory_bytes="memory", disk_bytes="disk").items()
        }
        same = ("workspace", "writable", "protected", "hidden", "read", "network", "processes", "unsafe_unconfined")
        return SandboxSettings(**given(self, *same) | sizes | more)


class ToolSandboxModel(SandboxModel):
    runs: Literal["python", "command"]
    env: dict[VariableName, Text] = Field(default_factory=dict)
    """Variables to set. The code can print them, so they are no place for a secret."""
    output: Annotated[ByteSize, Field(ge=1024, le=MIB), NOT_BOOLEAN] | None = None
    """Of what it prints, and again of the files that come back."""
    unsafe_unconfined: bool = False
    """Where isolation cannot be proved, run all the same. This makes the tool destructive."""

    def build(self, timeout_ms: int | None) -> Sandboxed:
        limits = {"time_ms": timeout_ms, "output_bytes": self.output}
        given_limits = {name: int(most) for name, most in limits.items() if most}
        return Sandboxed(self.runs, self.settings(env=self.env, **given_limits))
