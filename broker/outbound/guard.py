"""Where the broker may connect. A vendor controls its own DNS, so the rule is applied to addresses, not names."""

import ipaddress
import socket
import urllib.request
from contextlib import suppress

from broker.core.remote import Egress

# IPv6 ranges whose last 32 bits are the IPv4 address that the packet ends up at.
_CARRY_IPV4 = tuple(map(ipaddress.IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96")))
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
# Python calls parts of the first two public, such as the anycast address of the nearest NAT or firewall.
# The last is a cloud's host agent.
_NOT_PUBLIC = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "2001::/23", "168.63.129.16/32")))


class OutboundError(Exception):
    """A request failed. `sent` is false only when the peer cannot have acted on it."""

    def __init__(self, detail: str, *, sent: bool = True) -> None:
        super().__init__(detail)
        self.sent = sent


class Throttled(OutboundError):
    """The peer wants to be asked less often."""


class Blocked(OSError):
    """An OSError, so that a client goes on to a name's next address."""


def check_address(text: str, egress: Egress, *, encrypted: bool) -> None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise Blocked(f"{text} is not an address in its usual form") from None
    loopback = address.is_loopback
    if any(address in network for network in _CARRY_IPV4):
        address = ipaddress.IPv4Address(address.packed[-4:])
    if loopback and address.is_loopback:
        if not egress.allow_loopback:
            raise Blocked(f"{text} is a loopback address, and allow_loopback is not set")
    elif not encrypted:
        raise Blocked(f"plain HTTP may go only to loopback, not to {text}")
    elif not _is_public(address) and not any(address in ipaddress.ip_network(each) for each in egress.allow_networks):
        raise Blocked(f"{text} is not a public address, and is not in allow_networks")


def written_address(host: str) -> str | None:
    """The address that a host spells out, in any form that a proxy might take, such as 0x7f.1."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(host))
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host.removesuffix(".")))
    return None


def _is_public(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    routed = address.version == 4 or address in _GLOBAL_UNICAST
    return routed and address.is_global and not address.is_multicast and not any(address in n for n in _NOT_PUBLIC)


def proxy_for(host: str) -> str | None:
    """The company's proxy for HTTPS to this host, from HTTPS_PROXY and NO_PROXY."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if not proxy or host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
