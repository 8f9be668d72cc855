"""Errors that give no cause look equal, although each may be a different failure."""

import pytest

from tests.checks.spiral.agent import Agent


def first_refusal(error, edits):
    """Runs the tests 12 times, and gets this error each time."""
    agent = Agent()
    for n in range(12):
        edit = ("write_file", {"path": "app.py", "text": f"LIMIT = {n}"}, {"output": "Saved."})
        for tool, arguments, result in [edit] * edits + [("ci/run_tests", {}, {"error": error})]:
            if not agent.send({"tool_name": tool, "tool_args": arguments}).allowed:
                return n + 1
            agent.send({"results": [result]})
    return None


@pytest.mark.parametrize(
    "error",
    [
        "Error executing tool run_tests",
        "Error calling tool 'run_tests'",
        "An error occurred while running the tool. Please try again.",
        "ci/run_tests failed",
        "Unknown error",
        "Sorry, something went wrong.",
    ],
)
def test_an_error_without_a_cause_is_a_loop_only_with_no_work_in_between(error):
    assert first_refusal(error, edits=True) is None
    assert first_refusal(error, edits=False) == 4


@pytest.mark.parametrize(
    "error",
    [
        "Error executing tool run_tests: session expired",
        "Error executing tool pytest",
        "Error: unknown tool run_tests",
        "Error 401",
        "Error: 会话已过期",
    ],
)
def test_a_cause_that_outlasts_edits_is_a_dead_end(error):
    assert first_refusal(error, edits=True) is not None


@pytest.mark.parametrize(
    "questions",
    [
        [
            f"what is the refund policy for damaged items {word}"
            for word in ["now", "then", "please", "exactly", "here", "too"]
        ],
        ["apple", "cloud", "eagle", "grape", "iris", "kelp", "maple", "otter", "quartz", "river"],
    ],
    ids=["reworded", "unrelated"],
)
def test_other_attempts_are_stopped_as_soon_as_with_a_cause(questions):
    def calls_allowed(error):
        agent = Agent()
        for n, question in enumerate(questions):
            if not agent.send({"tool_name": "search", "tool_args": {"q": question}}).allowed:
                return n
            agent.send({"results": [{"error": error}]})
        return None

    assert calls_allowed("Something went wrong") == calls_allowed("Permission denied") is not None
