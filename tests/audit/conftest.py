from subprocess import CompletedProcess

import pytest

from broker.cli.main import run
from tests.support.fleet import Embedded
from tests.support.history import busy_task


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A broker that has seen one busy task. Tests must leave it as it is."""
    with Embedded(tmp_path_factory.mktemp("history")) as hub:
        hub.trace_id = busy_task(hub)
        yield hub


@pytest.fixture
def command(capsys):
    """`broker audit`, in this process."""

    def command(*arguments):
        capsys.readouterr()
        return CompletedProcess(arguments, run("audit", list(map(str, arguments))), *capsys.readouterr())

    return command
