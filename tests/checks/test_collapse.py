"""Which streams have collapsed. The texts are model-written."""

import inspect
import json
import random

import pytest

from runguard.checks.spiral.rules.collapse import CollapseWatch

rng = random.Random(1)
DOUBTS = [
    "Wait, that cannot be right. ",
    "Let me look at the config again. ",
    "Actually, the first idea was fine. ",
]
PARAGRAPH = " ".join(f"Point {n} is that the {n}th cache may be stale." for n in range(20)) + "\n\n"
SOURCE = inspect.getsource(json.decoder)

COLLAPSED = {
    "one line": "Checking the config once more.\n" * 4000,
    "one word": "the " * 10_000,
    "one short sentence": "Wait.\n" * 4000,
    "one mark": "!" * 20_000,
    "blank lines": '{"answer":' + "\n" * 20_000,
    "one paragraph": PARAGRAPH * 40,
    "a few sentences in any order": "".join(rng.choices(DOUBTS, k=1000)),
    "Chinese": "让我再检查一下配置文件。" * 2000,
    "after a healthy start": SOURCE + "I will now call the tool. " * 4000,
    "one line of code": "print('retrying')\n" * 4000,
}
HEALTHY = {
    "a sparse table": "".join(f"{n},0,0,0,0,0,0,0\n" for n in range(5000)),
    "a matrix of zeros": ("[" + "0, " * 100 + "],\n") * 100,
    "an empty form": "|   |   |   |   |\n" * 1000,
    "a table with one remark": "".join(
        f"| {n} | No problems were found in this unit. |\n" for n in range(2000)
    ),
    "records": json.dumps(
        [{"id": n, "note": "Nothing to report. All is well."} for n in range(2000)], indent=2
    ),
    "identical records": json.dumps([{"status": "ok"}] * 500),
    "labels": "".join(rng.choices(["positive\n", "negative\n", "neutral\n"], k=5000)),
    "one label": "positive\n" * 1000,
    "a bitmap": "".join(rng.choices(["0 0 0 1 1 0 0 0 0 0 0 0\n", "0 0 0 0 0 0 0 0 0 0 0 0\n"], k=3000)),
    "generated code": "".join(
        f"def get_{n}(self):\n    return self.load(force=True)\n\n" for n in range(2000)
    ),
    "three drafts of one file": SOURCE * 3,
    "a song": "".join(
        f"Verse {n} goes like this.\n" + "Sing it again, and sing it loud.\n" * 8 for n in range(40)
    ),
}


def cut_at(text, size):
    watch = CollapseWatch()
    return next((at for at in range(0, len(text), size) if watch.read(text[at : at + size])), None)


@pytest.mark.parametrize("size", [37, 512, 3000])
@pytest.mark.parametrize("name", COLLAPSED)
def test_collapsed(name, size):
    assert cut_at(COLLAPSED[name], size) < len(COLLAPSED[name]) / 2


@pytest.mark.parametrize("size", [37, 512, 3000])
@pytest.mark.parametrize("name", HEALTHY)
def test_healthy(name, size):
    assert cut_at(HEALTHY[name], size) is None
