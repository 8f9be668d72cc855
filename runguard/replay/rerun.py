"""Playing an export step by step, and comparing each answer with the one that the agent got."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from runguard.engine import MemorySession
from runguard.engine.refusals import STOPPED
from runguard.policy import Policy, PolicyError
from runguard.replay.recording import RecordError
from runguard.replay.steps import Export, RecordedStep
from runguard.wire import Decision, TripEvent


@dataclass(frozen=True)
class Answer:
    """The engine's decision on a recorded step in this replay."""

    position: int  # in the export, from 1
    step: RecordedStep
    number: int  # the number in its run of the step's first call, or else of the next call
    decision: Decision
    trips: Sequence[TripEvent]  # those that the history would gain

    @property
    def tool(self) -> str | None:
        return self.step.calls[0].tool if self.step.calls else self.step.worker

    @property
    def difference(self) -> str | None:
        step = self.step
        shadow = [name for name, status in self.decision.checks.items() if status == "shadow"]
        live, now = (
            _describe_answer(step.refused, step.shadow, step.is_observed),
            _describe_answer(self.decision.reason, shadow, step.is_observed),
        )
        place = f"call {self.number}" if self.tool else f"step {self.position}"
        run = f" of run {step.run_id}" if step.run_id and self.tool else ""
        return None if live == now else f"{place}{run} was {live}, and in the replay is {now}"


def rerun(export: Export, policy: Policy, *, results: bool = True) -> Iterator[Answer]:
    """Replay every step, even after a refusal: the agent carried on, and refusals count towards a halt."""
    session = MemorySession(policy)
    numbered: set[str | None] = set()
    for position, recorded in enumerate(export.steps, 1):
        run_id, step_id = recorded.run_id, recorded.id or str(position)
        run = session.run(run_id, step_id, recorded.at)
        if recorded.number is not None:
            run.numbered = recorded.number - 1
            if run_id not in numbered:  # the calls that the timeline has lost count too
                run.calls_made = max(run.calls_made, run.numbered)
            numbered.add(run_id)
        number = run.numbered + 1
        step = recorded.to_step(number)
        if not results:
            step = replace(step, results=(), own_results=())
        own_policy = _overridden(policy, recorded.overrides, position)
        is_stopped = recorded.refused == STOPPED
        outcome = session.decide_in(run, step, own_policy, recorded.at, step_id, is_stopped)
        yield Answer(position, recorded, number, outcome.decision, outcome.events)


def _overridden(policy: Policy, overrides: dict[str, Any] | None, position: int) -> Policy:
    try:
        return policy.with_overrides(overrides)[0] if overrides else policy
    except PolicyError as error:
        raise RecordError(f"step {position}: overrides.{error}") from None


def _describe_answer(refused: str | None, shadow: list[str], is_observed: bool) -> str:
    if is_observed:
        return (
            f"observed with a trip of {' and '.join(sorted(shadow))}" if shadow else "observed with no trip"
        )
    answer = "stopped by an operator" if refused == STOPPED else refused and f"refused by {refused}"
    return (answer or "allowed") + (
        f" with a shadow trip of {' and '.join(sorted(shadow))}" if shadow else ""
    )
