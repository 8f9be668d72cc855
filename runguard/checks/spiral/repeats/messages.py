"""What the agent is told of a run that repeats."""

from datetime import UTC, datetime
from math import ceil
from typing import Any

from runguard.checks.base import Verdict
from runguard.checks.spiral.repeats.streaks import Streak
from runguard.wire import Ending

PATTERN = "repeated_runs"

# For each ending: what was seen, and what to do instead.
_TEXTS = {
    Ending.FAILED: (
        "This task has been run {count} times in a row, and has ended on the same error each time.",
        "Report the error, so that someone can remove its cause.",
    ),
    Ending.REFUSED: (
        "This task has been run {count} times in a row, and was stopped after the same steps each time.",
        "Report what blocks it.",
    ),
    Ending.ABANDONED: (
        "This task has been started {count} times in a row, and each run took the same steps and never answered.",
        "Raise the agent's step limit, or split the task.",
    ),
    Ending.CUT_OFF: (
        "The model's tool call for this request has been cut off at the output limit {count} times in a row.",
        "Raise the limit, or ask for smaller pieces.",
    ),
    Ending.EMPTY: (
        "The model has answered this request with nothing {count} times in a row.",
        "Change the request, its output limit or the model.",
    ),
    Ending.IDLE: (
        "This message has come {count} times in a row, and each time the same calls brought the same results.",
        "Report what blocks the work, and wait until it changes.",
    ),
    Ending.FED: (
        "The last {count} runs were each started by the message that the run before had posted, with nothing new.",
        "Do not answer your own message.",
    ),
}


def verdict(streak: Streak, count: int, now: float, until: float | None, may_halt: bool) -> Verdict:
    """A refusal if there is an `until`, and otherwise a warning."""
    laps = [lap for lap in streak.laps if lap.ending is not Ending.ANSWERED][-count:]
    ending = laps[-1].ending if laps else Ending.FAILED
    seen, advice = _TEXTS[ending]
    seen = seen.format(count=count)
    # Only RunGuard's own ids: the agent may not learn of other sessions, and those may be erased.
    runs = [{"id": lap.run, "ending": lap.ending.value} for lap in laps]
    evidence: dict[str, Any] = {"pattern": PATTERN, "count": count, "ending": ending.value, "runs": runs}
    if until is None:
        return Verdict("warn", f"{seen} More of the same will be refused. {advice}", evidence)
    when = datetime.fromtimestamp(ceil(until), UTC)
    evidence["retry_at"] = f"{when:%Y-%m-%dT%H:%M:%SZ}"
    message = (
        f"{seen} Do not retry: end this run. {advice} One more run may try in {ceil((until - now) / 60)} min, "
        f"at {when:%H:%M:%S} UTC, or once an operator resumes this session."
    )
    episode = f"{streak.task}:{streak.id}"
    return Verdict("trip", message, evidence, escalates=may_halt, until=until, episode=episode)
