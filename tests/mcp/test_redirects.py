import json

import pytest

from tests.mcp.conftest import call, text_result

ANSWER = json.dumps({"jsonrpc": "2.0", "id": 1, "result": text_result("12 in stock")}).encode()


@pytest.fixture
def redirected(server, mock):
    http = server.new_app(mcp_servers={"shop": {"url": mock.url}}).http

    def send(location, status=307, method="POST"):
        location = location.replace("HOST", f"127.0.0.1:{mock.server_port}")
        mock.answer = lambda request: (
            request.reply(b"", status=status, headers={"Location": location})
            if request.path == "/mcp"
            else request.reply(ANSWER)
        )
        body = call() if method == "POST" else None
        return http.request(method, "/mcp/shop", json=body, headers={"Authorization": "Bearer own"})

    return send


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_the_method_the_body_and_the_credentials_go_along(redirected, mock, method, status):
    assert redirected("/mcp/", status, method).content == ANSWER
    first, second = mock.seen
    assert (second.command, second.body) == (("GET", b"") if status == 303 else (method, first.body))
    assert second.headers["Authorization"] == "Bearer own"


@pytest.mark.parametrize(
    ("location", "path"),
    [
        ("mcp/", "/mcp/"),
        ("../v2/./mcp#top", "/v2/mcp"),
        ("?sig=a%2Fb%3D", "/mcp?sig=a%2Fb%3D"),
        ("//HOST/mcp/", "/mcp/"),
        ("HTTP://HOST/new place", "/new%20place"),
    ],
)
def test_ways_to_write_a_location(redirected, mock, location, path):
    assert redirected(location).content == ANSWER and mock.seen[1].path == path


@pytest.mark.parametrize(
    "location", ["https://HOST/a", "http://127.0.0.1:1/a", "http://me:pw@HOST/a", "ftp://HOST/a", "http://[/"]
)
def test_no_other_origin_is_called(redirected, mock, location):
    answer = redirected(location)
    assert (answer.status_code, len(mock.seen)) == (502, 1)
    assert "another origin" in answer.text and "location" not in answer.headers


def test_a_circle_ends(redirected, mock):
    assert "more than 5 redirects" in redirected("/mcp").text and len(mock.seen) == 6
