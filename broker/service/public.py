"""Where clients reach this broker. Never from a request's Host: we would be signing whatever a stranger sent."""

from collections.abc import Mapping

from broker.config import Config, split_address
from broker.loopback import is_loopback
from broker.service.runtime import Service


def base_url(service: Service) -> str:
    return http_url(service.workspace.config, service.addresses)


def http_url(config: Config, addresses: Mapping[str, str]) -> str:
    scheme = "https" if config.tls.enabled else "http"
    return config.public.url or f"{scheme}://{_address(config, addresses, 'http') or 'localhost'}"


def grpc_address(service: Service) -> str | None:
    config, addresses = service.workspace.config, service.addresses
    address = _address(config, addresses, "tokens") or _address(config, addresses, "mtls")
    if address and config.tls.enabled and "localhost" in config.tls.server_names:
        host, port = split_address(address)
        if host in ("127.0.0.1", "::1"):  # gRPC for Node.js 26 cannot speak TLS to a bare IP address
            address = f"localhost:{port}"
    return config.public.grpc or address


def _address(config: Config, addresses: Mapping[str, str], listener: str) -> str | None:
    if listener not in addresses:
        return None
    tls, (host, port) = config.tls, split_address(addresses[listener])
    if tls.enabled and host not in tls.server_names:
        names = [name for name in tls.server_names if "*" not in name] or [host]
        host = min(names, key=lambda name: is_loopback(name) != is_loopback(host))
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
