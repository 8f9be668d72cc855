"""What the spiral check costs for each call, its state's decoding and encoding included.

python benchmarks/detection_speed.py
"""

import random
import time
from collections.abc import Callable
from statistics import median

import msgspec

from runguard.checks.base import Reply, Turn
from runguard.checks.spiral import Spiral
from runguard.wire import Call, Result, Step

CALLS = 500
ROUNDS = 5
_random = random.Random(0)
_VOCABULARY = ["".join(_random.choices("abcdefghiklmnoprstu", k=_random.randint(3, 9))) for _ in range(2000)]

Workload = Callable[[int], tuple[object, str | None]]


def text(words: int) -> str:
    return " ".join(_random.choices(_VOCABULARY, k=words))


def chinese(characters: int) -> str:
    return "".join(chr(0x4E00 + _random.randrange(2000)) for _ in range(characters))


PAGE, HUGE = text(145), text(150_000)
WORKLOADS: dict[str, Workload] = {
    "searches, 1 KB results": lambda n: ({"query": text(11), "limit": 10}, text(145)),
    "searches, 200 B results": lambda n: ({"query": text(11), "limit": 10}, f"{n} hits: {text(28)}"),
    "searches, no results": lambda n: ({"query": text(11), "limit": 10}, None),
    "searches in Chinese, 1 KB results": lambda n: ({"query": chinese(25), "limit": 10}, chinese(340)),
    "pages, 1 KB results": lambda n: ({"query": "open invoices in the north", "page": n}, text(145)),
    "writes, acknowledged alike": lambda n: ({"id": n, "note": text(10)}, "OK"),
    "polling, 1 KB results": lambda n: ({"job": "export-2026"}, f"{n} rows done. {PAGE}"),
    "1 MiB arguments and results": lambda n: ({"text": HUGE}, f"{n} {HUGE}"),
}


def measure(workload: Workload) -> tuple[list[float], int]:
    """The CPU microseconds that each call of one run took, and the largest state in bytes."""
    check, settings = Spiral(), Spiral.Settings()
    decode, encode = msgspec.msgpack.Decoder(Spiral.State).decode, msgspec.msgpack.Encoder().encode
    stored, times, largest = encode(Spiral.State()), [], 0
    replies: list[Reply] = []
    for number in range(1, CALLS + 1):
        arguments, output = workload(number)
        turn = Turn(Step(calls=[Call.of("tool", arguments)]), number, replies, number)
        start = time.thread_time()
        state = decode(stored)
        check.record(turn, state, settings)
        check.judge(turn, state, settings)
        check.admit(turn, state, settings)
        stored = encode(state)
        times.append((time.thread_time() - start) * 1e6)
        replies = [] if output is None else [Reply(Result.of(output), number, "tool")]
        largest = max(largest, len(stored))
    return times, largest


def main() -> None:
    print("| calls | µs at call 20 | at 50 | at 490 | largest state, bytes |\n|---|--:|--:|--:|--:|")
    for name, workload in WORKLOADS.items():
        rounds = [measure(workload) for _ in range(ROUNDS)]
        best = [min(median(times[at - 10 : at + 10]) for times, _ in rounds) for at in (20, 50, 490)]
        print(f"| {name} | {' | '.join(f'{micros:.0f}' for micros in best)} | {rounds[0][1]} |")


if __name__ == "__main__":
    main()
