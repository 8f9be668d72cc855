"""What each role is offered, on every page."""

import pytest

from runguard.web.permissions import access_to, refusal
from tests.dashboard.crawler import addresses, crawl, furnish, route_of, team_key
from tests.dashboard.visitor import policy_of

OFFERED = {
    "viewer": {"/apps/{app_id}/policy/preview"},
    "operator": {"/sessions/stop", "/sessions/resume", "/sessions/reset", "/apps/{app_id}/resume"},
    "admin": {"/apps", "/team", "/spend/caps", "/trips/{id}/remedy", "/apps/{app_id}/policy"},
}


@pytest.mark.parametrize("role, app_id", [*((role, None) for role in OFFERED), ("admin", "shop")])
def test_no_page_leads_to_what_the_key_cannot_do(server, app, sign_in, role, app_id):
    furnish(server, app)
    visitor = sign_in(url=app.url)
    key = team_key(app, role, app_id)
    assert visitor.sign_in(key).texts(".who") == [f"The {role} {role}" + (" of shop" if app_id else "")]
    caller = server.services.keys.known(key)

    offers = {
        (method, route_of(method, address), page.url.path)
        for page in crawl(visitor).values()
        for method, address in addresses(page)
        if not address.startswith("/static/")
    }
    assert {offer for offer in offers if not offer[1] or refusal(caller, access_to(*offer[:2]))} == set()
    assert {route for method, route, _ in offers if method == "POST"} >= OFFERED[role] - (
        {"/apps"} if app_id else set()
    )


def test_a_viewer_previews_a_policy_and_cannot_save_it(app, sign_in):
    viewer = sign_in(url=app.url)
    page = viewer.sign_in(team_key(app, "viewer"), "/apps/shop/policy")
    assert "Only an admin can change the policy" in page.text and "Save policy" not in page.texts("button")
    tried = viewer.submit(page, "Preview", {"budget.max_usd": "2"})
    assert (tried.status, tried.form("Preview").values()["budget.max_usd"]) == (200, "2")

    refused = viewer.post("/apps/shop/policy", **tried.form("Preview").values())
    assert (refused.status, refused.texts("h1")) == (403, ["Your role cannot do that"])
    assert policy_of(app) == {}
