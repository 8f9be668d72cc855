from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import Step


def delegate(memory, worker, now=0, **step):
    return memory.decide(Step("run", worker=worker, **step), now).decision


def test_another_worker_may_be_asked_after_one_is_exhausted():
    memory = MemorySession()
    assert [delegate(memory, "research").allowed for _ in range(4)] == [True, True, True, False]
    assert delegate(memory, "writer").allowed


def test_minutes_count_from_the_first_delegation():
    memory = MemorySession()
    memory.decide(Step("run"), 0)
    assert delegate(memory, "a", 1000).allowed
    assert delegate(memory, "b", 1600).allowed
    assert delegate(memory, "c", 1601).evidence["limit"] == "max_minutes"


def test_the_higher_of_the_callers_count_and_the_servers_applies():
    assert delegate(MemorySession(), "a", delegations=13).evidence["limit"] == "max_total"
    memory = MemorySession()
    assert [delegate(memory, "a", delegations_per_worker={"a": 1}).allowed for _ in range(4)][-1] is False


def test_advisory_limits_only_warn_until_they_are_set():
    advisory = frozenset({"delegation"})
    for policy, last in (({}, "warned"), ({"delegation": {"max_per_worker": 3}}, "tripped")):
        memory = MemorySession(Policy(policy))
        assert [delegate(memory, "a", advisory=advisory).checks["delegation"] for _ in range(4)][-1] == last
