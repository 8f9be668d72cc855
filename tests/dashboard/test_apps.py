import json
import os
import subprocess
import sys

import pytest

from tests.support.backends import ROOT, require_program
from tests.support.servers import DEAD_URL, ThreadServer

SETUP = "/apps/shop/setup"


def wirings(page):
    rows = (row.texts("td") for row in page.all("tr") if row.all(".check"))
    return {check: status for check, status, _ in rows}


def snippet(page, title):
    section = next(found for found in page.all(".snippet") if found.texts("summary")[0].startswith(title))
    return section.all("pre")[-1].raw_text


def test_an_app_and_its_key_are_created_and_the_key_is_shown_once(app, admin):
    page = admin.submit(admin.open("/apps"), "Create app", {"app_id": " desk "})
    [key] = admin.submit(page, "Create key", {"name": "staging"}).texts("pre")
    app.http.headers["X-RunGuard-Key"] = key
    assert app.guard(app_id="desk", tool_name="search").status_code == 200

    page = admin.open("/apps/desk/keys")
    assert "staging" in page.text and key not in page.response.text
    assert "Revoked" in admin.submit(page, "Revoke").text
    assert app.guard(tool_name="search").status_code == 401


@pytest.mark.parametrize(("name", "problem"), [("my app", "Use up to 64 letters"), ("shop", "already")])
def test_a_wrong_app_id_is_explained(admin, name, problem):
    page = admin.submit(admin.open("/apps"), "Create app", {"app_id": name})
    assert page.status == 422 and problem in page.texts(".problem")[0]
    assert page.form("Create app").values()["app_id"] == name


def test_set_up_shows_which_checks_get_no_input(server, app, admin):
    app.set_policy(delegation={"mode": "off"})
    assert "has not called yet" in admin.open("/setup").text
    app.guard(tool_name="search", tool_args="refunds")
    assert wirings(admin.open(SETUP)) == {
        "Spiral": "Running",
        "Delegation": "Off",
        "Budget": "Counts calls only",
        "Context": "Skipped",
        "HTTP failure": "Skipped",
    }
    server.clock.advance(2 * 86_400)
    app.guard(usage={"cost_usd": 1})
    page = admin.open(SETUP)
    assert "This app last called" in page.text
    assert (wirings(page)["Spiral"], wirings(page)["Budget"]) == ("Skipped lately", "Running")


def test_set_up_shows_why_requests_were_rejected(any_app, sign_in):
    details = [any_app.guard("{{$flow.sessionId}}").json()["detail"] for _ in range(2)]
    any_app.guard(app_id="other")
    admin = sign_in(any_app)
    latest, earlier = (row.texts("td") for row in admin.open(SETUP).all("tbody")[0].all("tr"))
    assert latest[1] == "403 wrong_app"
    assert earlier[:3] == [f"{details[0]} 2 times", "422 invalid_field", "/api/guard"]
    assert "Rejected requests" in admin.open("/apps").text


def test_the_snippets_work_as_they_stand(app, admin):
    page = admin.open(SETUP)
    environment = {"PATH": os.environ["PATH"], "RUNGUARD_KEY": app.key, "RUNGUARD_URL": app.url}

    def run(*command):
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    require_program("curl")
    assert [line[-3:] for line in run("sh", "-c", snippet(page, "curl")).splitlines()] == [
        "200",
        "200",
        "409",
    ]
    assert run(sys.executable, "-c", snippet(page, "Python")).startswith("spiral ")
    hook = json.loads(snippet(page, "Claude Code"))["hooks"]["PreToolUse"][0]["hooks"][0]
    assert hook["url"] == f"{app.url}/api/hooks/claude-code"


@pytest.mark.parametrize(
    ("title", "docs_page"),
    [
        ("Pydantic AI", "pydantic-ai"),
        ("smolagents", "smolagents"),
        ("TypeScript", "typescript"),
        ("Vercel", "vercel-ai"),
    ],
)
def test_a_frameworks_snippet_is_the_tested_one_from_its_page(admin, title, docs_page):
    assert snippet(admin.open(SETUP), title) in (ROOT / f"docs/integrations/{docs_page}.md").read_text()


def test_the_mcp_snippet_names_the_policys_servers(app, admin):
    app.set_policy(mcp_servers={name: {"url": DEAD_URL} for name in ("crm", "files")})
    settings = next(text for text in admin.open(SETUP).texts("pre") if "/mcp/" in text)
    urls = {name: server["url"] for name, server in json.loads(settings)["mcpServers"].items()}
    assert urls == {"crm": f"{app.url}/mcp/crm", "files": f"{app.url}/mcp/files"}


def test_snippets_name_the_address_that_the_browser_used(admin):
    admin.http.headers.update({"X-Forwarded-Proto": "https", "Host": "guard.example.com"})
    admin.http.headers["Cookie"] = f"runguard_login={admin.http.cookies['runguard_login']}"
    assert "https://guard.example.com/api/guard" in snippet(admin.open(SETUP), "curl")


def test_snippets_name_the_public_url_if_one_is_set(new_stores, sign_in):
    with ThreadServer(**new_stores(), public_url="http://guard.example.com/") as server:
        assert "http://guard.example.com/api/guard" in snippet(sign_in(server.new_app()).open(SETUP), "curl")
