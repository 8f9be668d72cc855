"""Every page in real Chromium, at a phone's width and with long names."""

from runguard.dashboard.routes import PAGES
from tests.dashboard import stories
from tests.dashboard.crawler import furnish, route_of

LONG = "<img src=x onerror=alert(1)>" + "W" * 200
NO_LAYOUT = {"/sign-in", "/sign-on", "/sign-on/callback", "/setup", "/apps/{app_id}"}
LINKS = "[...document.links].map(link => link.pathname + link.search)"
FAULTS = """() => {
  const width = innerWidth;
  const faults = document.documentElement.scrollWidth > width ? ["the page is too wide"] : [];
  const look = (control) => {
    if (!control.checkVisibility()) return;
    control.scrollIntoView({ block: "center", inline: "nearest" });
    const box = control.getBoundingClientRect();
    const isField = control.matches("select, textarea, input:not([type=checkbox], [type=radio])");
    const found = {
      "is off the screen": box.left < 0 || box.right > width,
      "is covered": !control.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)),
      "is too small": control.type !== "checkbox" && (box.height < 24 || box.width < (isField ? 100 : 24)),
      "has no label": isField && !control.labels.length && !control.ariaLabel,
    };
    for (const fault in found) if (found[fault]) faults.push(`${control.outerHTML.slice(0, 90)} ${fault}`);
  };
  const controls = "button:not([data-copy]), .button:not(.skip), input, select, textarea, .top nav a, .tabs a";
  document.querySelectorAll(controls).forEach(look);
  for (const menu of document.querySelectorAll(".menu")) {
    menu.open = true;
    menu.querySelectorAll(`${controls}, a`).forEach(look);
    menu.open = false;
  }
  return faults;
}"""
UNFOLD = "document.querySelectorAll('details:not(.menu)').forEach(d => { d.name = ''; d.open = true })"


def test_every_page_fits_and_its_controls_can_be_tapped(server, app, page):
    furnish(server, app)
    app.admin.post("/api/apps", json={"app_id": "w" * 64}).raise_for_status()
    app.admin.post("/api/keys", json={"name": LONG[:90], "role": "viewer"}).raise_for_status()
    app.guard("{{" + LONG + "}}")
    app.guard("spender", customer_id=LONG, usage={"model": LONG, "input_tokens": 100_000})
    trips = [
        stories.unchanged_result(app),
        stories.delegations(app, "d"),
        app.trip(LONG, LONG, LONG, run_id=LONG),
    ]
    special = [f"/trips/{trip['event_id']}" for trip in trips]
    special += [f"/spend?customer_id={LONG}&model={LONG}", f"/sessions?id={LONG}", f"/apps/{'w' * 64}/data"]

    routes = {one.path for one in PAGES if one.method == "GET" and "." not in one.path} - NO_LAYOUT
    waiting, faults = ["/apps/shop/data", *special, "/", "/spend", "/sessions", "/stops"], []
    named = set(waiting)
    while waiting:
        address = waiting.pop(0)
        if (route := route_of("GET", address)) not in routes and address not in named:
            continue
        routes.discard(route)
        named.discard(address)
        assert page.goto(address).status == 200, address
        page.evaluate(UNFOLD)
        for width in (340, 800):
            page.set_viewport_size({"width": width, "height": 700})
            faults += [f"{address[:60]} at {width}: {fault}" for fault in page.evaluate(FAULTS)]
        waiting += page.evaluate(LINKS)
    faults += [f"no link leads to {route}" for route in routes]
    assert not faults, "\n".join(faults)
