"""Other projects run in environments of their own, at pinned versions, under .venv/peers/."""

import json
import subprocess
import sys
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PEERS = Path(__file__).parents[1] / ".venv" / "peers"
WORKERS = Path(__file__).with_name("workers")


def peer_python(name: str, *requirements: str) -> Path:
    """The interpreter of an environment that holds `requirements`. It is built on first use."""
    folder = PEERS / name
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists() or installed.read_text() != "\n".join(requirements):
        print(f"Installing {', '.join(requirements)}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        install = [python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements]
        subprocess.run(install, check=True, stdout=sys.stderr)
        installed.write_text("\n".join(requirements))
    return python


@contextmanager
def worker(python: Path, script: str) -> Iterator[Callable[..., Any]]:
    """Run a script of workers/. The function that this gives sends its arguments as a JSON line, and reads one back."""
    with subprocess.Popen([python, "-I", WORKERS / script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(*request: Any) -> Any:
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            if not (answer := process.stdout.readline()):
                raise RuntimeError(f"{script} stopped")
            return json.loads(answer)

        yield ask
