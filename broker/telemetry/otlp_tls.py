"""Has the OTLP exporter verify a collector as the broker verifies the other servers that it calls."""

import os
from typing import Any

from requests import Session
from requests.adapters import HTTPAdapter
from urllib3.util import create_urllib3_context

from broker.identity import client_tls

_PROVIDERS = [f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{signal}CREDENTIAL_PROVIDER" for signal in ("", "TRACES_")]


def collector_session() -> Session | None:
    """None leaves the exporter to use the session of a credential provider, which ours would displace."""
    if any(map(os.environ.get, _PROVIDERS)):
        return None
    session = _Session()
    session.mount("https://", _TolerantAdapter())
    return session


class _Session(Session):
    def request(self, *args: Any, **options: Any) -> Any:
        """The exporter sets the collector's CA on the session, where REQUESTS_CA_BUNDLE would overrule it."""
        options.setdefault("verify", self.verify)
        return super().request(*args, **options)


class _TolerantAdapter(HTTPAdapter):
    def __init__(self) -> None:
        super().__init__()
        # It trusts nobody yet: urllib3 loads the authorities and the client certificate that the exporter was given.
        self._context = client_tls.tolerant(create_urllib3_context())

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **options)
        return host, {**pool, "ssl_context": self._context}
