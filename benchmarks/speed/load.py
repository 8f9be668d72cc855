"""Drives a server over kept-alive loopback connections, and measures its CPU from outside."""

import asyncio
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import httptools
import psutil
import uvloop

Source = Callable[[], bytes]


@dataclass(frozen=True)
class Slice:
    requests: int
    seconds: float
    cpu_seconds: float
    latency_ms: float  # the median

    @property
    def per_second(self) -> float:
        return self.requests / self.seconds

    @property
    def per_cpu_second(self) -> float:
        return self.requests / self.cpu_seconds


@dataclass(frozen=True)
class Contestant:
    port: int
    source: Source
    pids: Sequence[int] = ()  # whose CPU counts

    def run(self, connections: int, seconds: float = 600, requests: int = 10**7) -> Slice:
        """Until the time is up or the requests are made. Any answer but a checked 200 is an error."""
        cpu, started = self._cpu_seconds(), time.perf_counter()
        latencies = uvloop.run(_drive(self, connections, started + seconds, requests))
        elapsed = time.perf_counter() - started
        return Slice(len(latencies), elapsed, self._cpu_seconds() - cpu, statistics.median(latencies) * 1000)

    def _cpu_seconds(self) -> float:
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in self.pids)


def alternate(
    contestants: Mapping[str, Contestant],
    rounds: int,
    connections: int,
    seconds: float = 600,
    requests: int = 10**7,
) -> dict[str, list[Slice]]:
    """Short slices in turn, so that a machine's changing mood hits all alike."""
    slices: dict[str, list[Slice]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            slices[name].append(contestant.run(connections, seconds, requests))
    return slices


def median(slices: Sequence[Slice], figure: str) -> float:
    return float(statistics.median(getattr(one, figure) for one in slices))


def ratio(ours: Sequence[Slice], theirs: Sequence[Slice], figure: str) -> float:
    """The median over the rounds of ours against theirs."""
    return float(
        statistics.median(getattr(a, figure) / getattr(b, figure) for a, b in zip(ours, theirs, strict=True))
    )


async def _drive(contestant: Contestant, connections: int, deadline: float, requests: int) -> list[float]:
    latencies: list[float] = []

    def next_request() -> bytes | None:
        nonlocal requests
        requests -= 1
        return contestant.source() if requests >= 0 and time.perf_counter() < deadline else None

    loop = asyncio.get_running_loop()
    clients = [_Client(next_request, latencies) for _ in range(connections)]
    for client in clients:
        await loop.create_connection(lambda client=client: client, "127.0.0.1", contestant.port)
    await asyncio.gather(*(client.finished for client in clients))
    return latencies


class _Client(asyncio.Protocol):
    def __init__(self, next_request: Callable[[], bytes | None], latencies: list[float]) -> None:
        self.finished = asyncio.get_running_loop().create_future()
        self._next_request = next_request
        self._latencies = latencies
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._send()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.finished.done():
            self.finished.set_exception(ConnectionError("The server closed a connection."))

    def data_received(self, data: bytes) -> None:
        self._answer += data
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._latencies.append(time.perf_counter() - self._sent_at)
        if self._parser.get_status_code() == 200 and b"degraded" not in self._answer.lower():
            self._send()
        else:
            self.finished.set_exception(RuntimeError(self._answer[:800].decode(errors="replace")))
            self._transport.close()

    def _send(self) -> None:
        if (request := self._next_request()) is None:
            self.finished.set_result(None)
            self._transport.close()
        else:
            self._answer, self._sent_at = b"", time.perf_counter()
            self._transport.write(request)
