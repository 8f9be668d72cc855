"""The headers and the query that travel through RunGuard, to an upstream server and back."""

from collections.abc import Iterable
from urllib.parse import quote, unquote_plus

import aiohttp

RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade content-length".split()
)
# Cookies belong to the dashboard, which shares the origin.
_NOT_SENT = _HOP_BY_HOP | frozenset(
    b"host expect accept-encoding cookie forwarded x-real-ip x-session-id x-run-id x-customer-id".split()
)
# A compressed request goes on decoded, and these describe it as it came.
_OF_ENCODED_BODY = frozenset(b"content-encoding content-md5 content-digest repr-digest digest".split())
_NOT_RETURNED = _HOP_BY_HOP | frozenset(b"date set-cookie alt-svc strict-transport-security".split())
_DECODED = ("gzip", "deflate", "br", "zstd")


def with_query(address: str, own: str, sent: str) -> str:
    """The address with the query of the server's URL, then the client's, which cannot replace its fields."""
    if own:
        names = {_field_name(field) for field in own.split("&")}
        others = [field for field in sent.split("&") if field and _field_name(field) not in names]
        # What is encoded already stays byte for byte, since the query may be signed.
        sent = "&".join([quote(own, safe="%!$&'()*+,/:;=?@[]"), *others])
    return f"{address}?{sent}" if sent else address


def _field_name(field: str) -> str:
    return unquote_plus(field.partition("=")[0])


def sent_headers(headers: RawHeaders) -> list[tuple[str, str]]:
    is_decoded = any(name == b"content-encoding" for name, _ in headers)
    dropped = _NOT_SENT | _OF_ENCODED_BODY if is_decoded else _NOT_SENT
    return [
        ("accept-encoding", "identity"),  # compression would hold back a stream's chunks
        *((name.decode(), value.decode(errors="replace")) for name, value in _passed(headers, dropped)),
    ]


def returned_headers(response: aiohttp.ClientResponse) -> RawHeaders:
    is_decoded = response.headers.get("content-encoding", "").lower() in _DECODED
    headers = [(name.lower(), value) for name, value in response.raw_headers]
    return list(_passed(headers, _NOT_RETURNED | {b"content-encoding"} if is_decoded else _NOT_RETURNED))


def _passed(headers: RawHeaders, dropped: frozenset[bytes]) -> Iterable[tuple[bytes, bytes]]:
    for name, value in headers:
        if name == b"connection" and value != b"keep-alive":
            dropped |= {option.strip() for option in value.lower().split(b",")}
    return (
        header
        for header in headers
        if header[0] not in dropped and not header[0].startswith((b"x-runguard-", b"x-forwarded-"))
    )
