"""Answers a request that no route takes, and tells the Set-up page of the app whose key it carries."""

from collections.abc import Iterable
from difflib import get_close_matches

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.services import Services
from runguard.web.auth import app_of_stray_request, take_key
from runguard.web.endpoint import Endpoint
from runguard.web.errors import ApiError, reject

MISPLACED_SPANS = (
    "Spans go to POST /v1/traces. OTEL_EXPORTER_OTLP_TRACES_ENDPOINT must end in that path, and "
    "OTEL_EXPORTER_OTLP_ENDPOINT must not, since the exporter adds it."
)
_SEGMENTS_SHOWN = 6


def note_agent_at_page(services: Services, request: Request, page: str) -> None:
    """An agent that follows the redirect to the sign-in page gets 200, and takes that for permission."""
    if (app := _app_of(services, request)) is not None:
        detail = "This is a page of the dashboard, and checks nothing. Did you mean POST /api/guard?"
        services.setup_status.rejected(app.uid, page, 303, "not_found", detail)


def _app_of(services: Services, request: Request) -> App | None:
    key, _, _ = take_key(request.scope["headers"], request.scope["query_string"])
    return app_of_stray_request(services, key)


class WrongRoutes:
    def __init__(self, services: Services, endpoints: Iterable[Endpoint]) -> None:
        self._services = services
        paths = [(one.path, one.access) for one in endpoints if one.in_schema]
        self._doors = [path for path, access in paths if access == "guard" and "{" not in path]
        self._words = {word for path, _ in paths for word in path.split("/") if "{" not in word}

    async def answer(self, request: Request, error: HTTPException) -> Response:
        app = _app_of(self._services, request)
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))[:200]
        headers = dict(error.headers or {})
        if request.headers.get("user-agent", "").lower().startswith("otel-otlp-exporter"):
            failure = ApiError(error.status_code, "not_found", MISPLACED_SPANS, headers)
        elif error.status_code == 405:
            detail = f"This route takes {headers.get('Allow', 'another method')}, not {request.method}."
            failure = ApiError(405, "method_not_allowed", detail, headers)
        else:
            close = get_close_matches(path.lower(), self._doors, 1) if app else []
            advice = f"Did you mean POST {close[0]}?" if close else "/openapi.json lists them."
            failure = ApiError(404, "not_found", f"There is no such route. {advice}")
        if app is not None:
            reject(self._services, app, self._without_ids(path), failure)
        return failure.response()

    def _without_ids(self, path: str) -> str:
        """Further down a path, what resembles no word of a route may be a session's or a customer's id."""
        segments = path.split("/")[: _SEGMENTS_SHOWN + 1]
        return "/".join(
            segment if depth <= 2 or get_close_matches(segment, self._words, 1, 0.8) else "…"
            for depth, segment in enumerate(segments)
        )
