import time

import pytest

from broker.config import Config
from broker.identity.authenticator import Authenticator
from broker.workspace import Workspace
from tests.support.idp import IdentityProvider


@pytest.fixture
def idp():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture
def workspace(tmp_path):
    return Workspace.create(tmp_path / "state")


@pytest.fixture
async def trusting(tmp_path):
    """Makes an Authenticator from an `issuers` section."""
    made = []

    def make(**issuers):
        made.append(Authenticator(Workspace(tmp_path, Config.model_validate({"issuers": issuers}))))
        return made[-1]

    yield make
    for authenticator in made:
        await authenticator.aclose()


@pytest.fixture
def later(monkeypatch):
    """Moves the clocks that the identity modules read, and leaves the event loop's alone."""

    class Clock:
        ahead = 0

        def time(self):
            return time.time() + self.ahead

        def monotonic(self):
            return time.monotonic() + self.ahead

        def __call__(self, seconds):
            self.ahead += seconds

    clock = Clock()
    for module in ("authenticator", "jwks", "keyring", "tokens"):
        monkeypatch.setattr(f"broker.identity.{module}.time", clock)
    monkeypatch.setattr("broker.gate.credentials.time", clock)
    return clock
