"""Guard requests, byte for byte as the Python client sends them.

Each one proposes a call and reports the result of the call before. Every second one also reports token usage.
Results have the sizes of recorded ones: half are under 200 characters, and one in twenty is an error.
"""

import itertools
import random
import re
import socket
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from benchmarks.speed import agent
from runguard.client import RunGuard
from runguard.client._payload import encode

# Bodies are encoded ahead of time, since the generator shares its cores with the servers.
_PREPARED_BODIES = 20_000
_MODEL = "gpt-4o-mini"
_DELEGATING_CALL = 9
# Stands for the first half of every id, which each session fills in with digits of its own.
_ID_PREFIX = "@" * 16


class Sessions:
    """`live` sessions that take turns. One that has made `calls` calls gives its place to a new one."""

    def __init__(self, key: str, live: int, calls: int, staggered: bool = False) -> None:
        self._head = _client_head(key)
        self._scripts = itertools.cycle(_scripts(calls))
        self._calls = calls
        # Staggered sessions end at different times, so that every age is present at every moment.
        self._queue = deque(self._new(n % calls + 1 if staggered else calls) for n in range(live))

    def __call__(self) -> bytes:
        prefix, script, position, length = self._queue.popleft()
        is_last = position + 1 == length
        self._queue.append(self._new(self._calls) if is_last else (prefix, script, position + 1, length))
        body = script[position].replace(_ID_PREFIX.encode(), prefix)
        return self._head % {b"key": random.getrandbits(128), b"length": len(body)} + body

    def _new(self, length: int) -> tuple[bytes, list[bytes], int, int]:
        return b"%016x" % random.getrandbits(64), next(self._scripts), 0, length


@cache
def _scripts(calls: int) -> list[list[bytes]]:
    return [_script(random.Random(seed), calls) for seed in range(_PREPARED_BODIES // calls)]


def _script(rng: random.Random, calls: int) -> list[bytes]:
    """The bodies of one session."""

    def new_id() -> str:
        return f"{_ID_PREFIX}{rng.getrandbits(64):016x}"

    ids = {"session_id": new_id(), "run_id": new_id()}
    bodies, last_result = [], None
    for n, (tool, args, result) in enumerate(itertools.islice(agent.steps(rng), calls)):
        call_id = new_id()
        fields: dict[str, Any] = {**ids, "tool_name": tool, "tool_args": args, "call_id": call_id}
        fields["results"] = last_result
        if n % 2:
            tokens = 2000 + 80 * n + rng.randrange(80)
            fields["usage"] = {"model": _MODEL, "input_tokens": tokens, "output_tokens": rng.randint(20, 400)}
            fields["context"] = {"tokens": tokens}
        if n == _DELEGATING_CALL:
            fields["worker"] = "research"
        bodies.append(encode({**fields, "call_count": 0}))
        last_result = {**result, "call_id": call_id}
    return bodies


def _client_head(key: str) -> bytes:
    """The request line and headers of a real request by the client, with gaps for what changes each time."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(10)
        guard = RunGuard(f"http://127.0.0.1:{listener.getsockname()[1]}", key, deadline=10, fail_open=False)
        asking = pool.submit(guard.run().check)
        with listener.accept()[0] as connection, connection.makefile("rb") as request:
            head = b"".join(itertools.takewhile(bytes.strip, request)) + b"\r\n"
            connection.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\n{"allowed":true}')
            asking.result()
    head = re.sub(rb"(?<=Idempotency-Key: )\w+", b"%(key)032x", head.replace(b"%", b"%%"))
    return re.sub(rb"(?<=Content-Length: )\d+", b"%(length)d", head)


def http_request(path: str, headers: dict[str, str], body: bytes | None = None) -> bytes:
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", "Host: bench"]
    if body is not None:
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))} | headers
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")
