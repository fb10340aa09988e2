"""Every test here runs as the user who runs the suite, and, when that is root, again as an ordinary user."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import pytest

import broker
from broker.sandbox import Sandbox, SandboxSettings
from tests.sandbox.needs import lacking, need_sandbox

ORDINARY_USER = 61234
PYTHON = Path(sys.executable).resolve()  # without the virtual environment

RUN_AS_ANOTHER_USER = """
import json, sys, types
for name in ("broker", "broker.core"):  # without the rest of the package, or its dependencies
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [sys.path[0] + "/" + name.replace(".", "/")]
import msgspec
from broker.sandbox import Sandbox, SandboxSettings
settings, tool, argument = json.load(sys.stdin)
print(json.dumps(getattr(Sandbox(msgspec.convert(settings, SandboxSettings)), tool)(argument)))
"""


@pytest.fixture(scope="session")
def readable_copy():
    if not all(folder.stat().st_mode & stat.S_IXOTH for folder in PYTHON.parents):
        lacking(f"an ordinary user cannot reach {PYTHON}")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for package in (broker, msgspec):
            shutil.copytree(package.__path__[0], Path(folder, package.__name__))
        Path(folder, "run.py").write_text(RUN_AS_ANOTHER_USER)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder


@pytest.fixture
def isolation():
    need_sandbox()


@pytest.fixture
def host():
    """A folder on the host, outside any sandbox, with an empty `workspace` in it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "workspace").mkdir(0o700)
        yield Path(folder)


@pytest.fixture(params=["this user", "an ordinary user"] if os.geteuid() == 0 else ["this user"])
def run(request, host, isolation):
    """Runs Python source, or a list of arguments, under the given settings."""

    def run(code, **settings):
        tool = "run_python" if isinstance(code, str) else "run_command"
        settings = json.loads(json.dumps(settings, default=str))
        if request.param == "this user":
            return getattr(Sandbox(msgspec.convert(settings, SandboxSettings)), tool)(code)
        subprocess.run(["chown", "-hR", f"{ORDINARY_USER}:{ORDINARY_USER}", host], check=True)
        done = subprocess.run(
            [PYTHON, "-E", f"{request.getfixturevalue('readable_copy')}/run.py"],
            input=json.dumps([settings, tool, code]),
            user=ORDINARY_USER,
            group=ORDINARY_USER,
            extra_groups=[],
            cwd="/",
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
