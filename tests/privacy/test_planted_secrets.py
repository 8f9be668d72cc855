"""A marked secret goes into every field, header and URL of every door, and is then found nowhere."""

import base64
import json
import re
from contextlib import ExitStack, closing
from urllib.parse import quote, urlencode

from aiohttp import web

from runguard.app import ENDPOINTS
from runguard.dashboard.routes import PAGES
from tests.alerts.receiver import Receiver
from tests.dashboard.crawler import route_of
from tests.dashboard.visitor import Visitor
from tests.privacy import planting
from tests.privacy.planting import BODIES, KEY, MARK, leaks, planted, secret
from tests.support.servers import DEAD_URL, ProcessServer
from tests.support.upstream import Say, Upstream
from tests.web.api.test_secrets_stay_out import raw_contents

DOORS = [endpoint for endpoint in ENDPOINTS if endpoint.door]
_NEVER_JUDGED = (400, 401, 403, 404, 405, 413, 415, 422)


def answer(request):
    """Providers and MCP servers quote what they were sent, and add secrets of their own."""
    if request.path.startswith("/failing"):
        return web.json_response({"error": {"message": repr(request)}}, status=401)
    if request.format and request.method == "POST":
        if isinstance(request.json.get("stream_options"), str):
            return web.json_response({"error": {"message": repr(request)}}, status=400)
        call = (secret("answer: tool"), {"q": secret("answer: arguments")})
        said = {"call_id": secret("answer: call id"), "model": secret("answer: model")}
        return Say(secret("answer: text"), [call], **said)
    text = secret("answer: other")
    result = {"isError": True, "content": [{"type": "text", "text": text}]}
    other = {"id": text, "model": text, "usage": {"prompt_tokens": 9}}
    return web.json_response(
        {"jsonrpc": "2.0", "id": "1", "result": result} if "mcp" in request.path else other
    )


def places_in(endpoint, body):
    """Paths into a request, which is its `url`, `query`, `headers` and `body`."""
    found = [("body", *path) for path in planting.in_value(body)]
    if isinstance(endpoint.body, type):
        schema = endpoint.body.model_json_schema()
        found += [("body", *path) for path in planting.in_schema(schema, schema.get("$defs", {})) if path]
    else:
        found += [("body", name) for name in planting.READ_FIELDS]
    found += [("headers", name) for name in sorted(planting.HEADERS | {*map(str.lower, endpoint.headers)})]
    parameters = ["key", "session", *(endpoint.query.model_fields if endpoint.query else ())]
    found += [("query", name) for name in parameters]
    found += [("url", name) for name in [*re.findall(r"\{(.+?)\}", endpoint.path), "tail"]]
    return [*dict.fromkeys(found), ("headers", KEY), ("query", KEY)]


class Planter:
    def __init__(self, app):
        self.app, self.seen, self._sent, self._rejected = app, [], 0, 0

    def send(self, endpoint, request):
        """Returns whether it came as far as the checks."""
        values = planting.PATH_VALUES | request["url"]
        path = re.sub(r"\{(.+?)\}", lambda found: values[found[1]], endpoint.path)
        path = path.replace("/to/", "/to/named/")
        path += f"/{values['tail']}" if "tail" in values else ""
        response = self.app.http.request(
            endpoint.method, path, params=request["query"], headers=request["headers"], json=request["body"]
        )
        if response.status_code in _NEVER_JUDGED and "x-runguard-reason" not in response.headers:
            self._rejected += 1
            if self._rejected % 15 == 0:  # Set-up keeps only the latest of each kind
                self.seen.append(self.app.admin.get("/api/apps/shop/setup").raise_for_status().text)
            return False
        return True

    def fresh(self, body):
        """In a session of its own, where no earlier trip stands in its way."""
        self._sent += 1
        if "session_id" in body:
            body = body | {"session_id": f"s{self._sent}"}
        if "resourceSpans" in body:
            body = json.loads(json.dumps(body).replace(planting.TRACE_ID, f"{self._sent:032x}"))
        return {"url": {}, "query": {"session": f"s{self._sent}"}, "headers": {}, "body": body}

    def plant(self, endpoint, body, places):
        """Each place alone, and then all that were accepted at once, until that trips."""
        together = self.fresh(body)
        assert self.send(endpoint, self.fresh(body)), f"The body for {endpoint.path} is not valid."
        for place in places:
            name = f"{endpoint.path} {'.'.join('KEY' if step is KEY else str(step) for step in place)}"
            text = secret(name)
            if self.send(endpoint, planted(self.fresh(body), place, text)) and _keeps_its_meaning(
                place, body
            ):
                together = planted(together, place, text)
        for _ in range(4):
            self.send(endpoint, together)


