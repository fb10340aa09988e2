"""Where clients reach this broker. Never from a request's Host: we would be signing whatever a stranger sent."""

from broker.config import split_address
from broker.core.addresses import is_loopback
from broker.service.runtime import Service


def base_url(service: Service) -> str:
    config = service.workspace.config
    scheme = "https" if config.tls.enabled else "http"
    return config.public.url or f"{scheme}://{_address(service, 'http') or 'localhost'}"


def grpc_address(service: Service) -> str | None:
    return service.workspace.config.public.grpc or _address(service, "tokens") or _address(service, "mtls")


def _address(service: Service, listener: str) -> str | None:
    if listener not in service.addresses:
        return None
    tls, (host, port) = service.workspace.config.tls, split_address(service.addresses[listener])
    if tls.enabled and host not in tls.server_names:
        names = [name for name in tls.server_names if "*" not in name] or [host]
        host = min(names, key=lambda name: is_loopback(name) != is_loopback(host))
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
