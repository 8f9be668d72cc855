"""Builds /openapi.json from the endpoints' declarations."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, TypeAdapter

from runguard import __version__
from runguard.common.roles import ROLES
from runguard.web.endpoint import Endpoint

_REFERENCE = "#/components/schemas/{model}"
_ERROR_STATUSES = (400, 401, 403, 404, 413, 415, 422, 429, 503)


class Error(BaseModel):
    allowed: Literal[False]
    code: str
    detail: str
    message: str


def openapi_document(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    schemas = _Schemas()
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        if endpoint.in_schema:
            path = endpoint.path.replace(":path}", "}")
            paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, path, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "RunGuard",
            "version": __version__,
            "license": {"name": "MIT", "identifier": "MIT"},
        },
        "paths": paths,
        "components": {
            "schemas": schemas.named,
            "securitySchemes": {
                "key": {"type": "apiKey", "in": "header", "name": "X-RunGuard-Key"},
                "bearer": {"type": "http", "scheme": "bearer"},
            },
        },
    }


class _Schemas:
    def __init__(self) -> None:
        self.named: dict[str, Any] = {}

    def of(self, shape: Any) -> dict[str, Any]:
        """The JSON Schema of a pydantic model, a msgspec Struct, a plain type or a schema."""
        if isinstance(shape, dict):
            return shape
        if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
            (schema,), named = msgspec.json.schema_components(
                [shape], ref_template=_REFERENCE.format(model="{name}")
            )
        else:
            schema = TypeAdapter(shape).json_schema(ref_template=_REFERENCE)
            named = schema.pop("$defs", {})
            if isinstance(shape, type) and issubclass(shape, BaseModel):
                named[shape.__name__], schema = schema, {"$ref": _REFERENCE.format(model=shape.__name__)}
        self.named |= named
        return schema


def _operation(endpoint: Endpoint, path: str, schemas: _Schemas) -> dict[str, Any]:
    text = {"type": "string"}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": text}
        for name in re.findall(r"{(\w+)}", path)
    ]
    parameters += [
        {"name": name, "in": "header", "description": purpose, "schema": text}
        for name, purpose in endpoint.headers.items()
    ]
    for name, schema in (endpoint.query.model_json_schema()["properties"] if endpoint.query else {}).items():
        if "anyOf" in schema:  # a query has no null: the parameter is just absent
            schema = schema["anyOf"][0] | {"description": schema.get("description", "")}
        parameters.append({"name": name, "in": "query", "schema": schema})

    errors = dict.fromkeys(() if endpoint.access == "public" else _ERROR_STATUSES, Error)
    if "If-Match" in endpoint.headers:
        errors[412] = Error
    responses = {}
    for status, shape in sorted(
        {**errors, endpoint.status: endpoint.response, **endpoint.other_responses}.items()
    ):
        response: dict[str, Any] = {"description": HTTPStatus(status).phrase}
        if shape is not None:
            media_types = endpoint.media_types if status == endpoint.status else ["application/json"]
            response["content"] = {media_type: {"schema": schemas.of(shape)} for media_type in media_types}
        responses[str(status)] = response

    operation = {
        "operationId": "_".join([endpoint.method.lower(), *re.findall(r"\w+", path)]),
        "summary": endpoint.summary,
        "parameters": parameters,
        "responses": responses,
        "security": [] if endpoint.access == "public" else [{"key": []}, {"bearer": []}],
    }
    if endpoint.access in ROLES:
        operation["description"] = f"Needs a team key with at least the {endpoint.access} role."
    elif endpoint.access == "account_viewer":
        operation["description"] = "Needs a team key that is not limited to one app."
    elif endpoint.access == "account":
        operation["description"] = "Needs a team key with the admin role that is not limited to one app."
    if endpoint.body is not None:
        content = {"application/json": {"schema": schemas.of(endpoint.body)}}
        operation["requestBody"] = {"required": True, "content": content}
    return operation