def _keeps_its_meaning(place, body):
    """Whether the request is still the same loop, with a secret there."""
    structure = {"role", "type", "method", "jsonrpc", "hook_event_name", "input_type", "tail", "path:path"}
    return place[-1] not in structure and place[1:] not in (("input",), ("messages",))


def through_every_door(planter):
    assert {endpoint.path for endpoint in DOORS} == set(BODIES), "Give each door's route a body in BODIES."
    for endpoint in DOORS:
        for number, body in enumerate(BODIES[endpoint.path]):
            places = places_in(endpoint, body)
            if not (endpoint.in_schema or (endpoint.method, endpoint.path) == ("POST", "/v1/{path:path}")):
                places = [place for place in places if place[0] == "url"]  # the rest is read by the same code
            planter.plant(endpoint, body, [place for place in places if place[0] == "body" or not number])


def through_loops_and_faults(planter):
    app, chat = planter.app, next(one for one in DOORS if one.path == "/v1/chat/completions")
    for path, bodies in BODIES.items():  # the same secret in every round of a loop
        text = json.dumps(bodies[0])
        for word in ("search", "refund", "Nothing.", "Hello", "Be brief.", "helper", "shop.example"):
            text = text.replace(word, secret(f"{path} every {word}"))
        request = planter.fresh(json.loads(text.replace("call_0", secret(f"{path} call id"))))
        for _ in range(4):
            planter.send(next(one for one in DOORS if one.path == path), request)
    marked = {"role": "system", "content": f"[runguard-session: {secret('session marker')}]"}
    planter.send(chat, planter.fresh({"model": "gpt-4o", "messages": [marked]}))
    url = f"https://{secret('host')}.example/{secret('path')}?a={secret('parameter')}"
    for _ in range(3):
        app.guard("failing", tool_name="fetch", tool_args={"url": url})
        app.guard("failing", results=[{"error": f"503 from {url}", "status_code": 503}])
        app.guard("costly", customer_id=secret("capped customer"), usage={"cost_usd": 6})
    for name in ("failing", "dead", secret("upstream's name")):
        login = {"Authorization": f"Bearer {secret(f'{name[:7]} key')}"}
        for path in (f"/to/{name}/chat/completions", f"/to/{name}/embeddings", f"/mcp/{name}"):
            body = BODIES["/mcp/{name}"][0] | {"model": "gpt-4o", "messages": []}
            assert app.http.post(path, params={"key": secret("key")}, headers=login, json=body).is_error
    for endpoint in DOORS:
        if endpoint.in_schema:
            path = re.sub(r"\{(.+?)\}", lambda found: planting.PATH_VALUES[found[1]], endpoint.path)
            app.http.post(path, content=f'{{"{secret(f"{path} broken JSON")}": tru')
            app.http.put(path, params={"a": secret(f"{path} wrong method")})
    for path in ("/{}", "/api/{}", "/api/hooks/{}", "/api/sessions/{}", "/trips/{}", "/v1/v1/{}"):
        app.http.post(path.format(secret(f"wrong route {path}")))
    app.http.post("/api/guard", data={"session_id": secret("form"), secret("form's name"): "a"})
    app.guard("{{ %s }}" % secret("template"))  # noqa: UP031
    app.guard(
        "template", tool_name="a", tool_args={secret("template's name"): f"{{{{ {secret('inside')} }}}}"}
    )


