from contextlib import ExitStack

import pytest

from tests.support.fleet import Embedded
from tests.support.remote import TOKEN, Gateway, approve, assert_replays, policy_for
from tests.support.vendor import Vendor


@pytest.fixture(scope="module")
def running_vendor():
    with Vendor() as vendor, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAVEL_TOKEN", TOKEN)
        yield vendor


@pytest.fixture
def vendor(running_vendor):
    running_vendor.reset()
    yield running_vendor
    running_vendor.executor.released.set()


@pytest.fixture
def hub_for(tmp_path, vendor):
    """Starts an embedded broker, with the vendor's card approved."""
    with ExitStack() as stack:
        started = []

        def start(travel=None, **changes):
            hub = stack.enter_context(Embedded(tmp_path, policy_for(vendor, travel, **changes)))
            approve(hub)
            started.append(hub)
            return hub

        yield start
        for hub in started:
            assert_replays(hub)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, running_vendor):
    with Gateway(tmp_path_factory.mktemp("gateway"), running_vendor) as served:
        yield served
        assert_replays(served)
        assert not served.logged_errors()
