"""Outgoing HTTP. A URL that an account has set may not reach private addresses unless the operator allows it."""

import ipaddress
import socket
from collections.abc import Callable

import aiohttp
from aiohttp.abc import AbstractResolver

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
PRIVATE_ADDRESS_MESSAGE = (
    "the address is private or reserved, and this server connects to such addresses only with "
    "RUNGUARD_ALLOW_PRIVATE_URLS=true"
)


class PrivateAddressError(OSError):
    def __init__(self) -> None:
        super().__init__(None, PRIVATE_ADDRESS_MESSAGE)


def is_public(address: str) -> bool:
    try:
        ip = ipaddress.ip_address(address.partition("%")[0])
    except ValueError:
        return False
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    is_site_local = isinstance(ip, ipaddress.IPv6Address) and ip.is_site_local
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or is_site_local)


def is_plainly_private(host: str) -> bool:
    """For an early warning only. The address that a name resolves to is checked when connecting."""
    try:
        return not is_public(str(ipaddress.ip_address(host)))
    except ValueError:
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"


def refused_as_private(error: BaseException) -> bool:
    """Whether a failed request was stopped by the address guard, which no retry will change."""
    return PRIVATE_ADDRESS_MESSAGE in str(error)


class Egress:
    """Shared connection pools. Callers set their own timeouts, and must not follow redirects."""

    def __init__(self, allow_private: bool, resolver: Callable[[], AbstractResolver] | None = None) -> None:
        self._allow_private = allow_private
        self._resolver = resolver
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def session(self, *, trusted: bool) -> aiohttp.ClientSession:
        """`trusted` is for URLs that the operator has set."""
        guarded = not (trusted or self._allow_private)
        if guarded not in self._sessions:
            connector = aiohttp.TCPConnector(
                limit=0,
                resolver=self._resolver() if self._resolver else None,
                socket_factory=_public_socket if guarded else None,
            )
            # Cookies would travel from one account's requests to another's.
            self._sessions[guarded] = aiohttp.ClientSession(
                connector=connector, cookie_jar=aiohttp.DummyCookieJar()
            )
        return self._sessions[guarded]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


def _public_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """Check the address just before connecting, which also covers literal addresses and DNS rebinding."""
    family, kind, protocol, _, address = address_info
    if not is_public(str(address[0])):
        raise PrivateAddressError
    return socket.socket(family, kind, protocol)
