"""The demo's child processes, each spoken to in lines of JSON."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from broker.core.reasons import Reason, Refusal

STOP_SECONDS = 15


class Process:
    def __init__(self, name: str, logs: Path, module: str, *arguments: str | Path) -> None:
        self.name = name
        self._log = logs / f"{name}.log"
        command = [sys.executable, "-P", "-m", module, *arguments]  # -P: import nothing from the current folder
        with self._log.open("w") as log:
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)

    def send(self, message: dict[str, Any]) -> None:
        if pipe := self._child.stdin:
            with suppress(BrokenPipeError):  # `receive` says why
                pipe.write(json.dumps(message).encode() + b"\n")
                pipe.flush()

    def receive(self) -> dict[str, Any]:
        line = self._child.stdout.readline() if self._child.stdout else b""
        if not line:
            last_words = "\n".join(self._log.read_text(errors="replace").splitlines()[-12:])
            raise Refusal(Reason.INTERNAL, f"the demo's {self.name} process has ended:\n{last_words}")
        message: dict[str, Any] = json.loads(line)
        return message

    def stop(self) -> None:
        self._child.terminate()
        try:
            self._child.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
