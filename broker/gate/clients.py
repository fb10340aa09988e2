"""What every client of the broker shares: connecting, closing and the two styles."""

import os
from collections.abc import Sequence
from typing import ClassVar, Self

from broker.errors import InputError
from broker.gate.credentials import Credentials
from broker.gate.link import ANSWER_SECONDS, Link, Transport
from broker.text import bare_token
lazy from broker.gate.channel import Channel

Addresses = str | Sequence[str]


class Client:
    BLOCKING: ClassVar[bool] = False

    def __init__(self, transport: Transport, timeout: float = ANSWER_SECONDS) -> None:
        self._link = Link(transport, blocking=self.BLOCKING, timeout=timeout)

    def close(self) -> None:
        self._link.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class AgentClient(Client):
    @classmethod
    def connect(
        cls,
        address: Addresses,
        credentials: str | os.PathLike[str] | Credentials,
        *,
        timeout: float = ANSWER_SECONDS,
        tls: bool = True,
    ) -> Self:
        """`credentials` is a folder from `broker agent enroll`. Several addresses are tried in turn.

        A request that has no answer within `timeout` seconds is refused.
        """
        loaded = credentials if isinstance(credentials, Credentials) else Credentials.load(os.fspath(credentials))
        if not (loaded.certificate or loaded.token()):
            raise InputError("an agent's credentials need a certificate with its key, or a token file")
        return cls(Channel(_listed(address), loaded, loaded.token, tls, resends=True), timeout)


class PersonClient(Client):
    @classmethod
    def connect(
        cls,
        address: Addresses,
        token: str,
        *,
        ca: str | os.PathLike[str] | None = None,
        timeout: float = ANSWER_SECONDS,
        tls: bool = True,
    ) -> Self:
        """`address` is the token port, and `token` a person's own. `ca` is needed unless a public CA vouches."""
        trust = Credentials(ca=None if ca is None else os.fspath(ca))
        return cls(Channel(_listed(address), trust, lambda: bare_token(token), tls), timeout)


def _listed(address: Addresses) -> Sequence[str]:
    return [address] if isinstance(address, str) else address
