"""`Audit` for code that is not async. It holds no logic."""

from broker.audit import client
from broker.gate.blocking import _blocking


class Audit:
    def __init__(self, twin: client.Audit) -> None:
        self._twin = twin

    trace = _blocking(client.Audit.trace)
    tree = _blocking(client.Audit.tree)
    search = _blocking(client.Audit.search)
    count = _blocking(client.Audit.count)
    checkpoint = _blocking(client.Audit.checkpoint)
    public_key = _blocking(client.Audit.public_key)
    evidence = _blocking(client.Audit.evidence)
    erase = _blocking(client.Audit.erase)
