"""Playing a recording against a policy, and the four scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from runguard.common.money import ZERO
from runguard.engine import MemorySession
from runguard.engine.refusals import STOPPED
from runguard.policy import Policy
from runguard.replay.bills import Bill, Part, bill_of, is_date, priced_steps
from runguard.replay.neighbours import RecentTasks, SessionSpend
from runguard.replay.recording import Recording, RunOutcome
from runguard.replay.rerun import Answer, rerun
from runguard.replay.steps import ExportedRecording
from runguard.replay.verdicts import Retrial, retry
from runguard.wire import Step

LONG_RUN = 15  # calls
_LOOP_CHECKS = frozenset({"spiral", "http_failure"})  # the others set limits, which healthy work reaches too


@dataclass(frozen=True)
class Stop:
    call: int  # counted from the start of the recording, or in an export from the start of its run
    tool: str | None  # None where a report with no call tripped
    reason: str
    detail: str
    evidence: dict[str, Any]
    at: float = 0
    progress: float = 1  # the share of the run's steps that it lets through, with its own

    @property
    def is_loop(self) -> bool:
        return self.reason in _LOOP_CHECKS


@dataclass(frozen=True)
class Comparison:
    """How the replay of an export relates to what happened."""

    difference: str | None  # the first
    caveats: list[str]


@dataclass(frozen=True)
class Played:
    id: str
    source: str
    outcome: RunOutcome | None
    calls: int
    stop: Stop | None
    warnings: int  # before any stop
    comparison: Comparison | None = None
    retrial: Retrial | None = None  # of a marked trip
    session: str | None = None
    bill: Bill | None = None  # None if it records no usage
    later_loop: Stop | None = None  # in what it did after a limit would have stopped it

    @property
    def stops(self) -> list[Stop]:
        return [stop for stop in (self.stop, self.later_loop) if stop]

    @property
    def loop(self) -> Stop | None:
        return next((stop for stop in self.stops if stop.is_loop), None)

    @property
    def limit(self) -> Stop | None:
        return next((stop for stop in self.stops if not stop.is_loop), None)

    @property
    def usd(self) -> Decimal:
        return self.bill.usd if self.bill else ZERO

    @property
    def saved_usd(self) -> Decimal:
        return self.usd - self.part("kept")

    def part(self, part: Part) -> Decimal:
        return self.bill.part(part) if self.bill else ZERO


class Player:
    """Plays runs one after another. Those of one session share its budget."""

    def __init__(self, policy: Policy, *, results: bool = True) -> None:
        self._policy, self._results = policy, results
        self._sessions: dict[str, SessionSpend] = defaultdict(SessionSpend)
        self._tasks = RecentTasks()
        self._steps = 0

    def play(self, recording: Recording) -> Played:
        if isinstance(recording, ExportedRecording):
            return _play_export(recording, self._policy, self._results)
        policy = recording.adapt(self._policy) if recording.adapt else self._policy
        steps = priced_steps(recording.steps, policy)
        stop, position, warnings = self._play_among_others(recording, steps, policy)
        later_loop = None
        loop_at, limit_at = (position, None) if stop and stop.is_loop else (None, position)
        if limit_at is not None:  # a limit must not hide a loop
            for_loops = [
                (at, replace(step, only=_LOOP_CHECKS & (step.only or _LOOP_CHECKS))) for at, step in steps
            ]
            later_loop, loop_at, _ = self._first_stop(for_loops, MemorySession(policy))
        return Played(
            recording.id,
            recording.source,
            recording.outcome,
            recording.calls,
            stop,
            warnings,
            session=recording.session,
            bill=bill_of(steps, loop_at, limit_at),
            later_loop=later_loop,
        )

    def _play_among_others(
        self, recording: Recording, steps: list[tuple[float, Step]], policy: Policy
    ) -> tuple[Stop | None, int | None, int]:
        began, ended = (steps[0][0], steps[-1][0]) if steps else (0, 0)
        shared = SessionSpend() if recording.session is None else self._sessions[recording.session]
        before = shared.before(began)
        tasks = self._tasks if is_date(began) and self._results else None
        if tasks:
            tasks.begin(recording.session or str(self._steps), began)
        session = MemorySession(policy, replace(before), tasks, self._steps)
        found = self._first_stop(steps, session)
        self._steps = session.steps
        shared.add(ended, session.spend.usd - before.usd, session.spend.tokens - before.tokens)
        return found

    def _first_stop(
        self, steps: list[tuple[float, Step]], session: MemorySession
    ) -> tuple[Stop | None, int | None, int]:
        """The first refusal, its position among the steps, and the count of warnings before it."""
        made, warnings = 0, 0
        for position, (now, step) in enumerate(steps):
            if step.recap is not None and not self._results:
                continue
            decision = session.decide(step if self._results else replace(step, results=()), now).decision
            if not decision.allowed:
                why = decision.reason or "", decision.detail or "", decision.evidence or {}
                tool = step.calls[0].tool if step.calls else None
                return Stop(made + 1, tool, *why, now, (position + 1) / len(steps)), position, warnings
            made += len(step.calls) if step.recap is None else 0
            warnings += len(decision.warnings)
        return None, None, warnings


def play(recording: Recording, policy: Policy, *, results: bool = True) -> Played:
    """Play one run, as if it were the only one."""
    return Player(policy, results=results).play(recording)


def _play_export(recording: ExportedRecording, policy: Policy, results: bool) -> Played:
    export = recording.export
    answers = list(rerun(export, policy, results=results))
    difference = next(filter(None, (answer.difference for answer in answers)), None)

    stop, warnings = None, 0
    for answer in answers:
        step = answer.step
        run_id = step.run_id
        # In a trip's export, skip the earlier trips that the agent got past.
        had_tripped = step.refused is not None or (step.is_observed and bool(step.shadow))
        is_on_the_way = export.ends_in_trip and answer is not answers[-1] and had_tripped
        if not is_on_the_way and (stop := _stop_in(answer)):
            break
        warnings += len(answer.decision.warnings)
    calls = max(
        (
            answer.number - 1 + (len(answer.step.calls) or bool(answer.step.worker))
            for answer in answers
            if answer.step.run_id == run_id
        ),
        default=0,
    )
    comparison = Comparison(difference, export.caveats)
    retrial = retry(recording.id, export.mark, answers) if export.mark else None
    return Played(
        recording.id, recording.source, recording.outcome, calls, stop, warnings, comparison, retrial
    )


def _stop_in(answer: Answer) -> Stop | None:
    """For an observed step, the refusal that a guarded agent would have got."""
    decision, place = answer.decision, (answer.number, answer.tool)
    if trip := next((trip for trip in answer.trips if trip.would_refuse), None):
        return Stop(*place, trip.reason, trip.detail, trip.evidence)
    if decision.allowed or decision.reason == STOPPED:
        return None
    return Stop(*place, decision.reason or "", decision.detail or "", decision.evidence or {})


def scores(runs: Sequence[Played]) -> dict[str, float | None]:
    """Percentages, each None where there are no runs of the outcome that it needs."""
    good = [run for run in runs if run.outcome == "success"]
    capped = [run for run in runs if run.outcome == "limit"]
    saved = sum(run.calls - run.stop.call + 1 for run in capped if run.stop)
    return {
        "false_stops": _stopped(good),
        "long_false_stops": _stopped([run for run in good if run.calls >= LONG_RUN]),
        "caught": _stopped(capped),
        "calls_saved": _percent(saved, sum(run.calls for run in capped)),
    }


def by_source(runs: Iterable[Played]) -> dict[str, list[Played]]:
    sources: dict[str, list[Played]] = {}
    for run in runs:
        sources.setdefault(run.source, []).append(run)
    return dict(sorted(sources.items()))


def _stopped(runs: list[Played]) -> float | None:
    return _percent(sum(run.stop is not None for run in runs), len(runs))


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 2) if whole else None
