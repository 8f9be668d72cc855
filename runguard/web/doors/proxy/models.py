"""Refuses a proxied request for a model that the policy's `allowed_models` leaves out."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl

from runguard.proxy import allowed_models, routes
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import encode, object_of
from runguard.proxy.products import Fields, read_fields
from runguard.web.doors.proxy.paths import ProxyPath
from runguard.web.errors import ApiError

MODEL_NOT_ALLOWED = "model_not_allowed"
_UPLOADS = re.compile(r"(?:files|uploads|skills|containers/[^/]+/files)(?:/.+)?")
_NEEDS_NO_MODEL = re.compile(r"containers|vector_stores/[^/]+/search")
_MODEL_PART = re.compile(rb'(?i)\bname\*?=[ \t]*"?model\b')


def require_allowed(patterns: Sequence[str], models: Sequence[str], lacks_model: bool) -> None:
    if detail := allowed_models.refusal(patterns, models, lacks_model):
        raise ApiError(403, MODEL_NOT_ALLOWED, detail)


def check_conversation(patterns: Sequence[str], path: ProxyPath, query: str, request: ModelRequest) -> None:
    models = [*_in_address(path.model, query), *allowed_models.models_in(request.field_names, request.get)]
    require_allowed(
        patterns, models, not (path.model or (models and allowed_models.has_main_model(request.get)))
    )
    request.drop_repeated_fields()


def check_other(
    patterns: Sequence[str], path: ProxyPath, query: str, method: str, content_type: str, body: bytes
) -> bytes:
    """Returns the body to send, in which the provider can find no other model than was checked."""
    route = path.route.lower()
    fields = Fields({}, []) if _UPLOADS.fullmatch(route) or not body else read_fields(content_type, body)
    if routes.stops_work(method, route, fields):
        return body

    def get(name: str) -> Any:
        outer, dot, inner = name.partition(".")
        return object_of(fields.values.get(outer)).get(inner) if dot else fields.values.get(name)

    in_path = path.model or allowed_models.model_in_path(path.route)
    models = [*_in_address(in_path, query), *allowed_models.models_in(fields.values, get)]
    runs_no_model = routes.is_free(method, route, fields) or routes.only_stores(route)
    has_model = in_path or (models and allowed_models.has_main_model(get))
    require_allowed(patterns, models, not (has_model or runs_no_model or _NEEDS_NO_MODEL.fullmatch(route)))
    if not fields.values:
        return body
    if not content_type.strip().lower().startswith("multipart/"):
        return encode(fields.values)  # of two fields with one name, a provider may read the first
    if len(_MODEL_PART.findall(body)) > 1:
        raise ApiError(403, MODEL_NOT_ALLOWED, "model: this form has the field twice. Send it once.")
    return body


def _in_address(in_path: str, query: str) -> list[str]:
    in_query = [value for name, value in parse_qsl(query) if name.lower() == "model"]
    return [in_path, *in_query] if in_path else in_query
