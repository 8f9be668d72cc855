"""The one shape of every error, and how failures below the web layer map onto it."""

import logging
from typing import Any

from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.common import metrics
from runguard.common.bodies.lenient_json import encode_json, without_surrogates
from runguard.db.database import DatabaseUnavailableError, QueryTooSlowError
from runguard.guard.receipts import IdempotencyConflictError
from runguard.services import Services
from runguard.state.base import StoreBusyError, StoreUnavailableError

log = logging.getLogger(__name__)


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode_json(value), status, headers, "application/json")


class ApiError(Exception):
    """`detail` names the field and the fix."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        headers: dict[str, str] | None = None,
        app: App | None = None,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = without_surrogates(detail)
        self.headers = headers or {}
        self.app = app  # if it is refused before the door has learned whose request it is

    def response(self) -> Response:
        body = {"allowed": False, "code": self.code, "detail": self.detail, "message": self.detail}
        return json_response(body, self.status, self.headers)


def invalid(field: str, problem: str) -> ApiError:
    return ApiError(
        422, "invalid_field", f"{field}: {problem.rstrip('.')}{'' if problem.endswith('?') else '.'}"
    )


def not_found(what: str) -> ApiError:
    return ApiError(404, "not_found", what)


def as_api_error(error: Exception) -> ApiError:
    """Callers are not told where the stores live; the log is."""
    retry = {"Retry-After": "1"}
    match error:
        case ApiError():
            return error
        case IdempotencyConflictError():
            detail = (
                "Idempotency-Key: it was already used with another body. Send a new key for each request."
            )
            return ApiError(422, "idempotency_conflict", detail)
        case StoreBusyError():
            return ApiError(
                503, "busy", "Too many requests are competing for this state. Retry in a moment.", retry
            )
        case StoreUnavailableError():
            detail = "RunGuard's state store is unavailable, and this request needs it. Retry in a moment."
            return ApiError(503, "store_unavailable", detail, retry)
        case QueryTooSlowError():
            detail = "The query took too long. Use longer words in q, or narrow it with since or app_id."
            return ApiError(503, "query_too_slow", detail)
        case DatabaseUnavailableError():
            detail = "RunGuard's database is unavailable, and this request needs it. Retry in a moment."
            return ApiError(503, "database_unavailable", detail, retry)
    log.error("A request failed.", exc_info=error)
    return ApiError(500, "internal_error", "RunGuard failed to handle this request. Its log has the cause.")


def reject(services: Services, app: App | None, path: str, error: Exception) -> ApiError:
    """Count a failed request, and keep it for the app's set-up page."""
    failure = as_api_error(error)
    metrics.REJECTED.labels(failure.code).inc()
    if (app := app or failure.app) is not None and failure.status < 500:
        services.setup_status.rejected(app.uid, path, failure.status, failure.code, failure.detail)
    return failure
