"""Requests as a healthy agent sends them: a new call each time, with the 1 KB result of the one before."""

import itertools
import json
import random
import uuid
from collections import deque
from functools import cache
from typing import Any

_SCRIPTS = 40
_LONGEST_SESSION = 500
_SESSION = b"@session@"
_COMMON = [
    "the",
    "of",
    "and",
    "to",
    "in",
    "a",
    "is",
    "for",
    "with",
    "that",
    "on",
    "as",
    "by",
    "from",
    "at",
    "it",
    "this",
    "be",
    "are",
    "was",
    "or",
    "an",
]


@cache
def vocabulary() -> list[str]:
    rng = random.Random(1)
    syllables = [c + v + e for c in "bcdfghklmnprstvw" for v in "aeiou" for e in ("", "n", "r", "s", "t")]
    return list(dict.fromkeys("".join(rng.choices(syllables, k=rng.randint(2, 3))) for _ in range(20_000)))


def prose(rng: random.Random, characters: int) -> str:
    words: list[str] = []
    while characters > 0:
        word = rng.choice(_COMMON if rng.random() < 0.4 else vocabulary())
        words.append(word + ("." if rng.random() < 0.07 else ""))
        characters -= len(words[-1]) + 1
    return " ".join(words)


def call_and_result(rng: random.Random) -> tuple[str, dict[str, Any], dict[str, Any]]:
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


@cache
def _script(seed: int) -> list[bytes]:
    rng = random.Random(seed)
    bodies, result = [], None
    for n in range(_LONGEST_SESSION):
        tool, args, next_result = call_and_result(rng)
        body: dict[str, Any] = {
            "session_id": _SESSION.decode(),
            "run_id": "run",
            "tool_name": tool,
            "tool_args": args,
        }
        if result is not None:
            body["results"] = [result]
        if n % 4 == 3:
            body |= {"usage": {"cost_usd": "0.0042"}, "context": {"tokens": 2000 + 80 * n}}
        if n == 9:
            body["worker"] = "research"
        bodies.append(json.dumps(body).encode())
        result = next_result
    return bodies


def http_request(path: str, headers: dict[str, str], body: bytes | None = None) -> bytes:
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", "Host: bench"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    if body is not None:
        lines += ["Content-Type: application/json", f"Content-Length: {len(body)}"]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


class Sessions:
    """`live` sessions that take turns. One that has made `calls` calls gives its place to a new one."""

    def __init__(self, key: str, live: int, calls: int, staggered: bool = False) -> None:
        self._head = http_request("/api/guard", {"X-RunGuard-Key": key}, b"").replace(b": 0\r\n", b": %d\r\n")
        self._calls = calls
        self._prefix = uuid.uuid4().hex[:8].encode()
        self._numbers = itertools.count()
        # Staggered sessions end at different times, so that every age is present at every moment.
        self._queue = deque(
            [next(self._numbers), 0, n % calls + 1 if staggered else calls] for n in range(live)
        )

    def __call__(self) -> bytes:
        session = self._queue.popleft()
        number, position, length = session
        session[1] += 1
        self._queue.append(session if position + 1 < length else [next(self._numbers), 0, self._calls])
        body = _script(number % _SCRIPTS)[position].replace(_SESSION, b"%s-%d" % (self._prefix, number))
        return self._head % len(body) + body


def prepare() -> None:
    for seed in range(_SCRIPTS):
        _script(seed)
