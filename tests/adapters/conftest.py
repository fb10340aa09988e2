import itertools

import pytest

from tests.adapters.stage import POLICY, Stage
from tests.support.fleet import Embedded

_tenants = itertools.count()


@pytest.fixture(scope="module")
def shared_hub(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("hub"), POLICY) as hub:
        yield hub


@pytest.fixture
def stage(shared_hub):
    """Each test has a tenant of its own, and so its own breakers, conversations and approvals."""
    return Stage(shared_hub, f"tenant-{next(_tenants)}")
