import textwrap
from pathlib import Path

import pytest
import yaml

from broker.cli.main import run
from broker.core.permissions import narrow, root_permissions
from broker.core.rulebook import Rulebook
from broker.policy import load_policy


@pytest.fixture(scope="session")
def example_path():
    return Path(__file__).with_name("example.yaml")


@pytest.fixture(scope="session")
def example(example_path):
    return load_policy(example_path)


@pytest.fixture
def write(tmp_path):
    """Save text, bytes or JSON values as a YAML file."""

    def save(content, name="policy.yaml"):
        if not isinstance(content, str | bytes):
            content = yaml.safe_dump(content)
        path = tmp_path / name
        path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def rulebook(write):
    """The rulebook for one tool `t`, as it reaches the gate. `entries` are the role's, then each agent's."""

    def build(tool, *entries):
        role, *agents = entries or (["t"], {"tools": ["t"]})
        names = [f"a{depth}" for depth in range(len(agents))]
        document = {
            "version": 1,
            "tools": {"t": {"tier": "read", "returns": [], **tool}},
            "roles": {"r": {"tools": role, "agents": names}},
            "agents": {
                name: {"entry": True, "delegates_to": names, **agent} for name, agent in zip(names, agents, strict=True)
            },
        }
        policy = load_policy(write(document))
        permissions = root_permissions(policy, ["r"], names[0])
        for name in names[1:]:
            permissions = narrow(policy, permissions, name, None)
        return Rulebook.decode(Rulebook.build(policy, permissions).encode())

    return build


@pytest.fixture
def command(capsys):
    """Run `broker policy ...`, giving its exit status and what it printed."""

    def call(*arguments):
        try:
            status = run("policy", list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, capsys.readouterr().out

    return call
