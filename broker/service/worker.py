"""A broker's place among several processes behind the same ports."""

import msgspec


class Worker(msgspec.Struct):
    """What a worker is told, on its command line."""

    number: int
    addresses: dict[str, str]
    sockets: str  # a private folder, in which workers find each other
