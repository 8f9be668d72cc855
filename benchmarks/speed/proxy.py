"""The guarded proxy against LiteLLM, both in front of one provider that answers at once.

100 conversations of up to 8 tool rounds, under a 2 KB system prompt and not streamed. Each request is judged, held
and settled. LiteLLM has one worker and a master key, and no database, callbacks or spend logs.
"""

import itertools
import json
import random
import uuid
from typing import Any

import psutil

from benchmarks.speed.load import Contestant, Source, alternate, median, ratio
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.text import prose, vocabulary
from benchmarks.speed.traffic import http_request
from tests.support.litellm_env import ensure_litellm, litellm_environment

_MODEL = "gpt-4o-mini"
_LIVE = 100
_TURNS = 8
_LITELLM_KEY = f"sk-{uuid.uuid4().hex}"


def measure(rig: Rig) -> Figures:
    provider, _ = rig.uvicorn(
        "benchmarks.speed.provider:app", "--lifespan", "off", "--timeout-keep-alive", "600"
    )
    upstream = f"http://127.0.0.1:{provider}/v1"
    server = rig.runguard(rig.redis(), openai_upstream=upstream)
    contestants = {
        "direct": Contestant(provider, _conversations({})),
        "RunGuard": Contestant(
            server.port,
            _conversations({"X-RunGuard-Key": server.new_app(budget={"app_daily_usd": 10**6}).key}),
        ),
        "LiteLLM": Contestant(_start_litellm(rig, upstream), _conversations({})),
    }
    alternate(contestants, 1, 8, requests=_LIVE * _TURNS)

    busy = alternate(contestants, rig.rounds, 32, seconds=2)
    alone = alternate(contestants, rig.rounds, 1, seconds=0.7)
    latency = {name: median(slices, "latency_ms") for name, slices in alone.items()}
    added = {name: latency[name] - latency["direct"] for name in ("RunGuard", "LiteLLM")}
    for name in added:
        show(f"{name}, 32 connections", median(busy[name], "per_second"), "requests/s")
        show(f"{name}, added to a direct call", added[name], "ms")
    return {
        "proxy_vs_litellm": ratio(busy["RunGuard"], busy["LiteLLM"], "per_second"),
        "proxy_added_latency_vs_litellm": added["RunGuard"] / added["LiteLLM"],
        "proxy_worker_mb": psutil.Process(server.process.pid).memory_info().rss / 1e6,
    }


def _start_litellm(rig: Rig, upstream: str) -> int:
    """One worker, with a key but no database, callbacks or logging: the least work that it can do."""
    model = {"model": f"openai/{_MODEL}", "api_base": upstream, "api_key": "none"}
    config = {
        "model_list": [{"model_name": _MODEL, "litellm_params": model}],
        "general_settings": {"master_key": _LITELLM_KEY, "disable_spend_logs": True},
        "litellm_settings": {"callbacks": [], "num_retries": 0},
    }
    path = rig.folder() / "litellm.yaml"
    path.write_text(json.dumps(config))
    environment = litellm_environment() | {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    return rig.program([ensure_litellm(), "--config", path, "--num_workers", "1"], environment)[0]


def _conversations(headers: dict[str, str]) -> Source:
    """Agents that take turns, each sending its history with one more tool call and result than before."""
    scripts = [_script(seed) for seed in range(20)]
    counter = itertools.count()

    def next_request() -> bytes:
        lap, agent = divmod(next(counter), _LIVE)
        # Each agent's first conversation has another length, so that every length is present at every moment.
        conversation, turn = divmod(lap + agent, _TURNS)
        session = {"X-Session-ID": f"{agent}-{conversation}", "Authorization": f"Bearer {_LITELLM_KEY}"}
        return http_request("/v1/chat/completions", headers | session, scripts[agent % len(scripts)][turn])

    return next_request


def _script(seed: int) -> list[bytes]:
    rng = random.Random(seed)
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": prose(rng, 2000)},
        {"role": "user", "content": prose(rng, 200)},
    ]
    bodies = []
    for turn in range(_TURNS):
        bodies.append(json.dumps({"model": _MODEL, "messages": messages}).encode())
        tool, args, result = _call_and_result(rng)
        call = {
            "id": f"call_{turn}",
            "type": "function",
            "function": {"name": tool, "arguments": json.dumps(args)},
        }
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result["output"])})
    return bodies


def _call_and_result(rng: random.Random) -> tuple[str, dict[str, Any], dict[str, Any]]:
    a, b, c, d = rng.sample(vocabulary(), 4)
    match rng.randrange(4):
        case 0:
            return "web_search", {"query": f"{a} {b} for {c} {d}", "limit": 5}, {"output": prose(rng, 1000)}
        case 1:
            lines = "\n".join(f"{n:4}  {prose(rng, 45)}" for n in range(1, 20))
            return "read_file", {"path": f"src/{a}/{b}_{c}.py"}, {"output": lines}
        case 2:
            url = f"https://api.example.com/v1/{a}/{rng.randrange(10**6)}"
            return (
                "http_request",
                {"method": "GET", "url": url},
                {"output": prose(rng, 1000), "status_code": 200},
            )
    rows = [{"id": rng.randrange(10**6), "name": prose(rng, 15), "note": prose(rng, 70)} for _ in range(8)]
    return "sql", {"sql": f"select {a}, {b} from {c} where {d} > {rng.randrange(100)}"}, {"output": rows}
