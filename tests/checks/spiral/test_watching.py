"""Runs in which only a picture changes."""

import base64
import random

import pytest

from runguard.client._payload import _clip
from runguard.common.attachments import stand_in, without_attachments
from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import Call, Result, Step, digest
from tests.checks.spiral.material import clock, prose

SAME = "The menu is open. I will look at the first scene."
WAYS = ["Let me look again.", "I will check the screen.", "Еще раз посмотрю.", "我再看一下。"]
LOOK, NEXT = ("screenshot", {}), ("computer", {"action": "key", "text": "Next"})


def picture(n):
    return stand_in(digest(str(n)))


def encoded(n, size=3000):
    return base64.b64encode(random.Random(n).randbytes(size)).decode()


# Each gives attempt n: the model's words, its call, and the result.
LOOPS = {
    "one sentence": (41, lambda n: (SAME, LOOK, picture(n))),
    "a few sentences": (41, lambda n: (random.Random(n).choice(WAYS), LOOK, picture(n))),
    "a caption with a clock": (41, lambda n: (SAME, LOOK, f"Taken at {clock(n)}\n{picture(n)}")),
    "base64": (41, lambda n: (SAME, LOOK, f'{{"image": "data:image/png;base64,{encoded(n)}"}}')),
    "a dead button": (41, lambda n: (SAME, ("click", {"x": 4, "y": 9}), picture(n))),
    "a key and a look in turn": (42, lambda n: (SAME, (NEXT, LOOK)[n % 2], picture(n))),
    "after real work": (55, lambda n: (prose(min(n, 20)), LOOK, picture(n))),
}
HEALTHY = {
    "slides in silence": lambda n: ("", NEXT, picture(n)),
    "slides that are counted": lambda n: (f"That was slide {n}.", NEXT, picture(n)),
    "news now and then": lambda n: (SAME if n % 20 else prose(n), LOOK, picture(n)),
    "different actions": lambda n: (SAME, ("click", {"x": 37 * n, "y": 11 * n}), picture(n)),
    "scrolling and looking": lambda n: (SAME, LOOK if n % 2 else ("scroll", {"y": 600 * n}), picture(n)),
    "a caption that changes": lambda n: (SAME, NEXT, f"{prose(n)}\n{picture(n)}"),
}


def play(script, attempts=90, **spiral):
    session, results = MemorySession(Policy({"spiral": spiral, "budget": {"mode": "off"}})), []
    for n in range(attempts):
        remark, call, output = script(n)
        decision = session.decide(Step(calls=[Call.of(*call)], results=results, remark=remark), 0).decision
        assert "error" not in decision.checks.values()
        yield decision
        if not decision.allowed:
            return
        results = [Result(output)]


@pytest.mark.parametrize("loop", LOOPS)
def test_saying_nothing_new_of_pictures_may_last_as_long_as_a_poll(loop):
    refused_at, script = LOOPS[loop]
    *earlier, last = play(script)
    assert (len(earlier) + 1, last.evidence["pattern"]) == (refused_at, "only_pictures_change")
    assert earlier[-1].warnings


@pytest.mark.parametrize("run", HEALTHY)
def test_work_with_pictures_passes(run):
    assert all(decision.allowed for decision in play(HEALTHY[run]))


def test_silence_is_warned_about():
    warned = [bool(decision.warnings) for decision in play(lambda n: ("", LOOK, encoded(n)), 42)]
    assert warned == [False] * 40 + [True] * 2


def test_the_policy_sets_how_long():
    script = LOOPS["one sentence"][1]
    assert len(list(play(script, max_polls=20))) == 21
    assert all(decision.allowed for decision in play(script, polling_tools=["screenshot"]))


@pytest.mark.parametrize(
    "attachment",
    [
        picture(1),
        encoded(1),
        _clip(encoded(1, 90_000), 64_000),
        base64.encodebytes(random.Random(1).randbytes(3000)).decode(),
    ],
    ids=["stand-in", "base64", "clipped", "wrapped"],
)
def test_the_text_around_an_attachment_is_kept(attachment):
    assert without_attachments(f'Saved "{attachment}".') == 'Saved "".'


@pytest.mark.parametrize(
    "text",
    [prose(1, 900), "\n".join(encoded(n, 12) for n in range(200)), "a" * 5000],
    ids=["prose", "ids", "one letter"],
)
def test_text_is_no_attachment(text):
    assert without_attachments(text) is None
