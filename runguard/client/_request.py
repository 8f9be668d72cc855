"""One request to the server: a total deadline, idempotent retries, and reading the answer."""

import asyncio
import json
import random
from dataclasses import dataclass, field

import aiohttp

from runguard.client._decision import ConfigurationError, Decision, read_decision
from runguard.client._version import __version__

_RETRY_PAUSES = (0.02, 0.1)
_USER_AGENT = f"runguard-python/{__version__} aiohttp/{aiohttp.__version__}"


class NoAnswerError(Exception):
    """A temporary failure, which may be retried."""


class StoreDownError(NoAnswerError):
    """The server's store is down, and the app's policy says to refuse meanwhile."""


class RejectedError(ConfigurationError):
    """RunGuard itself has answered with an error, so the same request would fail again."""

    code = ""


@dataclass(frozen=True)
class Server:
    """A RunGuard server, as one key reaches it."""

    url: str
    key: str = field(repr=False)
    proxy: str | None = field(repr=False)

    async def ask(
        self,
        http: aiohttp.ClientSession,
        body: bytes,
        idempotency_key: str,
        deadline: float,
        traceparent: str = "",
    ) -> Decision:
        """Raises NoAnswerError and ConfigurationError."""
        headers = {
            "X-RunGuard-Key": self.key,
            "Idempotency-Key": idempotency_key,
            "Content-Type": "application/json",
            "User-Agent": _USER_AGENT,
        }
        if traceparent:
            headers["traceparent"] = traceparent
        try:
            async with asyncio.timeout(deadline):
                for pause in _RETRY_PAUSES:
                    try:
                        return await self._post(http, body, headers)
                    except StoreDownError:
                        raise  # a retry that ran into the deadline would fail open, against the policy
                    except NoAnswerError:
                        await asyncio.sleep(random.uniform(pause / 2, pause))
                return await self._post(http, body, headers)
        except TimeoutError:
            raise NoAnswerError(f"no answer within {deadline:g} s") from None

    async def _post(self, http: aiohttp.ClientSession, body: bytes, headers: dict[str, str]) -> Decision:
        try:
            async with http.post(
                f"{self.url}/api/guard", data=body, headers=headers, proxy=self.proxy, allow_redirects=False
            ) as response:
                status, content = response.status, await response.read()
        except aiohttp.ClientResponseError as error:  # its text would show a proxy's password
            raise NoAnswerError(f"a broken answer, status {error.status}") from None
        except Exception as error:
            raise NoAnswerError(f"{type(error).__name__}: {error}") from None
        return self._read(status, content)

    def _read(self, status: int, content: bytes) -> Decision:
        try:
            answer = json.loads(content)
            if status in (200, 409) and isinstance(answer["allowed"], bool):
                return read_decision(answer)
            code, detail = answer["code"], answer["detail"]
        except (ValueError, LookupError, TypeError):
            code, detail = None, None
        if code == "store_unavailable":
            raise StoreDownError(detail)
        if status >= 500 or status in (408, 429) or code == "incomplete_body":
            raise NoAnswerError(f"status {status}" + (f", {code}" if code else ""))
        if code is None or status == 404:
            raise ConfigurationError(
                f"url: {self.url}/api/guard answered {status}, but not with a decision. Give the address of the "
                "RunGuard server itself, with no redirect on the way."
            )
        rejection = RejectedError(f"RunGuard answered {status} ({code}). {detail}")
        rejection.code = code
        raise rejection


def is_unchecked(decision: Decision) -> bool:
    """The server let the request pass without its store, and recorded nothing."""
    return decision.allowed and decision.degraded and not decision.local
