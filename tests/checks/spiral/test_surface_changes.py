"""Loops whose surface changes while nothing new arrives, and the healthy work that looks like each."""

import random

import pytest

from tests.acceptance_cases import run
from tests.checks.spiral.agent import Agent
from tests.checks.spiral.material import MODULES, guid, prose, rounds

FILE = [prose(n, 6) for n in range(150)]
TEXT = "\n".join(FILE)
SPANS = [(n * 13 % 50, n * 13 % 50 + 20 + n * 7 % 11) for n in range(40)]
ROWS = [{"id": 1, "name": "A. Sample"}, {"id": 2, "name": "B. Sample"}]
JVM = "OpenJDK 64-Bit Server VM warning: Unable to open cgroup memory limit file"
BANNER = "Could not load the native library, falling back to Java"


def lines(start, end):
    return "\n".join(FILE[start:end])


def steps(make, count=30):
    return [make(n) for n in range(count)]


def shuffled(items, seed):
    return random.Random(seed).sample(items, len(items))


def windows(show):
    whole = ("view", {"path": "a.py"}, lines(0, 100))
    return [whole, *(("view", {"path": "a.py", "offset": a, "limit": b - a}, show(a, b)) for a, b in SPANS)]


def page(first, rows):
    return "\n".join(f"- checkbox {row} [ref=e{first + n}]" for n, row in enumerate(rows))


def builds(output):
    return [("bash", f"./mvnw install -pl shop-{name}", output) for name in MODULES]


def source(n):
    return f"def load_{MODULES[n]}(store,key):\n  if not store: raise Error('not found')\n  return store.get(key)"


def script(name, code):
    error = f"Traceback (most recent call last):\n  File {name}.py\nImportError: cannot import name 'parse'"
    return [("write_file", {"path": f"{name}.py", "content": code}, "OK"), ("sh", f"python {name}.py", error)]


