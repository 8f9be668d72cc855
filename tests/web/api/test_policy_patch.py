"""Merge patches and conditional changes, of an app's policy and of the account's."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from runguard.accounts.queries import save_policy
from tests.support.servers import DEAD_URL

APP = "/api/apps/shop/policy"
both = pytest.mark.parametrize("path", [APP, "/api/account/policy"])
PRICE = {"input_mtok": "1", "output_mtok": "2"}


@both
def test_a_patch_changes_what_it_names_at_any_depth(app, path):
    start = {
        "budget": {"max_usd": "3", "max_calls": 9, "prices": {"My-Model": PRICE, "old": PRICE}},
        "spiral": {"ignore_tools": ["a", "b"]},
        "context": {"mode": "off"},
        "mcp_servers": {"crm": {"url": f"{DEAD_URL}/hush"}, "old": {"url": DEAD_URL}},
        "openai_upstream": DEAD_URL,
        "gemini_upstream": DEAD_URL,
    }
    stored = app.admin.put(path, json=start).json()
    patch = {
        "Budget": {"maxUsd": None, "prices": {"My-Model": {"output_mtok": 5}, "old": None}},
        "spiral": {"ignore_tools": ["c"], "window": None},
        "context": None,
        "mcp_servers": {"old": None},
        "openaiUpstream": None,
    }
    answer = app.admin.patch(path, json=patch, headers={"Content-Type": "application/merge-patch+json"})
    assert answer.json() == {
        "budget": {"max_calls": 9, "prices": {"My-Model": PRICE | {"output_mtok": "5"}}},
        "spiral": {"ignore_tools": ["c"]},
        "mcp_servers": {"crm": stored["mcp_servers"]["crm"]},
        "gemini_upstream": DEAD_URL,
    }
    for same in (app.admin.get(path), app.admin.patch(path, json=patch), app.admin.patch(path, json={})):
        assert (same.json(), same.headers["etag"]) == (answer.json(), answer.headers["etag"])
    assert len(app.admin.get(f"{path}/history").json()["versions"]) == 3


@pytest.mark.parametrize(
    ("patch", "problem"),
    [
        ({"budget": {"max_usdd": None}}, "budget.max_usdd: no such setting; did you mean max_usd?"),
        ({"budgt": None}, "budgt: no such setting; did you mean budget?"),
        ({"budget": 5}, "budget: give an object"),
        ({"budget": {"max_calls": -1}}, "budget.max_calls: "),
        ({"budget": {"prices": {"m": {"input_mtok": 1}}}}, "budget.prices.m.output_mtok: "),
        ({"upstreams": {"own": {"free": True}}}, "upstreams.own.url: "),
    ],
)
def test_a_wrong_patch_names_its_field_and_changes_nothing(app, patch, problem):
    refused = app.admin.patch(APP, json={"store_previews": False} | patch)
    assert refused.status_code == 422 and refused.json()["detail"].startswith(problem)
    assert app.admin.get(APP).json() == {}


def test_a_patch_keeps_the_settings_of_a_plug_in_that_this_server_lacks(server, app):
    keys = server.services.keys
    server.run(keys.change(save_policy, keys.known(app.key).app.uid, {"elsewhere": {"limit": 1}}))
    app.admin.patch(APP, json={"store_previews": False}).raise_for_status()
    assert keys.known(app.key).app.row.policy == {"elsewhere": {"limit": 1}, "store_previews": False}


@both
def test_a_stale_tag_changes_nothing(app, path):
    def send(method, tag, to=path, **body):
        return app.admin.request(method, to, json=body, headers={"If-Match": tag})

    old = app.admin.get(path).headers["etag"]
    new = send("PUT", old, stop_message="Hi").headers["etag"]
    version = app.admin.get(f"{path}/history").json()["versions"][-1]["version"]
    for tag in (old, "", '"other"'):
        answers = [
            send("PUT", tag),
            send("PATCH", tag),
            send("POST", tag, f"{path}/restore", version=version),
        ]
        assert [(each.status_code, each.json()["code"]) for each in answers] == [
            (412, "precondition_failed")
        ] * 3
    for tag in (new, "*", f"{old}, {new}", f"W/{new}", new.strip('"')):
        assert send("PATCH", tag).json() == {"stop_message": "Hi"}


@both
def test_of_changes_at_once_one_wins_under_a_tag_and_none_is_lost_without(any_app, path):
    def add(name, headers):
        return any_app.admin.patch(
            path, json={"budget": {"prices": {name: PRICE}}}, headers=headers
        ).status_code

    tag = {"If-Match": any_app.admin.get(path).headers["etag"]}
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(add, "abcdef", [tag] * 6)) == [200] + [412] * 5
        assert set(pool.map(add, "uvwxyz", [{}] * 6)) == {200}
    assert len(any_app.admin.get(path).json()["budget"]["prices"]) == 7
