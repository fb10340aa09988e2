"""The two tools, in the shape that `gate.call` runs."""

import sys

from broker.core.reasons import Reason, Refusal
from broker.core.sandbox import SandboxSettings
from broker.sandbox.jail import SandboxUnavailable
from broker.sandbox.run import Outcome, run_confined, run_unconfined
from broker.sandbox.selfcheck import isolation_fault

MAX_COMMAND_BYTES = 128_000  # just under what Linux takes in one argument


class Sandbox:
    """Raises SandboxUnavailable where isolation cannot be proved. Each run starts from a fresh file system."""

    def __init__(self, settings: SandboxSettings | None = None) -> None:
        self.settings = settings or SandboxSettings()
        fault = isolation_fault()
        if fault is not None and not self.settings.unsafe_unconfined:
            raise SandboxUnavailable(fault)
        self._run = run_confined if fault is None else run_unconfined

    def run_python(self, code: str) -> Outcome:
        """Run a Python program. Files that it saves in the folder $OUTPUT_DIR come back."""
        if not isinstance(code, str):
            raise Refusal(Reason.INVALID_ARGUMENTS, "code is not text", hint="Give `code` as a string.")
        return self._run(self.settings, [sys.executable], code.encode(errors="replace"))

    def run_command(self, command: list[str]) -> Outcome:
        """Run a program with a list of arguments, and no shell. Files that it saves in $OUTPUT_DIR come back."""
        if not (isinstance(command, list) and command and all(isinstance(part, str) for part in command)):
            hint = "Give `command` as a list of strings: the program, then each argument."
            raise Refusal(Reason.INVALID_ARGUMENTS, "command is not a list of strings", hint=hint)
        text = " ".join(command)
        encoded = text.encode(errors="replace")
        if len(encoded) > MAX_COMMAND_BYTES:
            raise Refusal(Reason.TOO_LARGE, f"the command is over {MAX_COMMAND_BYTES} bytes", hint="Shorten it.")
        if "\0" in text or encoded.decode() != text:
            raise Refusal(Reason.INVALID_ARGUMENTS, "command holds NUL or a lone surrogate", hint="Send plain text.")
        return self._run(self.settings, command)
