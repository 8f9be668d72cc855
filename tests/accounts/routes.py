"""Who may use each route, stated apart from the server's own table, and how to call each on real things."""

import re
import uuid
from types import SimpleNamespace

from tests.dashboard.visitor import Page
from tests.support.servers import DEAD_URL

# Routes are called in this order, so those that destroy something come last. Doors are not listed: they take a
# guard key and no other.
_MATRIX = """
public    GET /healthz /readyz /metrics /openapi.json /sign-in /sign-on /sign-on/callback
public    POST /sign-in

viewer    GET /api/events /api/events/{id} /api/stats /api/usage /api/metrics /api/runs /api/sessions/{id} /api/stops
viewer    GET /api/audit /api/keys /api/apps /api/config /api/apps/{app_id}/setup /api/apps/{app_id}/keys
viewer    GET /api/apps/{app_id}/policy /api/apps/{app_id}/policy/history
viewer    GET /api/apps/{app_id}/customers /api/apps/{app_id}/customers/{id}
viewer    GET /api/apps/{app_id}/channels /api/apps/{app_id}/channels/{id}/deliveries
viewer    POST /api/apps/{app_id}/policy/preview
operator  POST /api/apps/{app_id}/stop /api/apps/{app_id}/resume /api/sessions/{id}/stop /api/sessions/{id}/resume
viewer    GET /api/events/replay.jsonl
operator  PUT /api/events/{id}/verdict
operator  DELETE /api/events/{id}/verdict /api/sessions/{id}
admin     PUT /api/apps/{app_id}/policy /api/apps/{app_id}/customers/{id}
admin     POST /api/config
admin     POST /api/keys /api/apps/{app_id}/keys /api/apps/{app_id}/policy/restore /api/apps/{app_id}/channels
admin     POST /api/apps/{app_id}/channels/{id}/test /api/apps/{app_id}/channels/{id}/resend
admin     POST /api/apps/{app_id}/channels/{id}/deliveries/{delivery_id}/resend /api/apps/{app_id}/channels/{id}/rotate
admin     DELETE /api/keys/{id} /api/apps/{app_id}/keys/{id} /api/apps/{app_id}/channels/{id}
admin     DELETE /api/apps/{app_id}/customers/{id}
account_viewer GET /api/account/channels /api/account/channels/{id}/deliveries
account   POST /api/account/channels /api/account/channels/{id}/test /api/account/channels/{id}/rotate
account   POST /api/account/channels/{id}/resend /api/account/channels/{id}/deliveries/{delivery_id}/resend
account   DELETE /api/account/channels/{id}
admin     PATCH /api/apps/{app_id}/policy
account_viewer GET /api/account/policy /api/account/policy/history
account   PUT /api/account/policy
account   PATCH /api/account/policy
account   POST /api/apps /api/account/policy/restore
account_viewer GET /api/account/provider-keys
account   PUT /api/account/provider-keys/{upstream}
account   DELETE /api/account/provider-keys/{upstream}
account   DELETE /api/customers/{id} /api/apps/{app_id}

viewer    GET / /runs /runs/{id} /stops /spend /spend.csv /trips /trips.csv /trips.jsonl /trips/{id}
viewer    GET /trips/{id}/replay.jsonl /sessions /sessions/export /sessions/replay.jsonl /setup /team /audit /audit.csv
viewer    GET /apps /apps/{app_id} /apps/{app_id}/setup /apps/{app_id}/keys /apps/{app_id}/alerts
viewer    GET /apps/{app_id}/alerts/{id} /apps/{app_id}/policy /apps/{app_id}/policy.json /apps/{app_id}/policy/history
viewer    POST /apps/{app_id}/policy/preview
operator  POST /apps/{app_id}/stop /apps/{app_id}/resume /sessions/stop /sessions/resume /sessions/reset
viewer    GET /trips/replay.jsonl
operator  POST /trips/{id}/verdict /trips/{id}/reset
admin     GET /apps/{app_id}/data
admin     POST /team /apps/{app_id}/keys /apps/{app_id}/policy/restore /apps/{app_id}/policy /apps/{app_id}/prices
admin     POST /spend/caps /trips/{id}/remedy /apps/{app_id}/alerts /apps/{app_id}/alerts/{id}/test
admin     POST /apps/{app_id}/alerts/{id}/rotate
admin     POST /apps/{app_id}/alerts/{id}/resend /apps/{app_id}/alerts/{id}/remove /team/{id}/revoke
admin     POST /apps/{app_id}/keys/{id}/revoke /apps/{app_id}/data/session /apps/{app_id}/data/customer
account_viewer GET /account/alerts /account/alerts/{id}
account   POST /account/alerts /account/alerts/{id}/test /account/alerts/{id}/rotate /account/alerts/{id}/resend
account   POST /account/alerts/{id}/remove
account_viewer GET /account/policy /account/policy.json /account/policy/history
account   POST /account/policy/restore /account/policy
account_viewer GET /account/provider-keys
account   POST /account/provider-keys /account/provider-keys/{upstream}/remove
account   POST /apps /customers/erase /apps/{app_id}/remove
viewer    POST /sign-out
"""
NEEDS = {
    (method, path): access
    for access, method, *paths in map(str.split, filter(None, _MATRIX.splitlines()))
    for path in paths
}
API = [route for route, access in NEEDS.items() if access != "public" and route[1].startswith("/api/")]
PAGES = [route for route, access in NEEDS.items() if access != "public" and route not in API]

