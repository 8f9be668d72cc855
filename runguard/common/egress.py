"""Outgoing HTTP. A URL that an account has set may not reach private addresses unless the operator allows it."""

import asyncio
import ipaddress
import socket
import time
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from runguard.common.proxies import Proxies, Proxy, ProxySettingError

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_INTERNAL_DOMAINS = {"arpa", "corp", "home", "internal", "intranet", "lan", "local", "localdomain", "svc"}
_LOOK_UP_SECONDS = 2  # behind a proxy, the name server may never answer
_LOOK_UP_KEPT_SECONDS = 30
_LOOK_UPS_KEPT = 1000
PRIVATE_ADDRESS_MESSAGE = (
    "the address is private or reserved, and this server connects to such addresses only with "
    "RUNGUARD_ALLOW_PRIVATE_URLS=true"
)


class PrivateAddressError(OSError):
    def __init__(self) -> None:
        super().__init__(None, PRIVATE_ADDRESS_MESSAGE)


class ProxyError(aiohttp.ClientProxyConnectionError):
    """The request did not get past the forward proxy. `problem` is a sentence with no URL or password."""

    def __init__(self, request: aiohttp.ClientRequest, problem: str) -> None:
        super().__init__(request.connection_key, OSError(None, problem))
        self.problem = problem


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
        self._proxies = Proxies()
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def session(self, *, trusted: bool) -> aiohttp.ClientSession:
        """`trusted` is for URLs that the operator has set."""
        guarded = not (trusted or self._allow_private)
        if guarded not in self._sessions:
            connector = _Connector(self._proxies, self._resolver() if self._resolver else None, guarded)
            # Cookies would travel from one account's requests to another's.
            self._sessions[guarded] = aiohttp.ClientSession(
                connector=connector, cookie_jar=aiohttp.DummyCookieJar()
            )
        return self._sessions[guarded]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


class _Connector(aiohttp.TCPConnector):
    """Applies the proxy variables and the address guard. aiohttp's own `trust_env` would also read .netrc."""

    def __init__(self, proxies: Proxies, resolver: AbstractResolver | None, guarded: bool) -> None:
        super().__init__(limit=0, resolver=resolver, socket_factory=_public_socket if guarded else None)
        self._proxies = proxies
        self._is_guarded = guarded
        # Unguarded, since the operator chose the proxy, and it is usually private.
        self._to_proxy = aiohttp.TCPConnector(limit=0, resolver=self._resolver)
        self._look_ups: dict[str, tuple[float, asyncio.Task[list[str]]]] = {}

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        try:
            proxy = self._proxies.to(req.url.scheme, req.host, req.port) if self._proxies else None
        except ProxySettingError as error:
            raise ProxyError(req, str(error)) from None
        if proxy is None:
            return await super().connect(req, traces, timeout)
        if self._is_guarded:
            await self._check_destination(req)
        # With TLS, the login belongs to the CONNECT. In the request itself, it would reach the destination.
        req.update_proxy(URL(proxy.url), None, CIMultiDict(proxy.headers) if req.is_ssl() else None)
        if not req.is_ssl():
            req.headers.update(proxy.headers)
        try:
            return await self._to_proxy.connect(req, traces, timeout)
        except aiohttp.ClientSSLError:
            raise
        except aiohttp.ClientError as error:
            raise ProxyError(req, _problem(proxy, error)) from None

    async def close(self, *, abort_ssl: bool = False) -> None:
        await self._to_proxy.close(abort_ssl=abort_ssl)
        await super().close(abort_ssl=abort_ssl)

    async def _check_destination(self, request: aiohttp.ClientRequest) -> None:
        """The proxy resolves the name, so we never see the address. Judge the name, and what it resolves to here."""
        host = request.host.lower().rstrip(".")
        domain = host.rpartition(".")[2]
        # A proxy may read a number in any spelling as an address, and complete a bare name with its own domain.
        is_name = "." in host and ":" not in host and domain[:1].isalpha() and domain not in _INTERNAL_DOMAINS
        addresses = await self._addresses_of(host) if is_name else [host]
        if not all(map(is_public, addresses)):
            raise aiohttp.ClientConnectorError(request.connection_key, PrivateAddressError())
        # Many such networks resolve no outside name. With TLS, the certificate still proves who answers.
        if not addresses and not request.is_ssl():
            raise ProxyError(
                request,
                "This server cannot resolve the host's name, so it cannot tell that the address is public. "
                "Use an https URL, or set RUNGUARD_ALLOW_PRIVATE_URLS=true.",
            )

    async def _addresses_of(self, host: str) -> list[str]:
        now = time.monotonic()
        if host not in self._look_ups or self._look_ups[host][0] < now:
            if len(self._look_ups) >= _LOOK_UPS_KEPT:
                self._look_ups.clear()
            self._look_ups[host] = now + _LOOK_UP_KEPT_SECONDS, asyncio.create_task(self._look_up(host))
        return await asyncio.shield(self._look_ups[host][1])

    async def _look_up(self, host: str) -> list[str]:
        try:
            async with asyncio.timeout(_LOOK_UP_SECONDS):
                return [found["host"] for found in await self._resolver.resolve(host, 0, socket.AF_UNSPEC)]
        except OSError:
            return []


def _problem(proxy: Proxy, error: aiohttp.ClientError) -> str:
    if not isinstance(error, aiohttp.ClientHttpProxyError):
        return f"The proxy in {proxy.variable} cannot be reached, or closed the connection."
    advice = "Check its user and password." if error.status == 407 else "Check that it allows this host."
    return f"The proxy in {proxy.variable} answered HTTP {error.status}. {advice}"


def _public_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """Check the address just before connecting, which also covers literal addresses and DNS rebinding."""
    family, kind, protocol, _, address = address_info
    if not is_public(str(address[0])):
        raise PrivateAddressError
    return socket.socket(family, kind, protocol)
