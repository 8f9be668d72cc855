"""A rate limit is a wait, for the circuit and for the spiral check."""

from email.utils import formatdate

import pytest

from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import Call, Result, Step

START = 1_800_000_000
LIMITED = {"status_code": 429, "output": "Slow down."}


class Agent:
    """With `late`, each result is reported only with the next call."""

    def __init__(self, late=False, **policy):
        self.memory, self.now, self.late = MemorySession(Policy(policy)), START, late
        self.unreported, self.made = [], 0

    def step(self, calls=(), run="run"):
        results, self.unreported = self.unreported, []
        self.last = self.memory.decide(Step(run, calls, results=results), self.now).decision
        return self.last.allowed

    def use(self, result=LIMITED, wait=0, page=0, tool="fetch"):
        if not self.step([Call.of(tool, {"url": f"https://a.example/{page}"})]):
            return False
        self.unreported = [Result.of(**result)]
        is_allowed = self.late or self.step()
        self.now += wait
        return is_allowed

    def succeed(self, page=0):
        self.made += 1
        return self.use({"status_code": 200, "output": f"Page {'x' * self.made} has links."}, page=page)


WAITS = [
    (LIMITED | {"retry_after": 45}, 45),
    (LIMITED | {"retry_after": " 0.5 "}, 0.5),
    ({"status_code": 503, "retry_after": "3"}, 3),
    ({"status_code": 429, "output": {"error": "rate limit reached", "retry_after": 1}}, 1),
    ({"status_code": 429, "output": '{"retryAfterMs": 250}'}, 0.25),
    ({"status_code": 429, "output": "Please try again in 1m30.5s."}, 90.5),
    ({"output": "Error: 429 Too Many Requests. Retry after 2 minutes."}, 120),
    ({"error": "API rate limit exceeded, try again in 500ms"}, 0.5),
    ({"output": "HTTP/2 429\nretry-after: 12\n"}, 12),
]
either_reporting = pytest.mark.parametrize("late", [False, True])


@either_reporting
@pytest.mark.parametrize(("result", "wait"), WAITS)
def test_an_agent_that_waits_as_told_goes_on_and_a_hasty_one_does_not(result, wait, late):
    agent = Agent(late)
    for page in range(4):
        assert all(agent.use(result, wait, page) for _ in range(8))
        assert agent.succeed(page)
    hasty = Agent(late)
    assert not all(hasty.use(result, wait * 0.9) for _ in range(4))


@either_reporting
@pytest.mark.parametrize(("result", "wait"), WAITS[::3])
def test_a_limit_that_never_ends_is_a_failure(result, wait, late):
    agent = Agent(late)
    assert 8 <= sum(agent.use(result, wait) for _ in range(30)) <= 12
    assert agent.last.halt


def test_the_wait_may_be_a_date():
    agent = Agent()
    for _ in range(2):
        assert agent.use(LIMITED | {"retry_after": formatdate(START + 100, usegmt=True)}, 10)
    assert not agent.use() and agent.last.backoff_ms == 80_000
    agent.now += 80
    assert agent.succeed()


@pytest.mark.parametrize("unusable", [None, "", "soon", -1, "nan", {"a": 1}, True])
def test_without_a_wait_the_backoff_counts(unusable):
    agent, told = Agent(), []
    for _ in range(6):
        assert agent.use(LIMITED | {"retry_after": unusable})
        told.append(agent.last.backoff_ms)
        agent.now += told[-1] / 1000
    assert told == [2000, 4000, 8000, 16_000, 30_000, 30_000] and agent.succeed()


def test_hammering_is_told_to_wait_and_then_halted():
    agent = Agent()
    assert agent.use(page=1) and agent.use(page=2)
    assert "Wait 4 s" in agent.last.warnings[0].message
    refusals = [agent.use(page=page) or agent.last for page in range(3, 7)]
    assert [(one.retryable, one.halt) for one in refusals] == [(1, 0), (0, 0), (0, 0), (0, 1)]


def test_an_agent_that_heeds_each_refusal_is_never_halted():
    agent = Agent()
    for page in range(6):
        assert [agent.use(page=page) for _ in range(3)] == [True, True, False]
        agent.now += agent.last.backoff_ms / 1000
        assert agent.succeed(page)


def test_parallel_calls_are_one_wait_and_all_may_go_after_it():
    agent = Agent()
    batch = [Call.of("fetch", {"url": f"https://a.example/{n}"}, str(n)) for n in range(12)]
    for _ in range(6):
        assert agent.step(batch)
        agent.now += 0.1
        for call in batch:
            agent.unreported = [Result.of(call_id=call.call_id, retry_after=5, **LIMITED)]
            assert agent.step()
        agent.now += 5
    assert agent.step(batch)


def test_the_agent_may_wait_with_a_tool():
    agent = Agent()
    for _ in range(7):
        assert agent.use(LIMITED | {"retry_after": 20})
        assert agent.use({"output": "Slept."}, 20, tool="sleep")
    assert agent.succeed()


def test_waits_hide_no_loop():
    agent = Agent()
    same = {"status_code": 200, "output": "No results."}
    assert not all(agent.use(wait=2) and agent.use(same) for _ in range(4))
    assert agent.last.reason == "spiral"
