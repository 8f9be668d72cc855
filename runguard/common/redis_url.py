"""Parses the forms of RUNGUARD_REDIS_URL that redis-py cannot: several hosts, and Sentinel."""

import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

Address = tuple[str, int]

_ENCODED = "with special characters percent-encoded"
_PLAIN_FORM = f"it must be a URL such as redis://localhost:6379/0, {_ENCODED}"
_SENTINEL_FORM = f"it must be a URL such as redis+sentinel://host1:26379,host2:26379/SERVICE/0, {_ENCODED}"
_AUTHORITY = re.compile(r"(?<=://)[^/?#]*")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")


@dataclass(frozen=True)
class RedisUrl:
    addresses: list[Address]  # of Redis or of its sentinels; none for a local socket
    plain: str = field(repr=False)  # with the first address only, as redis-py reads it
    service: str | None = None  # the sentinels' name for the primary
    sentinel_login: dict[str, str] = field(default_factory=dict, repr=False)


def read_redis_url(url: str) -> RedisUrl:
    """Raises ValueError, whose message quotes no part of the URL."""
    form = _SENTINEL_FORM if "sentinel" in url.partition(":")[0].lower() else _PLAIN_FORM
    try:
        parts = split_url(url)
        if parts.scheme == "unix":
            return RedisUrl([], url)
        scheme = parts.scheme.removesuffix("+sentinel")
        login, at, hosts = parts.netloc.rpartition("@")
        addresses = [_address(host, 6379 if scheme == parts.scheme else 26379) for host in hosts.split(",")]
    except ValueError:
        raise ValueError(form) from None
    if scheme not in ("redis", "rediss"):
        raise ValueError(form)
    first = f"{scheme}://{login}{at}{hosts.partition(',')[0]}"
    if scheme == parts.scheme:
        return RedisUrl(addresses, f"{first}{parts.path}?{parts.query}")

    service, _, database = parts.path.strip("/").partition("/")
    is_split = "@" in parts.path or "#" in url or (not at and "@" in url)  # by a password's `/`, `#` or `?`
    if not service or is_split or not (database or "0").isdecimal():
        raise ValueError(form)
    options = dict(parse_qsl(parts.query))
    own = {name.removeprefix("sentinel_"): options.pop(name) for name in _SENTINEL_OPTIONS if name in options}
    return RedisUrl(addresses, f"{first}/{database}?{urlencode(options)}", unquote(service), own)


def show_address(address: Address) -> str:
    return f"{address[0]}:{address[1]}"


def split_url(url: str) -> SplitResult:
    """Like `urlsplit`, which on newer Pythons refuses a list of hosts that has an IPv6 address."""
    if (found := _AUTHORITY.search(url)) is None or "," not in found[0]:
        return urlsplit(url)
    return urlsplit(f"{url[: found.start()]}hosts{url[found.end() :]}")._replace(netloc=found[0])


def _address(host: str, default_port: int) -> Address:
    parts = urlsplit(f"//{host.strip()}")
    if not parts.hostname or parts.port == 0:
        raise ValueError
    return unquote(parts.hostname), parts.port or default_port
