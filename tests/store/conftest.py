import pytest

from broker.store import Store, open_backend
from tests.support.postgres import new_store


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    return new_store() if request.param == "postgres" else str(tmp_path / "broker.db")


@pytest.fixture
async def open_store(url):
    """Each call is another broker's view of the same database."""
    opened = []

    def open_one(clock=None, through=url):
        opened.append(Store(open_backend(through), clock))
        return opened[-1]

    yield open_one
    for store in opened:
        await store.close()


@pytest.fixture
async def store(open_store):
    opened = open_store()
    await opened.run(lambda ledger: None)
    return opened
