import pytest

from tests.console import support


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with support.Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def running_chromium():
    """Not for the session: Playwright keeps an event loop in this thread, which would break async tests."""
    with support.chromium() as chromium:
        yield chromium


@pytest.fixture
def browser(running_chromium):
    yield running_chromium
    complaints = list(running_chromium.complaints)
    running_chromium.close_pages()
    assert complaints == []
