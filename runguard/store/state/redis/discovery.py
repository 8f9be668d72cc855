"""What the ways of finding Redis's primaries share. They work in the background, beside the requests."""

from typing import Any, Protocol

from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

ASK_SECONDS = 1


class Discovery(Protocol):
    async def run(self) -> None:
        """Tell the router of each change, until cancelled."""

    def doubt(self) -> None:
        """A command has failed or was redirected, so what is known may be out of date."""


def client_options(timeout: float | None) -> dict[str, Any]:
    """These override the URL's. A retry by the library could apply a step twice."""
    return {
        "protocol": 2,
        "decode_responses": False,
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),
        "driver_info": None,
    }