# What {id} stands for, by the part of the path before it.
_IDS = {
    "/events": "event",
    "/trips": "event",
    "/runs": "run",
    "/sessions": "session",
    "/customers": "customer",
    "{app_id}/channels": "channel",
    "{app_id}/alerts": "channel",
    "/account/channels": "account_channel",
    "/account/alerts": "account_channel",
    "/api/keys": "team_key",
    "/team": "team_key",
    "{app_id}/keys": "guard_key",
}


def furnish(app, mark):
    """Give the app one of everything, with the mark in each text. Returns the names and ids that lead to them."""

    def ask(method, path, **body):
        answer = app.admin.request(method, path, json=body or None, params={"app_id": app.app_id})
        return answer.raise_for_status().json()

    own, session, customer = (
        f"/api/apps/{app.app_id}",
        f"chat-{uuid.uuid4().hex[:6]}",
        f"firm-{uuid.uuid4().hex[:6]}",
    )
    app.set_policy(stop_message=f"{mark} policy")
    ask("PUT", "/api/account/policy", budget={"max_wait_seconds": 99})
    app.guard(session, customer_id=customer, usage={"cost_usd": 1, "model": f"{mark}-model"}, **{mark: 1})
    event = app.trip(session, f"{mark}_tool", f"{mark} words")["event_id"]
    assert app.events()  # stored before there is a channel, whose health an alert would change
    ask("PUT", f"/api/events/{event}/verdict", verdict="right", note=f"{mark} note")
    ask("PUT", f"{own}/customers/{customer}", daily_usd=7)
    ask("POST", f"/api/sessions/{mark}-stopped/stop")
    channel = ask("POST", f"{own}/channels", kind="webhook", url=DEAD_URL, name=f"{mark} channel")["id"]
    # Every app of the account sees it, so it has no mark.
    account_channel = ask("POST", "/api/account/channels", kind="webhook", url=DEAD_URL)["id"]
    return SimpleNamespace(
        app_id=app.app_id,
        session=session,
        customer=customer,
        event=event,
        run=ask("GET", "/api/runs")["runs"][0]["id"],
        channel=channel,
        delivery=ask("POST", f"{own}/channels/{channel}/test")["id"],
        account_channel=account_channel,
        account_delivery=ask("POST", f"/api/account/channels/{account_channel}/test")["id"],
        guard_key=ask("POST", f"{own}/keys", name=f"{mark} agent")["id"],
        team_key=ask("POST", "/api/keys", name=f"{mark} person", role="viewer", app_id=app.app_id)["id"],
        version=ask("GET", f"{own}/policy/history")["versions"][0]["version"],
        account_version=ask("GET", "/api/account/policy/history")["versions"][0]["version"],
    )


def call(client, route, things, csrf="", name_app=True):
    """A request that the route accepts, about these things."""
    method, pattern = route
    delivery = things.account_delivery if "/account/" in pattern else things.delivery
    path = pattern.replace("{app_id}", things.app_id).replace("{delivery_id}", delivery)
    path = path.replace("{upstream}", "openai")
    if "{id}" in pattern:
        (kind,) = (kind for before, kind in _IDS.items() if before + "/{id}" in pattern)
        path = path.replace("{id}", getattr(things, kind))
    query = {"app_id": things.app_id} if name_app and pattern != "/api/config" else {}
    if pattern.startswith("/sessions"):
        query["id"] = things.session
    elif pattern == "/spend/caps":
        query["customer_id"] = things.customer
    fields = {
        "/apps$": {"app_id": "new"},
        "^/api/keys$|^/team$": {"name": "New", "role": "viewer", "app_id": things.app_id},
        "/prices$": {"model": "own-model", "input_mtok": "1", "output_mtok": "2"},
        "^/customers/erase$": {
            "app_id": things.app_id,
            "everywhere_id": things.customer,
            "confirm": "all apps",
        },
        "/account/policy/restore$": {"version": things.account_version},
        "/api/account/provider-keys/": {"key": "made-up-key"},
        "/provider-keys$": {"upstream": "openai", "provider_key": "made-up-key"},
        "/verdict$": {"verdict": "wrong"},
        "/restore$": {"version": things.version},
        "/(channels|alerts)$": {"kind": "webhook", "url": DEAD_URL},
        "/customers/|/caps$": {"daily_usd": "9"},
        "/data/|/remove$": {
            "confirm": things.app_id,
            "session_id": things.session,
            "customer_id": things.customer,
        },
    }
    body = next((body for form, body in fields.items() if re.search(form, pattern)), {})
    if method == "GET":
        return client.get(path, params=query)
    if route in API:
        return client.request(method, path, params=query, json=body)
    if re.search("/policy|/verdict|/caps|/provider-keys", pattern):  # forms that replace stored values
        page = Page(client.get(path, params=query))
        for form in page.all("form"):
            if "seen" in form.values():
                body = form.values() | body
    return client.post(path, params=query, data=body | {"csrf": csrf})