def everything_shown(app, visitor):
    """Every GET route of the API and the dashboard, by its address."""
    events = app.events(limit=200)
    runs = app.admin.get("/api/runs", params={"limit": 200}).raise_for_status().json()["runs"]
    owners = ("/api/apps/shop", "/api/account")
    channels = [each for owner in owners for each in app.admin.get(f"{owner}/channels").json()["channels"]]
    planted_events = [event for event in events if re.search(f"masked|{MARK}", json.dumps(event), re.I)]
    assert len({event["reason"] for event in planted_events}) >= 2
    sessions = {event["session_id"] for event in planted_events}
    ids = {
        "events": [event["id"] for event in planted_events],
        "sessions": sessions,
        "runs": [run["id"] for run in runs if "masked" in json.dumps(run)][:10],
        "channels": [channel["id"] for channel in channels],
        "customers": {event["customer_id"] for event in events} - {None},
    }
    ids |= {"trips": ids["events"], "alerts": ids["channels"]}
    queries = {"/api/usage": [{"group_by": "model,customer_id"}]}
    shown, visited = {}, set()
    for route in (one for one in [*ENDPOINTS, *PAGES] if one.method == "GET" and one not in DOORS):
        before, has_id, after = (
            re.sub(r"\{id.*?\}", "\0", route.path).replace("{app_id}", "shop").partition("\0")
        )
        names = ids[before.split("/")[-2]] if has_id else [""]
        asked = [{"app_id": "shop", "id": id} for id in sessions] if before.startswith("/sessions") else [{}]
        for address in (
            f"{before}{quote(name, safe='')}{after}?{urlencode(query)}"
            for name in names
            for query in queries.get(before, asked)
        ):
            response = (visitor.http if route_of("GET", address) else app.admin).get(address)
            assert response.status_code < 500, address
            shown[address] = response.text
            visited |= {route.path} if response.is_success else set()
        assert route.path in visited, f"Nothing was read from {route.path}."
    return shown


def with_base64_decoded(text):
    """A checkpoint is kept in base64."""
    blocks = re.findall(r"[A-Za-z0-9+/]{40,}", text)
    return text + repr([base64.b64decode(block[: len(block) // 4 * 4]) for block in blocks])


def test_a_secret_in_any_place_is_in_no_store_log_page_export_or_alert(stores):
    with ExitStack() as stack:
        mock = stack.enter_context(Upstream(answer))
        server = stack.enter_context(ProcessServer(**stores, allow_private_urls=True, log_level="debug"))
        faulty = {"failing": {"url": f"{mock.url}/failing"}, "dead": {"url": DEAD_URL}}
        app = server.new_app(
            **{f"{name}_upstream": mock.url for name in ("openai", "anthropic", "gemini")},
            upstreams={"named": {"url": mock.url}} | faulty,
            mcp_servers={"tools": {"url": f"{mock.url}/mcp"}} | faulty,
            budget={"customer_daily_usd": 5, "app_daily_usd": "unlimited"},
        )
        receivers = {
            kind: stack.enter_context(closing(Receiver())) for kind in ("slack", "pagerduty", "webhook")
        }
        for kind, receiver in receivers.items():
            channel = {"kind": kind, "url": receiver.url, "routing_key": "R" * 32}
            app.admin.post("/api/apps/shop/channels", json=channel).raise_for_status()
        receivers["the account's webhook"] = everything = stack.enter_context(closing(Receiver()))
        channel = {"kind": "webhook", "url": everything.url}
        app.admin.post("/api/account/channels", json=channel).raise_for_status()
        planter = Planter(app)
        through_loops_and_faults(planter)  # first, since a storm of trips is only summed up in alerts
        through_every_door(planter)

        visitor = Visitor(server.url)
        stack.callback(visitor.http.close)
        visitor.sign_in(app.admin_key)
        found = everything_shown(app, visitor) | {"Set-up": repr(planter.seen), "log": server.log}
        for kind, receiver in receivers.items():
            receiver.wait_for(3)
            found[kind] = repr(receiver.requests)
        found["stores"] = with_base64_decoded(raw_contents(stores))
        assert all("masked" in found[where] for where in (*receivers, "stores", "Set-up", "/trips.csv?"))
        assert "Allowed." in found["log"] and app.key not in repr([*found.values(), mock.requests])
    assert {where: sorted(leaked) for where, text in found.items() if (leaked := leaks(text))} == {}
