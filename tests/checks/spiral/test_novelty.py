"""Loops that only novelty gives away, each beside the healthy work that looks like it."""

import codecs

import pytest

from runguard.checks.spiral.fingerprint.novelty import Seen
from tests.acceptance_cases import calls, run
from tests.checks.spiral.agent import Agent
from tests.checks.spiral.material import MODULES, prose, rounds

FILE = [prose(n, 6) for n in range(150)]


def foreign(text):
    return codecs.encode(text, "rot13")


def lines(start, end):
    return "\n".join(FILE[start:end])


def windows(ask):
    spans = [(n * 13 % 50, n * 13 % 50 + 20 + n * 7 % 11) for n in range(40)]
    return [("view", ask(0, 100), lines(0, 100)), *(("view", ask(a, b), lines(a, b)) for a, b in spans)]


def page(first, rows=FILE[:12]):
    return "Basket\n" + "\n".join(f"[{first + n}]<button>{row}</button>" for n, row in enumerate(rows))


def hits(n):
    return [{"text": prose(i, 8), "similarity": 0.8 - i / 10 + n / 977} for i in range(3)]


LOOPS = {
    "windows by line numbers": windows(lambda a, b: {"path": "a.py", "start_line": a, "end_line": b}),
    "windows in a command": windows(lambda a, b: f"sed -n '{a},{b}p' src/a.py"),
    "a dead button, renumbered": [("click", {"index": 20 * n}, page(20 * n + 20)) for n in range(20)],
    "drifting scores": [("recall", "supplier terms", hits(n)) for n in range(20)],
    "a drifting error": [
        ("run", "make", foreign(f"worker {n * 7} died at {n * 91}"), True) for n in range(20)
    ],
    "invented tools": [
        (f"get_{name}", {}, f"get_{name}: {foreign('no such tool')}", True) for name in MODULES
    ],
    "a fallback in any language": [
        ("go", "to shelf 1", "to shelf 1: " + foreign("there is a pen")),
        *(("go", f"to shelf {n}", foreign("It has no effect.")) for n in range(2, 30)),
    ],
    "a lap in which a number drifts": rounds(
        8, lambda n: [*(("read", name, prose(name)) for name in MODULES[:6]), ("load", {}, f"load {n}")]
    ),
}
HEALTHY = {
    "reading a file in windows": [
        ("view", {"path": "a.py", "offset": n}, lines(n, n + 20)) for n in range(0, 130, 4)
    ],
    "deleting rows one by one": [("click", {"index": n}, page(n, FILE[n:60])) for n in range(50)],
    "ticking boxes on one page": [
        ("click", {"index": n}, page(0, [row + " x" * (i <= n) for i, row in enumerate(FILE[:40])]))
        for n in range(40)
    ],
    "records that share their lines": [("get", {"id": n}, lines(n % 3, 12)) for n in range(60)],
    "a score that improves": [("train", {}, f"score: {0.5 + n / 100:.3f}") for n in range(40)],
    "a failing probe that advances": [("probe", {}, f"{n} of 40 replicas up", True) for n in range(40)],
    "a form corrected field by field": [
        ("post", dict.fromkeys(MODULES[:n], 1), foreign("missing ") + MODULES[n], True) for n in range(1, 20)
    ],
    "receipts in any language": [("tag", {"id": n}, foreign("All is well.")) for n in range(200)],
    "new text and one reply": [("say", prose(n, 3 + n % 40), "continue") for n in range(400)],
    "numbered text and one reply": [("say", f"Working on part {n} now.", "continue") for n in range(400)],
    "harmless warnings": [
        ("shell", f"build {name}", "npm WARN config: cannot find a cache, so none is used")
        for name in MODULES
    ],
}


@pytest.mark.parametrize("steps", LOOPS.values(), ids=LOOPS)
def test_a_loop_is_stopped(steps):
    assert Agent().first_refusal(run(*steps)) in range(4, 30)


@pytest.mark.parametrize("steps", HEALTHY.values(), ids=HEALTHY)
def test_its_look_alike_is_not(steps):
    assert Agent().first_refusal(run(*steps)) is None


def test_nested_keys_tell_calls_apart():
    asks = [{"filter": {name: {"tag": "red wine"}}} for name in ("any", "all", "none")]
    assert Agent().first_refusal(calls("find", *asks)) is None
    assert Agent().first_refusal(calls("find", *asks[:1] * 3)) == 3


@pytest.mark.parametrize(
    "answer", ["running", "Still in progress.", {"state": "QUEUED"}, {"done": False}, "处理中"]
)
def test_a_wait_is_bounded_in_count_and_told_to_slow_down(answer):
    agent = Agent()
    assert agent.first_refusal(run(*[("job", {"id": 1}, answer)] * 60)) == 41
    assert "Wait longer" in agent.decisions[3].warnings[0].message
    assert agent.decisions[-1].evidence["pattern"] == "too_many_polls"
    assert Agent(max_polls=10).first_refusal(run(*[("job", {"id": 1}, answer)] * 60)) == 11


def test_a_wait_is_bounded_in_time():
    agent = Agent()
    for body in run(*[("job", {"id": 1}, "running")] * 30):
        agent.now += 120
        if not agent.send(body).allowed:
            break
    assert (len(agent.decisions), agent.decisions[-1].evidence["pattern"]) == (19, "polling")


def test_a_wait_may_pause_and_starts_afresh_with_each_stage():
    steps = rounds(90, lambda n: [("job", {}, f"running stage {n // 30}"), ("sleep", {"seconds": 5}, "")])
    assert Agent().first_refusal(run(*steps)) is None


@pytest.mark.parametrize("answer", ["finished", "The job is not running."])
def test_a_wait_ends_with_the_work(answer):
    steps = [("job", {}, "running")] * 10 + [("job", {}, answer)] * 10
    assert Agent().first_refusal(run(*steps)) == 14


def test_the_sketch_knows_old_parts_and_forgets_when_full():
    seen, parts = Seen(), [line.encode() for line in FILE]
    assert (seen.learn(parts), seen.learn(parts)) == (150, 0)
    seen.learn([b"%d" % n for n in range(2000)])
    assert seen.learn(parts) == 150


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (prose(1, 40), prose(2, 40)),
        (prose(1, 9000), prose(2, 9000)),
        ("周三与供应商开会，讨论了交货时间和付款期限", "财务要求月底前提交发票，并且核对全部订单"),
        ("ร้านอาหารอร่อยในกรุงเทพ", "พยากรณ์อากาศวันพรุ่งนี้"),
        ("как настроить обратный прокси для нашего сервера", "прогноз погоды на завтра"),
    ],
    ids=["words", "long", "Chinese", "Thai", "Russian"],
)
def test_novelty_is_the_share_of_new_shingles(old, new):
    seen = Seen()
    assert (seen.novelty(old), seen.novelty(old.upper()), seen.novelty("")) == (1, 0, 0)
    assert seen.novelty(f"{old} again") < 0.2
    assert seen.novelty(new) > 0.9
