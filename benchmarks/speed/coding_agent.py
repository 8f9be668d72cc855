"""A coding agent's request, with a history of 400 KB and an answer of 300 events, against a bare relay.

Eight sessions run at once. Each request is one round longer than the last, and every 41st starts a session. The
provider writes its events 1 ms apart, or in a burst.
"""

import itertools
import json
import random
from collections.abc import Iterator
from typing import Any

from benchmarks.speed.load import Contestant, Source, alternate, median, ratio
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.text import code, prose, vocabulary
from benchmarks.speed.traffic import http_request

_HISTORY_BYTES = 400_000  # on average over a session
_TURNS = 40  # of each session, after its first request
_AGENTS = 8  # few enough that neither server falls behind its streams
_TOOLS = ("read_file", "grep", "shell", "edit")
# With a pause, each event travels alone, as a model's do. With none, many arrive in one read.
_PAUSES = {"coding_agent_vs_relay": 0.001, "coding_agent_burst_vs_relay": 0.0}


def measure(rig: Rig) -> Figures:
    figures = {}
    for figure, pause in _PAUSES.items():
        contestants = start_contestants(rig, pause)
        alternate(contestants, 1, _AGENTS, requests=2 * _AGENTS)
        slices = alternate(contestants, rig.rounds, _AGENTS, seconds=2)
        for name in contestants:
            cost = 1000 / median(slices[name], "per_cpu_second")
            show(f"{name}, events {pause * 1000:g} ms apart", cost, "ms of CPU a request")
        figures[figure] = ratio(slices["RunGuard"], slices["bare relay"], "per_cpu_second")
    return figures


def start_contestants(rig: Rig, pause: float) -> dict[str, Contestant]:
    options = ("--timeout-keep-alive", "600")
    provider, _ = rig.uvicorn(
        "benchmarks.speed.streaming_provider:app", "--lifespan=off", *options, EVENT_PAUSE_SECONDS=str(pause)
    )
    upstream = f"http://127.0.0.1:{provider}"
    relay, relay_pid = rig.uvicorn("benchmarks.speed.bare_relay:app", *options, RELAY_UPSTREAM=upstream)
    redis = rig.redis()
    server = rig.runguard(redis, openai_upstream=upstream)
    headers = {"X-RunGuard-Key": server.new_app().key}
    return {
        "bare relay": Contestant(relay, _agents({}), [relay_pid]),
        "RunGuard": Contestant(server.port, _agents(headers), [server.process.pid, redis.process.pid]),
    }


def _agents(headers: dict[str, str]) -> Source:
    """They take turns."""
    agents = itertools.cycle([_requests(agent, headers) for agent in range(_AGENTS)])
    return lambda: next(next(agents))


def _requests(agent: int, headers: dict[str, str]) -> Iterator[bytes]:
    """One session after another. Each request has one round more than the last, and no text is used twice."""
    for session in itertools.count():
        name = f"{agent}-{session}"
        rng = random.Random(name)
        head = _json(
            {"model": "gpt-4.1-mini", "stream": True, "tools": [_tool(rng, tool) for tool in _TOOLS]}
        )
        history = _json({"role": "system", "content": prose(rng, 12_000)})
        history += b"," + _json({"role": "user", "content": prose(rng, 600)})
        rounds = [_round(rng) for _ in range(_TURNS)]
        while len(history) + sum(map(len, rounds)) // 2 < _HISTORY_BYTES:
            history += _round(rng)
        for added in (b"", *rounds):
            history += added
            body = b'%b,"messages":[%b]}' % (head.removesuffix(b"}"), history)
            yield http_request("/v1/chat/completions", headers | {"X-Session-ID": name}, body)


def _tool(rng: random.Random, name: str) -> dict[str, Any]:
    fields = {
        word: {"type": "string", "description": prose(rng, 150)} for word in rng.sample(vocabulary(), 5)
    }
    parameters = {"type": "object", "properties": fields}
    function = {"name": name, "description": prose(rng, 2000), "parameters": parameters}
    return {"type": "function", "function": function}


def _round(rng: random.Random) -> bytes:
    """The model's turn and its tool's result, each after a comma."""
    a, b, c = rng.sample(vocabulary(), 3)
    path, tool = f"src/{a}/{b}.py", rng.choice(_TOOLS)
    if tool == "read_file":
        args, result = {"path": path}, code(rng, rng.randint(2000, 12_000))
    elif tool == "grep":
        lines = code(rng, rng.randint(300, 3000)).splitlines()
        args = {"pattern": f"{b}_{c}"}
        result = "\n".join(f"{path}:{rng.randrange(900)}:{line}" for line in lines)
    elif tool == "shell":
        tests = rng.sample(vocabulary(), rng.randint(5, 40))
        args = {"command": f"pytest -v tests/test_{c}.py"}
        result = "\n".join(f"tests/test_{c}.py::test_{test} PASSED" for test in tests)
    else:
        args, result = {"path": path, "text": code(rng, rng.randint(300, 2000))}, f"Updated {path}."
    call_id = f"call_{rng.getrandbits(96):024x}"
    call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
    turn = {"role": "assistant", "content": prose(rng, 200), "tool_calls": [call]}
    return b",%b,%b" % (_json(turn), _json({"role": "tool", "tool_call_id": call_id, "content": result}))


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()
