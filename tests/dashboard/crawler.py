"""An account with something on every page, and a walk over all those pages."""

from urllib.parse import urlsplit

from starlette.routing import compile_path

from runguard.dashboard.routes import PAGES
from tests.dashboard import stories
from tests.support.servers import DEAD_URL

_ROUTES = [(page, compile_path(page.path)[0]) for page in PAGES]


def furnish(server, app):
    server.clock.advance((43_200 - server.clock()) % 86_400)  # to noon, so that all of it happens on one day
    channel = {"kind": "webhook", "url": DEAD_URL}
    for owner in ("apps/shop", "account"):
        app.admin.post(f"/api/{owner}/channels", json=channel).raise_for_status()
    app.admin.post("/api/apps", json={"app_id": "idle"}).raise_for_status()
    app.set_policy(spiral={"sensitivity": "cautious"})
    app.set_policy(budget={"app_daily_usd": 500, "customer_daily_usd": 50})
    app.guard(
        "ended", tool_name="read", customer_id="acme", usage={"model": "unheard-of", "input_tokens": 10}
    )
    server.clock.advance(600)
    app.guard("live", tool_name="read", tool_arg="misspelt")
    app.guard("{{unfilled}}")
    app.trip("looping", customer_id="acme")
    stories.spent_budget(app, "costly")
    for path in ("/api/sessions/looping/stop?app_id=shop", "/api/apps/idle/stop"):
        app.admin.post(path).raise_for_status()


def team_key(app, role, app_id=None):
    return (
        app.admin.post("/api/keys", json={"name": f"The {role}", "role": role, "app_id": app_id})
        .raise_for_status()
        .json()["key"]
    )


def addresses(page):
    """Each method and address that a page leads to, or loads."""
    for element in page.walk():
        for name in {"href", "src", "action", "formaction"} & element.attributes.keys():
            is_post = name == "formaction" or element.attributes.get("method") == "post"
            if address := element[name].partition("#")[0]:
                yield "POST" if is_post else "GET", address


def route_of(method, address):
    """The route's pattern; None for a static file."""
    path = urlsplit(address).path
    return next((page.path for page, form in _ROUTES if page.method == method and form.match(path)), None)


def crawl(visitor, prefix=""):
    """The pages that links lead to, by their address. Of those that differ only in their query, a few."""
    pages, waiting = {}, [f"{prefix}/"]
    while waiting:
        address = waiting.pop(0)
        path = urlsplit(address).path
        if address in pages or "." in path or sum(urlsplit(seen).path == path for seen in pages) > 16:
            continue
        page = pages[address] = visitor.open(address)
        assert page.status == 200, (address, page.status, page.text[:400])
        waiting += [to for method, to in addresses(page) if method == "GET" and to.startswith(f"{prefix}/")]
    return pages
