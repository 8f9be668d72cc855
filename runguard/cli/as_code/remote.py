"""The server in RUNGUARD_URL."""

import json
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from runguard.cli.as_code.document import Document
from runguard.common.proxies import ProxySettingError, Route

_DEFAULT_URL = "http://127.0.0.1:8000"
_TIMEOUT_SECONDS = 60
_ROUTE = "/api/config"


class RemoteError(Exception):
    def __init__(self, message: str, mistakes: list[dict[str, Any]] | None = None) -> None:
        super().__init__(message)
        self.mistakes = mistakes or []


class Remote:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._url = environment.get("RUNGUARD_URL", "").strip().rstrip("/") or _DEFAULT_URL
        self._key = environment.get("RUNGUARD_KEY", "").strip()

    def export(self) -> dict[str, Any]:
        return self._ask("GET")

    def apply(self, document: Document, dry_run: bool, if_match: str | None) -> dict[str, Any]:
        """Raises FileError or RemoteError."""
        headers = {} if if_match is None else {"If-Match": '"{}"'.format(if_match.strip('" '))}
        try:
            plan = self._ask("POST", "?dry_run=true" if dry_run else "", document.values, headers)
        except RemoteError as error:
            document.check(error.mistakes)
            raise
        document.check()
        return plan

    def _ask(
        self, method: str, query: str = "", body: Any = None, headers: Mapping[str, str] = {}
    ) -> dict[str, Any]:
        if not (self._key.isascii() and self._key.isprintable() and self._key):
            raise RemoteError(
                "Set RUNGUARD_KEY to an admin key. `runguard keys create --role admin` makes one."
            )
        if not self._url.lower().startswith(("http://", "https://")) or "@" in self._url:
            raise RemoteError(f"Set RUNGUARD_URL to the server's address, such as {_DEFAULT_URL}.")
        data = None if body is None else json.dumps(body).encode()
        try:
            route = Route(urlsplit(self._url))
            sent = {
                "Content-Type": "application/json",
                "X-RunGuard-Key": self._key,
                **route.headers,
                **headers,
            }
            with closing(route.connection(_TIMEOUT_SECONDS)) as connection:
                connection.request(method, route.prefix + _ROUTE + query, data, sent)
                answer = connection.getresponse()
                status, content = answer.status, answer.read()
        except ProxySettingError as error:
            raise RemoteError(str(error)) from None
        except (OSError, HTTPException, ValueError) as error:
            outcome = " A dry run shows whether the file was applied." if body and not query else ""
            raise RemoteError(f"No answer from {self._url} (RUNGUARD_URL): {error}.{outcome}") from None
        if 300 <= status < 400:
            raise RemoteError("RUNGUARD_URL redirects. Set it to the address that it leads to.")
        if status >= 400:
            refusal = _read(status, content, "detail")
            raise RemoteError(f"{refusal['detail']} (HTTP {status})", refusal.get("mistakes"))
        return _read(status, content, "apps" if body is None else "changes")


def _read(status: int, body: bytes, expected_field: str) -> dict[str, Any]:
    try:
        answer = json.loads(body)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or expected_field not in answer:
        raise RemoteError(f"The answer (HTTP {status}) is not RunGuard's. Check RUNGUARD_URL.")
    return answer
