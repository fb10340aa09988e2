"""Left to itself, libpq neither requires TLS nor checks who answers."""

import os
from collections.abc import Mapping
from typing import Any

from broker.loopback import is_loopback


def tls_default(settings: Mapping[str, Any]) -> dict[str, str]:
    """The setting that verifies a server on another machine, unless the operator has chosen a mode."""

    def given(name: str) -> str:
        return str(settings.get(name) or os.environ.get(f"PG{name.upper()}", ""))

    hosts = (given("hostaddr") or given("host")).split(",")
    # A service file may name any host, and its own `sslmode` cannot be seen from here.
    is_local = not given("service") and all(host[:1] in ("", "/", "@") or is_loopback(host) for host in hosts)
    return {} if is_local or given("sslmode") else {"sslmode": "verify-full"}
