"""The latency that the MCP gateway adds to a tool call: its check, the relay and the result's report.

The figure is the median with results of 1,000 characters, on one connection, less a direct call.
"""

import itertools
import json

from benchmarks.speed.load import Contestant, Source, alternate, median
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.traffic import http_request

_LIVE = 20
_PAGES = 40


def measure(rig: Rig) -> Figures:
    port, _ = rig.uvicorn(
        "benchmarks.speed.mcp_server:app", "--lifespan", "off", "--timeout-keep-alive", "600"
    )
    contestants, apps = {"direct": Contestant(port, _calls({}))}, []
    for store, redis in (("redis", rig.redis()), ("sqlite", None)):
        server = rig.runguard(redis, allow_private_urls=True)
        apps.append(server.new_app(mcp_servers={"shop": {"url": f"http://127.0.0.1:{port}/mcp/shop"}}))
        contestants[store] = Contestant(server.port, _calls({"X-RunGuard-Key": apps[-1].key}))
    alternate(contestants, 1, 1, requests=_LIVE * _PAGES)

    alone = alternate(contestants, rig.rounds, 1, seconds=0.7)
    if any(app.events() for app in apps):  # a refusal is a 200 too, and a quicker one
        raise RuntimeError("The gateway refused a call.")
    direct = median(alone.pop("direct"), "latency_ms")
    show("A direct call", direct, "ms")
    return {f"gateway_added_ms_{store}": median(alone[store], "latency_ms") - direct for store in alone}


def _calls(headers: dict[str, str]) -> Source:
    """Agents that take turns, each reading pages of 1,000 characters in a session of its own."""
    counter = itertools.count()

    def next_request() -> bytes:
        number = next(counter)
        lap, agent = divmod(number, _LIVE)
        session, page = divmod(lap, _PAGES)
        params = {"name": "list_orders", "arguments": {"page": page}}
        body = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
        return http_request("/mcp/shop", headers | {"X-Session-ID": f"{agent}-{session}"}, body.encode())

    return next_request
