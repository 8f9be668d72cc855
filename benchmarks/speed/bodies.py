"""The costliest bodies on every door, alone and forty at once. Peak memory, and another app's wait meanwhile."""

import gzip
import http.client
import os
import re
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.speed.body_shapes import Case, cases, flood_cases
from benchmarks.speed.rig import Figures, Rig
from tests.support.servers import ProcessServer, TestApp

_MB = 1_000_000
_LEFTOVER_MB = 30  # a server that has kept more from earlier bodies is restarted
_WAIT_MS = 250
_FLOOD = 40
_PAUSE_SECONDS = 0.005  # between the other app's requests


def measure(rig: Rig) -> Figures:
    """Linux only. BODIES, a regular expression, chooses cases by their door and shape."""
    answer_file = rig.folder() / "answer"
    port, _ = rig.uvicorn("benchmarks.speed.canned:app", "--lifespan", "off", ANSWER_FILE=str(answer_file))
    url = f"http://127.0.0.1:{port}"
    upstreams = {f"{provider}_upstream": url for provider in ("openai", "anthropic", "gemini")}
    server = rig.runguard(rig.redis(), allow_private_urls=True, **upstreams)
    app = server.new_app(
        mcp_servers={"shop": {"url": url}},
        budget={"max_usd": 10_000, "app_daily_usd": 10**6},
        context={"mode": "shadow"},
    )
    neighbour = server.new_app("neighbour")
    return _one_at_a_time(server, app, neighbour, answer_file) | _floods(server, app, neighbour)


def _one_at_a_time(server: ProcessServer, app: TestApp, neighbour: TestApp, answer_file: Path) -> Figures:
    idle = _warm_up(server, neighbour)
    print(f"  {'':<50}{'status':>6}{'MB':>6}{'peak':>6}{'bound':>6}{'wait ms':>9}{'CPU ms':>8}{'took s':>8}")
    shares, waits, busy = [], [], []
    for case in cases():
        if not _is_chosen(name := f"{case.door}: {case.shape}"):
            continue
        body = case.body().replace(b"SESSION", uuid.uuid4().hex[:7].encode(), 1)
        answer = case.answer() if case.answer else b""
        answer_file.write_bytes(gzip.compress(answer, 1) if case.is_compressed else answer)
        size = (len(body) + len(answer)) / _MB

        if _memory(server, "VmRSS") - idle > _LEFTOVER_MB:
            idle = _restart(server, neighbour)
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
        started = time.perf_counter()
        (status,), wait, cpu = _send_at_once(server, app, neighbour, case, body, 1)
        if status >= 500:
            raise RuntimeError(f"{name} got {status}.\n{server.log[-2000:]}")
        took = time.perf_counter() - started
        peak, bound = _memory(server, "VmHWM") - idle, 10 * size + 100
        misses = "  memory" * (peak >= bound) + "  wait" * (min(wait, cpu) >= _WAIT_MS)
        memory = f"{size:>6.1f}{peak:>6.0f}{bound:>6.0f}"
        print(f"  {name:<50}{status:>6}{memory}{wait:>9.0f}{cpu:>8.0f}{took:>8.1f}{misses}", flush=True)
        shares.append(peak / bound)
        waits.append(wait)
        busy.append(cpu)
    if not shares:
        return {}
    return {
        "bodies_worst_memory_vs_bound": max(shares),
        "bodies_longest_wait_ms": max(waits),
        "bodies_longest_wait_cpu_ms": max(busy),
    }


def _floods(server: ProcessServer, app: TestApp, neighbour: TestApp) -> Figures:
    """The worker's whole memory, and not only its growth."""
    print(f"  {'':<50}{'served':>7}{'503':>5}{'peak MiB':>9}{'wait ms':>9}{'CPU ms':>8}")
    peaks = []
    for case in flood_cases():
        if not _is_chosen(name := f"forty at once, {case.door}: {case.shape}"):
            continue
        _restart(server, neighbour)
        statuses, wait, cpu = _send_at_once(server, app, neighbour, case, case.body(), _FLOOD)
        if 200 not in statuses or not set(statuses) <= {200, 503}:
            raise RuntimeError(f"{name} got {statuses}.\n{server.log[-2000:]}")
        peaks.append(_memory(server, "VmHWM") * _MB / (1 << 20))
        counts = f"{statuses.count(200):>7}{statuses.count(503):>5}"
        print(f"  {name:<50}{counts}{peaks[-1]:>9.0f}{wait:>9.0f}{cpu:>8.0f}", flush=True)
    return {"bodies_forty_at_once_peak_mib": max(peaks)} if peaks else {}


def _is_chosen(name: str) -> bool:
    return re.search(os.environ.get("BODIES", ""), name) is not None


def _send_at_once(
    server: ProcessServer, app: TestApp, neighbour: TestApp, case: Case, body: bytes, count: int
) -> tuple[list[int], float, float]:
    """Their statuses, and the neighbour's longest wait meanwhile, as `_probe` measures it."""
    with ThreadPoolExecutor(count) as threads:
        sent = [threads.submit(_send, server, app, case, body) for _ in range(count)]
        probes = [_probe(server, neighbour)]
        while not all(request.done() for request in sent):
            time.sleep(_PAUSE_SECONDS)
            probes.append(_probe(server, neighbour))
    wait, cpu = map(max, zip(*probes, strict=True))
    return [request.result() for request in sent], wait, cpu


def _restart(server: ProcessServer, neighbour: TestApp) -> float:
    server.stop(signal.SIGKILL)
    server.start()
    return _warm_up(server, neighbour)


def _warm_up(server: ProcessServer, neighbour: TestApp) -> float:
    """The idle server's memory. Peaks count from there, so they include what earlier bodies have left behind."""
    for _ in range(10):
        _probe(server, neighbour)
    return _memory(server, "VmRSS")


def _send(server: ProcessServer, app: TestApp, case: Case, body: bytes) -> int:
    headers = {
        "X-RunGuard-Key": app.admin_key if case.door == "management" else app.key,
        "X-Session-ID": uuid.uuid4().hex,
        "Content-Type": "application/json",
        "X-Answer-Type" if case.answer else "Content-Type": case.content_type,
    }
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request(case.method, case.path, iter([body]) if case.is_chunked else body, headers)
        response = connection.getresponse()
        while response.read(1 << 20):
            pass
    return response.status


def _probe(server: ProcessServer, neighbour: TestApp) -> tuple[float, float]:
    """A small request's wait in ms: by the clock, and by the server's CPU, which a busy machine does not stretch."""
    cpu, started = _cpu_seconds(server), time.perf_counter()
    neighbour.guard(usage={"cost_usd": 0}).raise_for_status()
    return (time.perf_counter() - started) * 1000, (_cpu_seconds(server) - cpu) * 1000


def _cpu_seconds(server: ProcessServer) -> float:
    return float(sum(psutil.Process(server.process.pid).cpu_times()[:2]))


def _memory(server: ProcessServer, field: str) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / _MB
