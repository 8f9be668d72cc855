"""Asks the server for all the runs of one `RunGuard`, and decides what happens without an answer."""

import asyncio
import dataclasses
import json
import logging
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from runguard.client._backlog import backlog_of, open_backlog
from runguard.client._decision import ConfigurationError, Decision, Unavailable
from runguard.client._refusals import refusals_of
from runguard.client._request import NoAnswerError, RejectedError, Server, StoreDownError, is_unchecked

log = logging.getLogger("runguard.client")

_FAILURES_BEFORE_RESTING = 3
_REST_SECONDS = 5
_SECONDS_BETWEEN_WARNINGS = 60
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Transport:
    """`ask` runs on the background loop alone, so the outage's bookkeeping needs no lock."""

    def __init__(
        self, url: str, key: str, deadline: float, fail_open: bool, clock: Callable[[], float]
    ) -> None:
        url = _checked_url(url)
        if not key or not (key.isascii() and key.isprintable()):
            raise ConfigurationError(
                "key: pass a guard key, or set RUNGUARD_KEY. `runguard keys create --app ID` makes one."
            )
        if not 0 < deadline < math.inf:
            raise ConfigurationError("deadline: it must be a number of seconds above 0.")
        self._server = Server(url, key, _proxy_for(url))
        self._deadline = deadline
        self._fail_open = fail_open
        self._clock = clock
        self._problem = ""
        self._failures = 0
        self._rests_until = 0.0
        self._unchecked = 0
        self._warned_at = -math.inf
        self._should_log_recovery = False

    async def ask(
        self, http: aiohttp.ClientSession, request: Mapping[str, Any], body: bytes, idempotency_key: str
    ) -> Decision:
        """`body` is the `request`, encoded."""
        refusals, is_settled = refusals_of(self._server), False
        count_when_asked = refusals.count
        try:
            # A run that would be refused asks even during a rest, since it may have been resumed.
            if self._clock() < self._rests_until and not refusals.find(request):
                return self._unguarded()
            decision = await self._server.ask(http, body, idempotency_key, self._deadline, _traceparent())
            is_settled = not is_unchecked(decision)
        except (RejectedError, asyncio.CancelledError):  # the caller deals with these
            is_settled = True
            raise
        except NoAnswerError as error:
            return self._failed(error, refusals.find(request))
        finally:
            if not is_settled and request.get("usage"):
                await self.send_later(http, body, idempotency_key)
        self._failures, self._rests_until = 0, 0.0
        if not is_settled:
            if standing := refusals.find(request):
                return standing
            self._note_outage("its state store is down", "with partial checks or none")
            return decision
        refusals.learn(request, decision, count_when_asked)
        if backlog := backlog_of(self._server):
            backlog.wake()
        if self._should_log_recovery and not decision.degraded:
            log.warning("RunGuard answers again. %d requests went unchecked.", self._unchecked)
            self._should_log_recovery, self._unchecked = False, 0
        return decision

    async def flush(self, _: aiohttp.ClientSession) -> bool:
        backlog = backlog_of(self._server)
        return backlog is None or await backlog.flush()

    async def send_later(self, http: aiohttp.ClientSession, body: bytes, idempotency_key: str) -> None:
        if isinstance((sent := json.loads(body))["usage"], dict):
            open_backlog(self._server, http, self._deadline).add(idempotency_key, sent)

    def _failed(self, error: NoAnswerError, standing: Decision | None) -> Decision:
        if standing:
            return dataclasses.replace(standing, unreachable=True)
        if isinstance(error, StoreDownError):
            raise Unavailable(f"RunGuard at {self._server.url} refuses everything for now: {error}") from None
        self._problem = str(error)
        self._failures += 1
        # A server that hangs must not add the whole deadline to every step.
        if self._fail_open and self._failures >= _FAILURES_BEFORE_RESTING:
            self._rests_until = self._clock() + _REST_SECONDS
        return self._unguarded()

    def _unguarded(self) -> Decision:
        message = self._note_outage(self._problem, "UNGUARDED")
        return Decision(allowed=True, degraded=True, unreachable=True, message=message)

    def _note_outage(self, problem: str, consequence: str) -> str:
        message = f"RunGuard at {self._server.url} is unavailable ({problem})."
        if not self._fail_open:
            raise Unavailable(message) from None
        self._unchecked += 1
        if self._clock() - self._warned_at >= _SECONDS_BETWEEN_WARNINGS:
            self._warned_at, self._should_log_recovery = self._clock(), True
            log.warning(
                "%s The agent carries on %s. Unchecked requests: %d.", message, consequence, self._unchecked
            )
        return message


def _traceparent() -> str:
    """Of the caller's current span, if it uses OpenTelemetry. Its context comes along to the background loop."""
    # Another thread may be in the middle of importing the module.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None or not (span := current_span().get_span_context()).is_valid:
        return ""
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"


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
