"""One HTTP request to a channel.

What went wrong is told in our own words: a library's error or a receiver's page may quote the URL, which is a secret.
"""

import asyncio
import re
from typing import NamedTuple

import aiohttp
from yarl import URL

from runguard import __version__
from runguard.alerts.base import Message
from runguard.common.egress import PRIVATE_ADDRESS_MESSAGE, Egress, ProxyError, refused_as_private
from runguard.common.times import seconds_to_wait

TIMEOUT_SECONDS = 20
PRIVATE_MESSAGE = f"Nothing can be sent: {PRIVATE_ADDRESS_MESSAGE}."
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"RunGuard/{__version__}"}


class Answer(NamedTuple):
    status: int
    retry_after: float | None


class NoAnswerError(Exception):
    def __init__(self, detail: str, is_permanent: bool = False) -> None:
        super().__init__(detail)
        self.is_permanent = is_permanent


def parse_url(url: str) -> URL:
    """Raises ValueError. A signed URL must go out byte for byte, so only one that needs quoting is quoted."""
    parsed = URL(url, encoded=url.isascii())
    if parsed.scheme not in ("http", "https") or not parsed.raw_host or not parsed.port:
        raise ValueError("not an HTTP URL")
    return parsed


def may_hide_password(url: str) -> bool:
    """Whether what reads as the host may be part of a login whose password has a bare /, ? or #.

    In https://ann:p@ss/word@example.com the host is "ss". An @ in the path of a plain host is common, and fine.
    """
    parts = re.fullmatch(r"[^/]*//([^/?#]*)(.*)", url, re.DOTALL)
    if parts is None or "@" not in parts[2]:
        return False
    return "@" in parts[1] or re.fullmatch(r"(?!localhost:)[^.\[:]*:.*", parts[1]) is not None


async def post(egress: Egress, url: str, message: Message, now: float) -> Answer:
    """The answer's body is never read, so it can be neither too large nor too slow."""
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            egress.session(trusted=False).post(
                parse_url(url),
                data=message.body,
                headers={**_HEADERS, **message.headers},
                allow_redirects=False,
                auto_decompress=False,
            ) as response,
        ):
            return Answer(response.status, seconds_to_wait(response.headers.get("Retry-After", ""), now))
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise _explained(error) from None


def _explained(error: Exception) -> NoAnswerError:
    match error:
        case aiohttp.ClientConnectorError() if refused_as_private(error):
            return NoAnswerError(PRIVATE_MESSAGE, is_permanent=True)
        case ProxyError():
            return NoAnswerError(error.problem)
        case TimeoutError():
            return NoAnswerError(f"There was no answer within {TIMEOUT_SECONDS} s.")
        case aiohttp.ClientConnectorDNSError():
            return NoAnswerError("The host's name was not found.")
        case aiohttp.ClientConnectorCertificateError():
            return NoAnswerError(
                "The host's TLS certificate is not trusted, has expired or names another host."
            )
        case aiohttp.ClientSSLError():
            return NoAnswerError("The TLS handshake failed. Check that the host serves HTTPS on this port.")
        case aiohttp.ClientConnectorError():
            return NoAnswerError("The connection was refused, or the host cannot be reached.")
        case ValueError():
            return NoAnswerError("The URL cannot be used. Create the channel again.", is_permanent=True)
    return NoAnswerError("The connection ended without a valid HTTP answer.")
