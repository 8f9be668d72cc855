"""Sends one request to the server, with a total deadline, idempotent retries and outage handling."""

import asyncio
import json
import logging
import math
import random
import uuid
from collections.abc import Callable
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from runguard.client._decision import ConfigurationError, Decision, Unavailable, read_decision
from runguard.client._version import __version__

log = logging.getLogger("runguard.client")

_RETRY_PAUSES = (0.02, 0.1)
_FAILURES_BEFORE_RESTING = 3
_REST_SECONDS = 5
_SECONDS_BETWEEN_WARNINGS = 60
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _NoAnswerError(Exception):
    """A temporary failure, which may be retried."""


class _StoreDownError(_NoAnswerError):
    """The server's store is down, and the app's policy says to refuse meanwhile."""


class Transport:
    """`ask` runs on the background loop alone, so the outage's bookkeeping needs no lock."""

    def __init__(
        self, url: str, key: str, deadline: float, fail_open: bool, clock: Callable[[], float]
    ) -> None:
        self._url = _checked_url(url)
        if not key or not (key.isascii() and key.isprintable()):
            raise ConfigurationError(
                "key: pass a guard key, or set RUNGUARD_KEY. `runguard keys create --app ID` makes one."
            )
        if not 0 < deadline < math.inf:
            raise ConfigurationError("deadline: it must be a number of seconds above 0.")
        self._proxy = _proxy_for(self._url)
        self._headers = {
            "X-RunGuard-Key": key,
            "Content-Type": "application/json",
            "User-Agent": f"runguard-python/{__version__} aiohttp/{aiohttp.__version__}",
        }
        self._deadline = deadline
        self._fail_open = fail_open
        self._clock = clock
        self._problem = ""
        self._failures = 0
        self._rests_until = 0.0
        self._unchecked = 0
        self._warned_at = -math.inf
        self._should_log_recovery = False

    async def ask(self, http: aiohttp.ClientSession, body: bytes) -> Decision:
        if self._clock() < self._rests_until:
            return self._unguarded(self._problem)
        try:
            async with asyncio.timeout(self._deadline):
                decision = await self._post_with_retries(http, body)
        except _StoreDownError as error:
            raise Unavailable(f"RunGuard at {self._url} refuses everything for now: {error}") from None
        except TimeoutError:
            return self._failed(f"no answer within {self._deadline:g} s")
        except _NoAnswerError as error:
            return self._failed(str(error))
        self._failures = 0
        if decision.degraded:
            if decision.allowed and not decision.local:  # a refusal stands, however the server came to it
                self._note_outage("its state store is down", "with partial checks or none")
        elif self._should_log_recovery:
            log.warning("RunGuard answers again. %d requests went unchecked.", self._unchecked)
            self._should_log_recovery, self._unchecked = False, 0
        return decision

    async def _post_with_retries(self, http: aiohttp.ClientSession, body: bytes) -> Decision:
        headers = {**self._headers, "Idempotency-Key": uuid.uuid4().hex}
        for pause in _RETRY_PAUSES:
            try:
                return await self._post(http, body, headers)
            except _StoreDownError:
                raise  # a retry that ran into the deadline would fail open, against the policy
            except _NoAnswerError:
                await asyncio.sleep(random.uniform(pause / 2, pause))
        return await self._post(http, body, headers)

    async def _post(self, http: aiohttp.ClientSession, body: bytes, headers: dict[str, str]) -> Decision:
        try:
            async with http.post(
                f"{self._url}/api/guard", data=body, headers=headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                status, content = response.status, await response.read()
        except aiohttp.ClientResponseError as error:  # its text would show a proxy's password
            raise _NoAnswerError(f"a broken answer, status {error.status}") from None
        except Exception as error:
            raise _NoAnswerError(f"{type(error).__name__}: {error}") from None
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
            raise _StoreDownError(detail)
        if status >= 500 or status in (408, 429) or code == "incomplete_body":
            raise _NoAnswerError(f"status {status}" + (f", {code}" if code else ""))
        if code is None or status == 404:
            raise ConfigurationError(
                f"url: {self._url}/api/guard answered {status}, but not with a decision. Give the address of the "
                "RunGuard server itself, with no redirect on the way."
            )
        raise ConfigurationError(f"RunGuard answered {status} ({code}). {detail}")

    def _failed(self, problem: str) -> Decision:
        self._failures += 1
        # A server that hangs must not add the whole deadline to every step.
        if self._fail_open and self._failures >= _FAILURES_BEFORE_RESTING:
            self._rests_until = self._clock() + _REST_SECONDS
        return self._unguarded(problem)

    def _unguarded(self, problem: str) -> Decision:
        self._problem = problem
        message = self._note_outage(problem, "UNGUARDED")
        return Decision(allowed=True, degraded=True, unreachable=True, message=message)

    def _note_outage(self, problem: str, consequence: str) -> str:
        message = f"RunGuard at {self._url} is unavailable ({problem})."
        if not self._fail_open:
            raise Unavailable(message)
        self._unchecked += 1
        if self._clock() - self._warned_at >= _SECONDS_BETWEEN_WARNINGS:
            self._warned_at, self._should_log_recovery = self._clock(), True
            log.warning(
                "%s The agent carries on %s. Unchecked requests: %d.", message, consequence, self._unchecked
            )
        return message


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.username is not None or parts.query or parts.fragment or " " in url:
        raise ConfigurationError(
            "url: it must be like http://127.0.0.1:8000, with no password or query. Pass it, or set RUNGUARD_URL."
        )
    # The proxy's base URL is easily pasted here, and requests below it would be relayed to a model provider.
    return url.rstrip("/").removesuffix("/api/guard").removesuffix("/v1")


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.hostname in _LOOPBACK or proxy_bypass(parts.netloc):
        return None
    return getproxies().get(parts.scheme)
