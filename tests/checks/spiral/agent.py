"""Plays request bodies, as the acceptance cases write them, against the engine."""

from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import Call, ContextReport, Result, Step


def step_of(body):
    proposed = body.get("tool_calls") or ([body] if "tool_name" in body else [])
    return Step(
        run_id=body.get("run_id"),
        calls=[
            Call.of(c["tool_name"], c.get("tool_args"), c.get("call_id"), c.get("tool_args_hash"))
            for c in proposed
        ],
        worker=body.get("worker"),
        results=[Result.of(**result) for result in body.get("results", ())],
        context=ContextReport(**body["context"]) if "context" in body else None,
    )


class Agent:
    def __init__(self, **spiral):
        self.policy = Policy({"spiral": spiral, "budget": {"mode": "off"}, "http_failure": {"mode": "off"}})
        self.session = MemorySession(self.policy)
        self.now = 0
        self.decisions = []

    def send(self, body):
        self.session.policy, _ = self.policy.with_overrides(body.get("overrides", {}))
        decision = self.session.decide(step_of(body), self.now).decision
        assert "error" not in decision.checks.values()
        self.decisions.append(decision)
        return decision

    def first_refusal(self, bodies):
        """The 1-based position of the first refused request, or None."""
        return next((n for n, body in enumerate(bodies, 1) if not self.send(body).allowed), None)
