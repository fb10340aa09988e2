from contextlib import ExitStack

import pytest

from tests.support.environment import forget_outside_servers
from tests.support.fleet import Embedded, policy_with

forget_outside_servers()


@pytest.fixture
def hub_with(tmp_path):
    """Starts an embedded broker on the test policy with some changes."""
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(Embedded(tmp_path, policy_with(**changes)))


@pytest.fixture
def hub(hub_with):
    return hub_with()
