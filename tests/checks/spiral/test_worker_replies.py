"""The delegation check's warning, which reads replies as the spiral check reads results."""

import pytest

from tests.checks.spiral.agent import Agent
from tests.checks.spiral.material import clock, prose


def delegate(*replies):
    """The answer to one more delegation after each of these replies has come in."""
    agent = Agent()
    agent.send({"worker": "research"})
    for reply in replies:
        decision = agent.send({"worker": "research", "results": [{"output": reply}]})
    return decision


@pytest.mark.parametrize(
    "replies",
    [
        ("I found nothing more.", "I found nothing more."),
        (f"Checked at {clock(1)}: 没有新的信息", f"Checked at {clock(2)}: 没有新的信息"),
        (prose("report", 60), f"As I said before: {prose('report', 60)}"),
        (f"I could not find it. {prose('why')}", f"Again, I could not find it. {prose('why')}"),
        (f"Done. {prose('report')}", f"Done, as before. {prose('report')}"),
    ],
)
def test_replies_that_stop_changing_are_warned_about(replies):
    decision = delegate(*replies)
    assert decision.allowed
    (warning,) = decision.warnings
    assert warning.check == "delegation"
    assert '"research" have stopped changing' in warning.message
    assert warning.evidence["pattern"] == "unchanged_replies"
    assert [call["number"] for call in warning.evidence["calls"]] == [1, 2]


@pytest.mark.parametrize(
    "replies", [(prose(1), prose(2)), ("Draft 1 is ready", "Draft 2 is ready"), ("", "")]
)
def test_replies_that_change_or_were_not_shared_are_not(replies):
    assert delegate(*replies).checks["delegation"] == "passed"


def test_a_reply_made_of_earlier_ones_is_warned_about():
    agent = Agent()
    agent.send({"worker": "research"})
    for reply in ("Noted. The ticket is on hold.", "Got it. I have nothing to add."):
        assert not agent.send({"worker": "research", "results": [{"output": reply}]}).warnings
    (warning,) = agent.send({"results": [{"output": "Got it. The ticket is on hold."}]}).warnings
    assert warning.evidence["pattern"] == "unchanged_replies"


def test_workers_are_not_compared_with_each_other():
    agent = Agent()
    for worker in ("research", "writer", "editor"):
        assert not agent.send({"worker": worker, "results": [{"output": "The same."}]}).warnings


def test_a_late_reply_on_its_own_is_warned_about_and_never_refused():
    agent = Agent()
    agent.send({"worker": "research", "run_id": "r"})
    agent.send({"worker": "research", "run_id": "r", "results": [{"output": "The same."}]})
    agent.now = 3600
    decision = agent.send({"run_id": "r", "results": [{"output": "The same."}]})
    assert decision.checks["delegation"] == "warned"
