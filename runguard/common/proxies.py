"""Which forward proxy a request goes through, by HTTPS_PROXY, HTTP_PROXY and NO_PROXY.

It needs only the standard library, so that `runguard mcp` starts quickly.
"""

import base64
import http.client
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class ProxySettingError(ValueError):
    """The message never quotes the variable, which may hold a password."""


@dataclass(frozen=True)
class Proxy:
    variable: str
    scheme: str
    host: str
    port: int
    headers: Mapping[str, str] = field(repr=False)  # its login is only here, so no URL in an error shows it

    @property
    def url(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class Proxies:
    """The environment as it is now. False if it names no proxy."""

    def __init__(self) -> None:
        self._by_scheme = {
            scheme: text for scheme in _DEFAULT_PORTS if (text := _variable(f"{scheme}_proxy"))
        }
        self._exempt = _variable("no_proxy").lower().replace(",", " ").split()

    def __bool__(self) -> bool:
        return bool(self._by_scheme)

    def check(self) -> None:
        """Raises ProxySettingError."""
        for scheme, text in self._by_scheme.items():
            _parse(scheme, text)

    def to(self, scheme: str, host: str, port: int | None) -> Proxy | None:
        """None for a direct connection. Raises ProxySettingError."""
        host, text = host.lower().rstrip("."), self._by_scheme.get(scheme)
        if text is None or _is_loopback(host):
            return None
        if any(_exempts(entry, host, port or _DEFAULT_PORTS[scheme]) for entry in self._exempt):
            return None
        return _parse(scheme, text)


class Route:
    """The way to one server for a command that uses http.client. Raises ProxySettingError."""

    def __init__(self, url: SplitResult) -> None:
        self._url = url
        self._proxy = proxy = Proxies().to(url.scheme, url.hostname or "", url.port)
        if proxy and proxy.scheme == url.scheme == "https":  # http.client cannot nest TLS in TLS
            raise ProxySettingError(
                f"{proxy.variable}: this command needs a proxy URL that begins with http://."
            )
        is_relayed = proxy is not None and url.scheme == "http"
        self.prefix = (f"http://{url.netloc}" if is_relayed else "") + url.path.rstrip(
            "/"
        )  # of each request's path
        self.headers = dict(proxy.headers) if proxy and is_relayed else {}  # of each request

    def connection(self, timeout: float) -> http.client.HTTPConnection:
        url, proxy = self._url, self._proxy
        is_tls = url.scheme == "https" or (proxy is not None and proxy.scheme == "https")
        kind = http.client.HTTPSConnection if is_tls else http.client.HTTPConnection
        if proxy is None:
            return kind(url.netloc, timeout=timeout)
        connection = kind(proxy.host, proxy.port, timeout=timeout)
        if url.scheme == "https":
            connection.set_tunnel(url.hostname or "", url.port or 443, dict(proxy.headers))
        return connection


def _variable(name: str) -> str:
    """Lower case wins, as in curl and Python."""
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _parse(scheme: str, text: str) -> Proxy:
    variable = f"{scheme.upper()}_PROXY"
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
        # With a bare / ? or # in the password, the login would be read as the host.
        is_whole = not (parts.path.strip("/") or parts.query or parts.fragment)
    except ValueError:
        is_whole = False
    if not (is_whole and parts.scheme in _DEFAULT_PORTS and parts.hostname and port) or " " in parts.hostname:
        raise ProxySettingError(
            f"{variable}: it must be like http://proxy:3128 or http://user:password@proxy:3128. "
            "In a password, write / as %2F, ? as %3F and # as %23. SOCKS is not supported."
        )
    headers = {}
    if parts.username is not None:
        login = unquote_to_bytes(os.fsencode(f"{parts.username}:{parts.password or ''}"))
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return Proxy(variable, parts.scheme, parts.hostname, port, headers)


def _exempts(entry: str, host: str, port: int) -> bool:
    """An entry is *, an address, a network, or a name with all below it. Any may end in a port."""
    if entry.startswith("[") or entry.count(":") == 1:
        name, colon, its_port = entry.rpartition(":")
        if colon and its_port.isdecimal():
            if its_port != str(port):
                return False
            entry = name
    if entry == "*":
        return True
    if (address := _address(host)) is not None:
        try:
            return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
        except ValueError:
            return False
    return f".{host}".endswith(f".{entry.removeprefix('*').strip('.')}")


def _is_loopback(host: str) -> bool:
    """A proxy would take it for its own machine."""
    if (address := _address(host)) is not None:
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def _address(host: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
