"""A session that lives in memory, for replays and tests."""

from runguard.engine.decide import decide
from runguard.engine.session import Run, Session, current_run, run_key
from runguard.engine.verdicts import Outcome
from runguard.policy import Policy
from runguard.wire import Step


class MemorySession:
    def __init__(self, policy: Policy | None = None) -> None:
        self.policy = policy or Policy()
        self.session = Session()
        self.runs: dict[int, Run] = {}
        self._steps = 0

    def decide(self, step: Step, now: float = 0) -> Outcome:
        self._steps += 1
        step_id = str(self._steps)
        key = run_key(step.run_id)
        run = self.runs[key] = current_run(self.runs.get(key), step.run_id, step_id, now)
        return decide(step, self.session, run, self.policy, now, step_id)
