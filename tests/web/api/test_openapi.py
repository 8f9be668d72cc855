"""Schemathesis sends what the schema allows and forbids, and holds each answer against the schema."""

import hypothesis
import pytest
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from runguard.app import ENDPOINTS
from runguard.web.openapi import openapi_document
from tests.support.servers import ThreadServer

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
SCHEMA = schemathesis.openapi.from_dict(openapi_document(ENDPOINTS))
# The proxy answers with whatever a provider does, so its own suite covers it.
OPERATIONS = [
    result.ok() for result in SCHEMA.get_all_operations() if not result.ok().path.startswith("/v1/")
]


@pytest.fixture(scope="module")
def strict_server(new_stores):
    """On Postgres, which is the pickier database."""
    with ThreadServer(**new_stores("redis+postgres")) as server:
        yield server


def test_the_served_schema_is_valid(app):
    served = app.http.get("/openapi.json").json()
    schemathesis.openapi.from_dict(served).validate()
    assert {"/api/guard", "/api/events", "/api/sessions/{id}", "/readyz"} <= set(served["paths"])


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.label)
def test_no_server_error_and_every_answer_is_as_documented(strict_server, operation):
    app = strict_server.new_app()
    is_guard = operation.path.startswith(("/api/guard", "/api/hooks"))
    cases = hypothesis.strategies.one_of(
        operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
    )

    @hypothesis.settings(
        max_examples=100 if operation.path == "/api/guard" else 12,
        suppress_health_check=hypothesis.HealthCheck,
    )
    @hypothesis.given(cases)
    def attempt(case):
        if "app_id" in case.path_parameters:
            case.path_parameters["app_id"] = app.app_id
        if is_guard and isinstance(case.body, dict):
            case.body.pop("app_id", None)
        headers = {"X-RunGuard-Key": app.key if is_guard else app.admin_key}
        case.call_and_validate(base_url=app.url, headers=headers, checks=CHECKS)

    attempt()
