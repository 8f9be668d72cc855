"""Replay: its time and memory on a log of the usual size, and on one ten times that.

The logs are generated. Their runs have 20 calls with results of 2 to 150 lines, and none is stopped.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.speed.rig import Figures, Rig
from tests.replay.agent_logs import ClaudeLog, CodexLog, agent_spans, lines, otlp_export

_USUAL_BYTES = 5_000_000
_CALLS_IN_A_RUN = 20
_MOST_ROUNDS = 3
# A process inherits its parent's peak memory, so a small one starts the replay.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
"""

Run = Callable[[int, list[tuple[str, str]]], list[Any]]


def _claude_code(number: int, calls: list[tuple[str, str]]) -> list[Any]:
    log = ClaudeLog(f"s{number}", sessionId="s")
    log.now += 600 * number
    log.say(f"Task {number}")
    for command, output in calls:
        log.reply(("Bash", {"command": command}, output))
    return list(log.records)


def _codex(number: int, calls: list[tuple[str, str]]) -> list[Any]:
    log = CodexLog(f"c{number}")
    log.now += 600 * number
    log.say(f"Task {number}")
    for command, output in calls:
        answer = f"Exit code: 0\nWall time: 1 seconds\nOutput:\n{output}"
        log.reply(("shell_command", {"command": command}, answer), read=10_000 + number)
    return list(log.records[bool(number) :])


def _otlp(number: int, calls: list[tuple[str, str]]) -> list[Any]:
    return [otlp_export(agent_spans(number + 1, [output for _, output in calls]))]


def _calls(draw: random.Random, words: list[str]) -> Iterator[tuple[str, str]]:
    for _ in range(_CALLS_IN_A_RUN):
        output = "\n".join(" ".join(draw.choices(words, k=8)) for _ in range(draw.choice([2, 10, 40, 150])))
        yield f"cat {'/'.join(draw.choices(words, k=3))}.py", output


def write_log(path: Path, run: Run, size: int) -> int:
    """Returns the number of runs."""
    draw, count = random.Random(1), 0
    words = ["".join(draw.choices("abcdefghiklmnoprstu", k=draw.randint(3, 9))) for _ in range(5000)]
    with path.open("w") as file:
        while file.tell() < size:
            file.write(lines(run(count, list(_calls(draw, words)))))
            count += 1
    return count


def replay(path: Path) -> tuple[dict[str, Any], float, float, float]:
    """Its report, its seconds by the clock and of CPU, and its peak memory in MB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "runguard", "replay", str(path), "--json"]
    done = subprocess.run([sys.executable, "-c", _LAUNCHER, *command], capture_output=True, check=True)
    cpu, peak = map(float, done.stderr.split()[-2:])
    megabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    return json.loads(done.stdout), time.perf_counter() - began, cpu, megabytes


def measure(rig: Rig) -> Figures:
    figures: Figures = {}
    runs: dict[str, Run] = {"claude_code": _claude_code, "codex": _codex, "otlp": _otlp}
    for name, run in runs.items():
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "log.jsonl")
                count = write_log(path, run, scale * _USUAL_BYTES)
                reports, *measured = zip(
                    *(replay(path) for _ in range(min(rig.rounds, _MOST_ROUNDS))), strict=True
                )
            assert (reports[0]["runs"], reports[0]["stopped"]) == (count, 0)
            seconds, cpu, megabytes = map(statistics.median, measured)
            print(
                f"{name}, {scale * _USUAL_BYTES // 10**6} MB, {count * _CALLS_IN_A_RUN:,} calls: "
                f"{seconds:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB at its peak",
                flush=True,
            )
            figures[f"replay_{name}_{scale}x_cpu_seconds"] = round(cpu, 2)
            figures[f"replay_{name}_{scale}x_mb"] = round(megabytes)
    return figures
