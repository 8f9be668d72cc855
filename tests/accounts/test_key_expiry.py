"""Keys that expire."""

from datetime import UTC, datetime

import httpx
import pytest

from runguard.accounts.key_expiry import read_expiry
from runguard.app import ENDPOINTS
from tests.support.servers import run_cli

NOW = datetime(2030, 1, 1, 17, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "typed",
    [
        *("2030-01-31T17:00:00Z", " 2030-01-31t17:00:00.000z ", "2030-01-31 17:00", "2030/1/31 17:00 UTC"),
        *("2030-01-31T12:00:00-05:00", "2030-02-01 02:30 +0930", "31.01.2030 17:00", "1/31/2030 5:00 PM"),
        *("Thu, 31 Jan 2030 17:00:00 GMT", "January 31st, 2030 at 5:00pm", "30d", "in 30 Days", "720h"),
        *(1896109200, "1896109200000"),
    ],
)
def test_a_time_is_read_as_people_type_it(typed):
    assert read_expiry(typed, NOW) == datetime(2030, 1, 31, 17, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        *((typed, "ambiguous") for typed in ("01/02/2031", "31-01-30", "1 Feb 31")),
        *((typed, "has passed") for typed in ("2029-12-31", "2030-01-01", "0d")),
        *((typed, "not a time") for typed in ("2031-02-30", "soon", "30", True, "999999999w", "9" * 5000)),
        ("2031-01-31 25:00", "not a time"),
        ("2031-01-31 17:00 CST", "several zones"),
        ("3m", "minutes, hours"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_time_is_refused(typed, why):
    with pytest.raises(ValueError, match=why):
        read_expiry(typed, NOW)


@pytest.mark.parametrize("body", [{"expires_at": "2020-01-01"}, {"expires_at": ""}, {"expires": "30d"}])
def test_no_lasting_key_is_made_by_mistake(app, body):
    for path, more in (("/api/apps/shop/keys", {}), ("/api/keys", {"name": "A", "role": "viewer"})):
        answer = app.admin.post(path, json=body | more)
        assert (answer.status_code, answer.json()["detail"][:7]) == (422, "expires")


def test_an_expired_guard_key_gets_401_at_every_door_and_shows_in_set_up(any_server, any_app):
    made = any_app.admin.post("/api/apps/shop/keys", json={"name": "Pilot", "expires_at": "1h"}).json()
    headers = {"X-RunGuard-Key": made["key"]}
    assert any_app.http.post("/api/guard", json={"session_id": "s"}, headers=headers).status_code == 200
    assert any_app.admin.get("/api/apps/shop/keys").json()["keys"][-1]["expires_at"] == made["expires_at"]
    any_server.clock.advance(3600)
    for door in (endpoint for endpoint in ENDPOINTS if endpoint.door):
        path = door.path.replace("{path:path}", "x/models").replace("{", "").replace("}", "")
        answer = any_app.http.request(door.method, path, json={}, headers=headers)
        assert (answer.status_code, "key expired at" in answer.text) == (401, True), path
    findings = any_app.admin.get("/api/apps/shop/setup").json()["findings"]
    assert ["Pilot" in one["detail"] for one in findings if one["code"] == "expired_key"] == [True]


def test_an_expired_team_key_ends_its_login_and_counts_as_no_admin(server, app):
    first = app.admin.get("/api/keys").json()["keys"][0]["id"]
    key = app.admin.post("/api/keys", json={"name": "Temp", "role": "admin", "expires_at": "1h"}).json()[
        "key"
    ]
    with httpx.Client(base_url=app.url, trust_env=False) as browser:

        def sign_in():
            csrf = browser.get("/sign-in").text.partition('name="csrf" value="')[2].partition('"')[0]
            return browser.post("/sign-in", data={"csrf": csrf, "key": key})

        sign_in()
        assert browser.get("/team").status_code == 200
        server.clock.advance(3600)
        assert "That key has expired" in browser.get("/team", follow_redirects=True).text
        assert "That key expired at" in sign_in().text
    assert app.admin.get("/api/keys", headers={"X-RunGuard-Key": key}).status_code == 401
    assert app.admin.delete(f"/api/keys/{first}").json()["code"] == "last_admin_key"


def test_the_command_makes_and_lists_an_expiring_key(tmp_path):
    create = ("keys", "create", "--app", "shop", "--expires-at")
    assert "ambiguous" in run_cli(*create, "01/02/2999", data_dir=tmp_path).stderr
    assert run_cli(*create, "31 Jan 2999", data_dir=tmp_path).stdout.startswith("rg_")
    assert "2999-01-31T00:00Z" in run_cli("keys", "list", data_dir=tmp_path).stdout
