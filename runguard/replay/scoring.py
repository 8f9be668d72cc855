"""Playing a recording against a policy, and the four scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from runguard.engine import MemorySession
from runguard.engine.refusals import STOPPED
from runguard.policy import Policy
from runguard.replay.recording import Recording, RunOutcome
from runguard.replay.rerun import Answer, rerun
from runguard.replay.steps import ExportedRecording
from runguard.replay.verdicts import Retrial, retry

LONG_RUN = 15  # calls


@dataclass(frozen=True)
class Stop:
    call: int  # counted from the start of the recording, or in an export from the start of its run
    tool: str | None  # None where a report after the last call tripped
    reason: str
    detail: str
    evidence: dict[str, Any]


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


def play(recording: Recording, policy: Policy, *, results: bool = True) -> Played:
    """Send each step to the engine, up to the first refusal."""
    if isinstance(recording, ExportedRecording):
        return _play_export(recording, policy, results)
    session = MemorySession(policy)
    made, warnings, stop = 0, 0, None
    for now, step in recording.steps:
        if step.recap is not None and not results:
            continue
        decision = session.decide(step if results else replace(step, results=()), now).decision
        if not decision.allowed:
            why = decision.reason or "", decision.detail or "", decision.evidence or {}
            stop = Stop(made + 1, step.calls[0].tool if step.calls else None, *why)
            break
        made += len(step.calls) if step.recap is None else 0
        warnings += len(decision.warnings)
    return Played(recording.id, recording.source, recording.outcome, recording.calls, stop, warnings)


def _play_export(recording: ExportedRecording, policy: Policy, results: bool) -> Played:
    export = recording.export
    answers = list(rerun(export, policy, results=results))
    difference = next(filter(None, (answer.difference for answer in answers)), None)

    def is_the_stop(answer: Answer) -> bool:
        # In a trip's export, skip the earlier refusals that the agent got past.
        is_on_the_way = export.ends_in_trip and answer is not answers[-1] and answer.step.refused is not None
        return not (answer.decision.allowed or is_on_the_way or answer.decision.reason == STOPPED)

    stop, warnings = None, 0
    for answer in answers:
        decision, run_id = answer.decision, answer.step.run_id
        if is_the_stop(answer):
            why = decision.reason or "", decision.detail or "", decision.evidence or {}
            stop = Stop(answer.number, answer.tool, *why)
            break
        warnings += len(decision.warnings)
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
