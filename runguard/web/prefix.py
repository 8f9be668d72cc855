"""Serving under a path prefix, such as https://example.com/runguard.

Routes and handlers never see the prefix. It is taken off a request that still has it, and put on the addresses
that pages hand to the browser.
"""

import re
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# What the client puts before each of our paths: "/runguard", or "".
ROOT: ContextVar[str] = ContextVar("root", default="")

# Nothing in it can name another host, or end an attribute, a header or a cookie's path.
_PREFIX = re.compile(r"(/[A-Za-z0-9._~%@:+=-]+)+")
_MAX_PREFIX_CHARACTERS = 200
_SEEN = "runguard.prefix"  # marks a scope that is on its second pass


class PathPrefix:
    """Stands before `router`. A request that loses its prefix goes back to `entrance`, to be routed afresh.

    Requests that `entrance` answers by itself never come here, so they pay nothing for this.
    """

    def __init__(self, public_url: str | None, router: ASGIApp, entrance: ASGIApp) -> None:
        self._configured = _checked(quote(urlsplit(public_url or "").path, safe="/%@:+="))
        self._router = router
        self._entrance = entrance

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _SEEN in scope:
            return await self._router(scope, receive, send)
        mounted = _checked(quote(scope.get("root_path", ""), safe="/@:+="))
        prefix = self._configured or _checked(Headers(scope=scope).get("x-forwarded-prefix", "")) or mounted
        if not prefix:
            return await self._router(scope, receive, send)
        scope = _without(prefix, _without(mounted, scope)) | {"root_path": "", _SEEN: prefix}
        if scope["path"].endswith("/"):
            send = _keeping_prefix(prefix, scope["path"], send)
        token = ROOT.set(prefix)
        try:
            await self._entrance(scope, receive, send)
        finally:
            ROOT.reset(token)


def has_dot_segment(path: str) -> bool:
    """Browsers resolve these, also when they are percent-encoded, and would so leave the prefix."""
    return not {".", ".."}.isdisjoint(unquote(path).split("/"))


def _checked(prefix: str) -> str:
    prefix = prefix.rstrip("/")
    is_plain = len(prefix) <= _MAX_PREFIX_CHARACTERS and _PREFIX.fullmatch(prefix)
    return prefix if is_plain and not has_dot_segment(prefix) else ""


def _without(prefix: str, scope: Scope) -> dict[str, Any]:
    plain, path = unquote(prefix), scope["path"]
    if not prefix or not f"{path}/".startswith(f"{plain}/"):
        return dict(scope)
    segments = (scope.get("raw_path") or quote(path).encode()).split(b"/")
    rest = b"/" + b"/".join(segments[prefix.count("/") + 1 :])
    return {**scope, "path": path.removeprefix(plain) or "/", "raw_path": rest}


def _keeping_prefix(prefix: str, path: str, send: Send) -> Send:
    """The router answers "/apps/" with a redirect to "/apps", and knows nothing of the prefix."""

    async def send_with_prefix(message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] == 307:
            headers = MutableHeaders(scope=message)
            target = urlsplit(headers.get("location", ""))
            if unquote(target.path) == path.rstrip("/"):
                headers["location"] = f"{prefix}{target.path}?{target.query}".removesuffix("?")
        await send(message)

    return send_with_prefix
