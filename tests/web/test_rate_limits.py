"""The wait after a 429, through the guard API, the Python client and Claude Code's hooks."""

import httpx
import pytest

from runguard.client._tool_results import of_exception, of_value
from tests.web.hooks.test_claude_code import Claude

patient_or_not = pytest.mark.parametrize(("wait", "passes"), [(41, True), (0, False)])


@patient_or_not
def test_the_guard_api(any_app, any_server, wait, passes):
    statuses, results = [], []
    for _ in range(6):
        body = {"session_id": "s", "run_id": "r", "tool_name": "get", "tool_args": "a", "results": results}
        statuses.append(any_app.http.post("/api/guard", json=body).status_code)
        results = [{"status_code": 429, "retry_after": 40}] if statuses[-1] == 200 else []
        any_server.clock.advance(wait)
    assert statuses == ([200] * 6 if passes else [200] * 2 + [409] * 4)


@pytest.mark.parametrize(
    ("headers", "wait"), [({"Retry-After": "7"}, "7"), ({"retry-after-ms": "20"}, "0.02")]
)
def test_the_python_client_reads_the_wait(headers, wait):
    request = httpx.Request("GET", "http://shop.invalid")
    response = httpx.Response(429, headers=headers, request=request)
    error = httpx.HTTPStatusError("", request=request, response=response)
    results = of_value(response), of_value({"status_code": 429, "headers": headers}), of_exception(error)
    assert [result["retry_after"] for result in results] == [wait] * 3
    assert "retry_after" not in of_value(httpx.Response(202, headers=headers))


@patient_or_not
def test_claude_code(app, server, wait, passes):
    claude = Claude(app)
    for _ in range(6):
        claude.use("mcp__shop__stock", {"item": "kettle"}, error="Rate limited. Retry after 40 seconds.")
        server.clock.advance(wait)
    assert (not claude.said) == passes
