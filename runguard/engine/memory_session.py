"""A session that lives in memory, for replays and tests."""

from decimal import Decimal

from runguard.checks.budget import budget_figures
from runguard.checks.spiral.repeats.streaks import Tasks
from runguard.common.money import ZERO
from runguard.engine.decide import decide
from runguard.engine.session import Run, Session, current_run, run_key
from runguard.engine.verdicts import Outcome
from runguard.policy import Policy
from runguard.wire import Spend, Step


class MemorySession:
    def __init__(
        self,
        policy: Policy | None = None,
        spend: Spend | None = None,
        tasks: Tasks | None = None,
        steps: int = 0,
    ) -> None:
        """Sessions that share `tasks` need steps with different ids, so these are numbered from `steps`."""
        self.policy = policy or Policy()
        self.session = Session()
        self.runs: dict[int, Run] = {}
        self.steps = steps
        self.spend = spend or Spend()
        self._tasks = tasks
        self._holds: dict[str, tuple[Decimal, float]] = {}  # each with its expiry
        self._settled: set[str] = set()

    def decide(self, step: Step, now: float = 0) -> Outcome:
        self.steps += 1
        step_id = str(self.steps)
        return self.decide_in(self.run(step.run_id, step_id, now), step, self.policy, now, step_id)

    def run(self, run_id: str | None, step_id: str, now: float) -> Run:
        key = run_key(run_id)
        run = self.runs[key] = current_run(self.runs.get(key), run_id, step_id, now)
        return run

    def decide_in(
        self, run: Run, step: Step, policy: Policy, now: float, step_id: str, is_stopped: bool = False
    ) -> Outcome:
        settles = step.usage.hold_id if step.usage else None
        self._holds = {name: hold for name, hold in self._holds.items() if hold[1] > now and name != settles}
        held = sum((usd for usd, _ in self._holds.values()), ZERO)
        spend = self.spend = Spend(self.spend.usd, held, self.spend.tokens, (), settles in self._settled)
        if settles is not None:
            self._settled.add(settles)

        outcome = decide(step, self.session, run, policy, now, step_id, spend, is_stopped, self._tasks)
        decision = outcome.decision
        if decision.hold_usd is not None:
            self._holds[step_id] = Decimal(decision.hold_usd), now + policy.budget.hold_seconds
            held += Decimal(decision.hold_usd)
        if decision.budget is not None:
            decision.budget = budget_figures(decision.budget["max_usd"], spend.usd, held)
        return outcome
