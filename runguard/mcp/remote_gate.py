"""Asks a RunGuard server about calls. It uses only http.client, so that `runguard mcp` starts quickly."""

import contextlib
import http.client
import json
import math
import os
import ssl
import threading
import time
import uuid
from typing import Any
from urllib.parse import urlsplit

from runguard.common.bodies.lenient_json import encode_json
from runguard.common.proxies import ProxySettingError, Route
from runguard.mcp.requests import ToolCall
from runguard.mcp.results import ToolResult

_TIMEOUT_SECONDS = 2
_REST_SECONDS = 5
_SECONDS_BETWEEN_WARNINGS = 60


class SetupError(Exception):
    """The key, the URL or an option is wrong. Waiting would not cure it, so it never fails open."""


def say(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"runguard: {line}\n".encode(errors="replace"))


class RemoteGate:
    def __init__(self, url: str, key: str, server: str, headers: dict[str, str]) -> None:
        """Raises SetupError."""
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or parts.username is not None or parts.query or " " in url or not url.isprintable():
            raise SetupError(
                "RUNGUARD_URL: it must be like http://127.0.0.1:8000, with no password or query."
            )
        if not key or not (key.isascii() and key.isprintable()):
            raise SetupError(
                "RUNGUARD_KEY: set it to a guard key. `runguard keys create --app ID` makes one."
            )
        try:
            self._route = Route(parts)
        except ProxySettingError as error:
            raise SetupError(str(error)) from None
        self._url, self._server = url, server
        self._headers = {"X-RunGuard-Key": key.encode(), "Content-Type": b"application/json"}
        self._headers["Mcp-Session-Id"] = uuid.uuid4().hex.encode()  # this process is one connection
        self._headers |= {name: value.encode() for name, value in (headers | self._route.headers).items()}
        self._local = threading.local()  # each thread keeps a connection
        self._rests_until = self._warned_at = -math.inf
        self._halt: dict[str, Any] = {}  # the latest ruling, if it refuses every call
        self._halted_at = -math.inf

    def check(self, call: ToolCall) -> dict[str, Any]:
        """A Ruling's fields. Without RunGuard: its last halt, or none, so the call runs. Raises SetupError."""
        asked_at = time.monotonic()
        if asked_at - self._halted_at >= self._halt.get("halt_seconds", math.inf):
            self._halt = {}
        if (ruling := self._ask({"call": call})) is None:
            return self._halt
        if ruling.get("halt"):
            self._halt, self._halted_at = ruling, time.monotonic()
        elif "ticket" in ruling and asked_at >= self._halted_at:  # a parallel call's answer may be older
            self._halt = {}
        return ruling

    def report(self, ticket: Any, result: ToolResult) -> None:
        try:
            self._ask({"ticket": ticket, "result": result})
        except SetupError as error:
            say(str(error))

    def _ask(self, event: dict[str, Any]) -> dict[str, Any] | None:
        if time.monotonic() < self._rests_until and not self._halt:  # which may have been lifted
            return None
        try:
            status, content = self._post(encode_json({"server": self._server, **event}))
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, TimeoutError):  # a server that hangs must not delay every call
                self._rests_until = time.monotonic() + _REST_SECONDS
            self._warn(type(error).__name__)
            return None
        if status >= 500 or status in (408, 429):
            self._warn(f"status {status}")
            return None
        with contextlib.suppress(ValueError, LookupError):
            if isinstance(answer := json.loads(content), dict):
                if status != 200:
                    raise SetupError(f"{self._url} answered {status}. {answer['detail']}")
                if not answer.get("degraded"):
                    return answer
                self._warn("its state store is down")
                return None
        raise SetupError(f"RUNGUARD_URL: {self._url} answered {status}, but not as RunGuard does.")

    def _post(self, body: bytes) -> tuple[int, bytes]:
        kept, self._local.connection = getattr(self._local, "connection", None), None
        if kept is not None:
            with contextlib.suppress(ConnectionError, ssl.SSLError):  # the server closes idle connections
                return self._exchange(kept, body)
        return self._exchange(self._route.connection(_TIMEOUT_SECONDS), body)

    def _exchange(self, connection: http.client.HTTPConnection, body: bytes) -> tuple[int, bytes]:
        try:
            connection.request("POST", f"{self._route.prefix}/api/hooks/mcp", body, self._headers)
            response = connection.getresponse()
            content = response.read()
        except BaseException:
            connection.close()
            raise
        self._local.connection = connection
        return response.status, content

    def _warn(self, problem: str) -> None:
        if not self._halt and time.monotonic() - self._warned_at >= _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            say(f"RunGuard at {self._url} is unavailable ({problem}). Tool calls run UNGUARDED.")
