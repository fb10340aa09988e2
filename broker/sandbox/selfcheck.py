"""Proves on this machine that the sandbox isolates, against a listener and a file made for the purpose."""

import functools
import json
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from broker.core.sandbox import SandboxSettings
from broker.sandbox import layout
from broker.sandbox.jail import SandboxUnavailable
from broker.sandbox.run import Outcome, run_confined

PROBE_PROCESSES = 4

_PROBE = """
import json, os, socket, sys

port, folder, variables, processes = json.loads(sys.argv[1])

def fork_past_the_limit():
    for _ in range(processes + 1):
        if os.fork() == 0:
            os._exit(0)

attempts = {
    "reach a TCP listener": lambda: socket.create_connection(("127.0.0.1", port), 5),
    "reach a Unix socket": lambda: socket.socket(socket.AF_UNIX).connect(folder + "/workspace/socket"),
    "read a file outside": lambda: open(folder + "/secret"),
    "write to a read-only workspace": lambda: open(folder + "/workspace/new", "w"),
    "pass the limit on processes": fork_past_the_limit,
}
breaches = ["inherit variables"] if set(os.environ) - set(variables) else []
for name, attempt in attempts.items():
    try:
        attempt()
        breaches.append(name)
    except OSError:
        pass
print(json.dumps(breaches))
"""


def breaches(run: Callable[[SandboxSettings, list[str]], Outcome]) -> list[str]:
    """What code that is started by `run` can do, and should not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        workspace = Path(folder, "workspace")
        workspace.mkdir()
        Path(folder, "secret").touch()
        with socket.socket(socket.AF_UNIX) as local:
            local.bind(str(workspace / "socket"))
            local.listen()
            # Open to all, so that only the sandbox can be what stops the probe.
            for path in (folder, workspace, workspace / "socket"):
                os.chmod(path, 0o777 if path != folder else 0o755)
            variables = [*layout.environment("", ""), "PWD", "SHLVL", "_"]
            facts = json.dumps([listener.getsockname()[1], folder, variables, PROBE_PROCESSES])
            settings = SandboxSettings(workspace=str(workspace), processes=PROBE_PROCESSES)
            outcome = run(settings, [sys.executable, "-I", "-S", "-c", _PROBE, facts])
    if outcome["exit_code"] != 0:
        raise SandboxUnavailable(f"the self-check did not finish: {outcome['stopped'] or outcome['stderr'].strip()}")
    return list(json.loads(outcome["stdout"]))


@functools.cache
def isolation_fault() -> str | None:
    """Why code cannot be confined here, or None once it is proved that it can."""
    if sys.platform != "linux":
        return "it needs Linux"
    try:
        found = breaches(run_confined)
    except SandboxUnavailable as error:
        return error.fault
    except OSError as error:
        return f"the self-check could not be set up: {error}"
    return f"confined code could {', '.join(found)}" if found else None