UNDER_THE_BANNER = steps(lambda n: ("bash", f"java Report {MODULES[n]}", f"{BANNER}\n{prose(n, 40)}"), 3)
LOOPS = {
    "a clause with a number grows": steps(
        lambda n: ("sql", {"sql": "SELECT id, name FROM users WHERE active = 1" + " AND id > 0" * n}, ROWS)
    ),
    "numbered options pile up": steps(
        lambda n: ("sh", "grep -rn retry src" + "".join(f" --exclude=t{i}" for i in range(n)), lines(0, 3))
    ),
    "windows under a header": windows(lambda a, b: f"Lines {a}-{b} of 150\n{lines(a, b)}"),
    "windows over a footer": windows(lambda a, b: f"{lines(a, b)}\n({150 - b} more lines)"),
    "a window that hardly moves": [
        ("sh", "cat a.py", lines(0, 60)),
        *steps(lambda n: ("sh", f"sed -n '{n},{n + 25}p' a.py", lines(n, n + 25))),
    ],
    "windows of like length under a caption": [
        ("sh", "cat a.py", lines(0, 60)),
        *steps(
            lambda n: (
                "sh",
                f"sed -n '{n + 1},{n + 25}p' a.py",
                f"Zeilen {n + 1} bis {n + 25}\n{lines(n, n + 25)}",
            )
        ),
    ],
    "a miss, with a step counter and a timing": steps(
        lambda n: ("lookup", "founder", f"No page found. (step {n + 1}, {120 + n * 7 % 40} ms)")
    ),
    "numbered scripts with one error": rounds(15, lambda n: script(f"debug_{n + 2}", prose(n))),
    "windows that cut lines": [
        ("sh", "cat a.txt", TEXT[:3000]),
        *(("sh", f"cut -c {a * 20}-{b * 20} a.txt", TEXT[a * 20 : b * 20]) for a, b in SPANS),
    ],
    "the same hits with fresh ids": steps(
        lambda n: ("search", "terms", [{"id": guid((n, i)), "text": FILE[i]} for i in range(6)])
    ),
    "the same lines in another order": steps(lambda n: ("search", "terms", "\n".join(shuffled(FILE[:8], n)))),
    "the same records in another order": steps(
        lambda n: ("search", "terms", shuffled([{"title": line} for line in FILE[:6]], n))
    ),
    "one call, and a footer that counts": steps(lambda n: ("read", "a", f"{lines(0, 3)}\n[calls: {n + 1}]")),
    "a miss, and a sentence that counts down": steps(
        lambda n: ("search", "refund", f"No results. You have {99 - n} searches left.")
    ),
    "different misses, and a footer": steps(lambda n: ("search", prose(n, 4), f"No results.\n[used: {n}]")),
    "a cycle, and tokens that add up": steps(
        lambda n: (f"tool{n % 3}", MODULES[n % 3], f"{FILE[n % 3]}\nTokens used: {900 + n * n + 317 * n}")
    ),
    "a cycle, and a field that counts": steps(
        lambda n: ("read", MODULES[n % 3], {"text": FILE[n % 3], "units_left": 900 - n})
    ),
    "a cycle in Chinese, under a header": steps(
        lambda n: (
            "read",
            MODULES[n % 2],
            f"第{n + 1}次调用\n周三与供应商开会，讨论了{'交货付款'[n % 2]}的时间",
        )
    ),
    "a failure under a banner": [
        *UNDER_THE_BANNER,
        *steps(lambda n: ("bash", prose(n, 3), f"{BANNER}\nError: permission denied")),
    ],
    "failures that share their first line": steps(
        lambda n: ("bash", prose(n, 3), f"Traceback (most recent call last):\nKeyError: {MODULES[min(n, 3)]}")
    ),
}
HEALTHY = {
    "a warning alone": builds(JVM),
    "a warning after another line": builds(f"Picked up JAVA_TOOL_OPTIONS: -Xmx2g\n{JVM}"),
    "a complaint before a success": builds(f"{BANNER}\nBUILD SUCCESS"),
    "a known banner before a receipt": UNDER_THE_BANNER + builds(f"{BANNER}\nInstalled."),
    "a known banner alone": UNDER_THE_BANNER + builds(BANNER),
    "a formatter": steps(lambda n: ("format", {"code": source(n)}, {"formatted": source(n)})),
    "a formatter of a growing query": steps(
        lambda n: ("format", (sql := f"select {', '.join(MODULES[: n + 4])} from t"), sql.upper()), 25
    ),
    "a formatter of a long draft": steps(
        lambda n: ("tidy", {"text": (text := " ".join(FILE[:9] + MODULES[:n]))}, text.capitalize())
    ),
    "a queue that one call drains": steps(lambda n: ("process", {}, f"Processed one job.\nLeft: {50 - n}")),
    "a log that ends in a measure": steps(lambda n: ("log", {}, f"{lines(0, 20)}\nEpoch {n}/50")),
    "two jobs that advance in turn": steps(lambda n: ("job", {"id": n % 2}, f"{MODULES[n % 2]}\ndone: {n}%")),
    "numbered screenshots": steps(
        lambda n: ("scroll" if n > 4 else f"tool{n}", {}, f"{FILE[0]}\nSaved as shot_{n}.png")
    ),
    "a basket that fills": steps(lambda n: ("click", {"index": n}, f"Basket ({n + 1})\n{lines(0, 20)}")),
    "ticking boxes on a page that is renumbered": steps(
        lambda n: ("click", {"ref": 50 * n}, page(50 * n, [f"{r} {i <= n}" for i, r in enumerate(FILE[:40])]))
    ),
    "deleting rows of a page that is renumbered": steps(
        lambda n: ("click", {"ref": 50 * n}, page(50 * n, FILE[n:45]))
    ),
    "a sweep": steps(lambda n: ("sh", f"train --rate 0.0{n + 1}", f"{lines(0, 20)}\nloss 0.{900 - n * 7}")),
    "one form for each item": rounds(
        30, lambda n: [("sql", f"SELECT * FROM o WHERE id = {n}", f"{n}\n{lines(0, 20)}"), ("sql", "END", "")]
    ),
    "a list under a footer": rounds(
        30, lambda n: [("next", {}, f"{prose(n)}\n[call {2 * n}]"), ("done", {}, f"OK\n[call {2 * n + 1}]")]
    ),
    "pages that are mostly menus": steps(
        lambda n: ("list", {"page": n}, f"{lines(0, 60)}\n{prose((n, 1), 3)}\n{lines(60, 70)}")
    ),
    "windows that move on": steps(
        lambda n: ("view", {"path": "a", "offset": 3 * n}, f"From line {3 * n}\n{lines(3 * n, 3 * n + 20)}")
    ),
    "windows that move on under a caption": steps(
        lambda n: (
            "sh",
            f"sed -n '{3 * n},+20p' a",
            f"Lines {3 * n}-{3 * n + 19}\n{lines(3 * n, 3 * n + 20)}",
        )
    ),
    "a failing test for each module": rounds(8, lambda n: script(f"test_{MODULES[n]}", prose(n))),
    "pages of numbers": steps(
        lambda n: ("next", {}, "\n".join(f"reading {n * 20 + i}: {(n * 31 + i) % 97}" for i in range(20)))
    ),
}


@pytest.mark.parametrize("case", LOOPS.values(), ids=LOOPS)
def test_a_loop_is_warned_and_then_stopped(case):
    agent = Agent()
    assert agent.first_refusal(run(*case)) in range(4, 16)
    assert any(decision.warnings for decision in agent.decisions[-4:-1])


@pytest.mark.parametrize("case", HEALTHY.values(), ids=HEALTHY)
def test_its_look_alike_is_neither_warned_nor_stopped(case):
    agent = Agent()
    assert agent.first_refusal(run(*case)) is None
    assert not any(decision.warnings for decision in agent.decisions)


def test_a_small_change_that_may_be_progress_is_only_warned():
    agent = Agent()
    assert agent.first_refusal(run(*steps(lambda n: ("log", {}, f"{lines(0, 20)}\n{n * 130} rows")))) is None
    assert "hardly changed" in agent.decisions[-1].warnings[0].message


def test_a_lap_longer_than_the_memory_of_calls():
    agent = Agent()
    assert agent.first_refusal(run(*steps(lambda n: ("read", {"id": n}, prose(n)), 45) * 2)) == 56
    assert agent.decisions[-1].evidence["pattern"] == "nothing_new"


def test_a_stalled_run_may_change_course_and_a_cautious_one_goes_on_longer():
    loop, agent = run(*LOOPS["windows under a header"]), Agent()
    refused_at = agent.first_refusal(loop)
    assert agent.send({"tool_name": "view", "tool_args": {"path": "b.py"}}).allowed
    assert Agent(sensitivity="cautious").first_refusal(loop) > refused_at
