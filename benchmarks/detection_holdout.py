"""How well the stall score's weights carry over to a source that they were not fitted on.

python benchmarks/detection_holdout.py FOLDER

For each source in turn, fit the weights and the limit on all the others, starting from equal weights, and
judge the source that was left out. The scores are of all those judgements together. Last come the weights
fitted on every source, to compare with those in `stall_score.py`, which differ because they must also pass the cases
in `tests/checks/spiral`. Only the weights are held out, not the choice of rules.
"""

import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from runguard.checks.base import Reply, Turn
from runguard.checks.spiral import Spiral
from runguard.checks.spiral.rules.stall_score import EFFECT
from runguard.checks.spiral.settings import Limits, SpiralSettings
from runguard.checks.spiral.state import ResultNovelty
from runguard.replay.files import files_in, read_files
from runguard.replay.recording import Recording
from runguard.replay.scoring import Played, Stop, scores

EXTRA_FALSE_STOPS = 0.002  # the share that the score may add to those of `max_repeats`
LONG_FALSE_STOPS, LONG_RUN = 0.015, 15
KEPT_CHOICES = (0.3, 0.5, 0.7, 0.9)
ADDED_CHOICES = (0.1, 0.25, 0.5, 1.0, 1.5, 2.0)

Weights = dict[ResultNovelty, tuple[float, float]]


class HairTrigger(SpiralSettings):
    """Trips wherever any stall score could, which shows the calls that a limit would be able to refuse."""

    @cached_property
    def limits(self) -> Limits:
        return SpiralSettings().limits._replace(stall=1e-9)


@dataclass
class Observed:
    run: Played
    steps: list[
        tuple[ResultNovelty, bool]
    ]  # from call 2: what the call before yielded, and if this one is refusable
    repeated_at: int | None  # where `max_repeats` refuses

    def levels(self, weights: Weights) -> list[float]:
        score, levels = 0.0, []
        for yielded, is_refusable in self.steps:
            kept, added = weights[yielded]
            score = score * kept + added
            levels.append(score if is_refusable else 0)
        return levels

    def judged(self, weights: Weights, limit: float) -> Played:
        over = (call for call, level in enumerate(self.levels(weights), 2) if level > limit)
        call = next(over, self.repeated_at)
        return replace(self.run, stop=Stop(call, None, "spiral", "", {}) if call else None)


def observe(recording: Recording) -> Observed:
    """For runs of single calls that all have results."""
    check, state, settings = Spiral(), Spiral.State(), HairTrigger()
    run = Played(recording.id, recording.source, recording.outcome, recording.calls, None, 0)
    steps = []
    for number, (now, step) in enumerate(recording.steps, 1):
        turn = Turn(step, now, [Reply(result, number - 1) for result in step.results], number)
        check.record(turn, state, settings)
        verdict = check.judge(turn, state, settings)
        if step.results:
            steps.append((state.recent[-1].novelty, verdict.outcome == "trip"))
        if verdict.outcome == "trip" and verdict.evidence["pattern"] == "unchanged_result":
            return Observed(run, steps, number)
        check.admit(turn, state, settings)
    return Observed(run, steps, None)


def fit(runs: list[Observed]) -> tuple[Weights, float]:
    """One weight at a time, for the most catches within the allowance of false stops."""
    allowance = int(EXTRA_FALSE_STOPS * sum(seen.run.outcome == "success" for seen in runs))
    long_runs = sum(seen.run.outcome == "success" and seen.run.calls >= LONG_RUN for seen in runs)
    long_allowance = int(LONG_FALSE_STOPS * long_runs)
    open_runs = [seen for seen in runs if not seen.repeated_at and any(step[1] for step in seen.steps)]

    def catches(weights: Weights) -> tuple[int, float]:
        peaks = [(max(seen.levels(weights)), seen.run) for seen in open_runs]
        good = [(peak, run.calls) for peak, run in peaks if run.outcome == "success"]
        good.sort(reverse=True)
        long = [peak for peak, calls in good if calls >= LONG_RUN]
        limit = max(good[allowance][0], long[long_allowance])
        return sum(peak > limit and run.outcome == "limit" for peak, run in peaks), limit

    weights = {kind: (1.0 if kept == 1 else 0.5, float(added > 0)) for kind, (kept, added) in EFFECT.items()}
    for kind in [*weights] * 3:
        kept, added = weights[kind]
        choices = (
            [(kept, value) for value in ADDED_CHOICES] if added else [(value, 0.0) for value in KEPT_CHOICES]
        )
        weights = max(
            [weights, *(weights | {kind: choice} for choice in choices)], key=lambda w: catches(w)[0]
        )
    return weights, catches(weights)[1]


def main(folder: Path) -> None:
    found = (run for _, run in read_files(files_in([folder])) if isinstance(run, Recording))
    runs = [observe(run) for run in found if run.outcome in ("success", "limit")]
    held_out = []
    for source in sorted({seen.run.source for seen in runs}):
        fitted = fit([seen for seen in runs if seen.run.source != source])
        held_out += [seen.judged(*fitted) for seen in runs if seen.run.source == source]
    print("held out:", scores(held_out))
    weights, limit = fit(runs)
    print(f"refitted on every source, with a limit of {limit:.2f}:")
    for kind, (kept, added) in weights.items():
        print(f"  {kind.name}: keep {kept}, add {added}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
