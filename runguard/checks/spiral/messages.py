"""The messages that tell the agent about a finding."""

from typing import Any

from runguard.checks.base import Verdict
from runguard.checks.spiral.state import Finding

_CALLS_SHOWN = 12

# For each pattern: what was seen, and what to do instead.
_TEXTS = {
    "identical_calls": (
        'This is call {count} in a row to "{tool}" with the same arguments (after {calls}).',
        "Use the result you already have, or take a different approach.",
    ),
    "similar_calls": (
        'This call to "{tool}" is nearly the same as {calls} (similarity up to {similarity:.2f}).',
        "Use the results you already have, or ask for something different.",
    ),
    "rephrasing": (
        'This call to "{tool}" asks about the same topic as {calls} in other words (similarity up to '
        "{similarity:.2f}).",
        "Work with the results you already have, or move to another question.",
    ),
    "cycle": (
        'This call to "{tool}" continues a cycle: {calls} went over the same ground with nothing new.',
        "Take a step you have not tried, or finish with what you have.",
    ),
    "unchanged_result": (
        '"{tool}" has returned the same result {count} times for these arguments ({calls}).',
        "Use that result, or take a different approach.",
    ),
    "same_answer": (
        'Changing the arguments of "{tool}" is not changing the answer: {calls} brought nothing new.',
        "Work with the results you already have, or try another source.",
    ),
    "dead_end": (
        'This call to "{tool}" follows {count} attempts that met a dead end seen before ({calls}).',
        "Find the cause first, take a different approach, or report what blocks you.",
    ),
    "nothing_new": (
        'This call to "{tool}" follows {count} attempts whose results held almost nothing new ({calls}).',
        "Use what you already have, take a step you have not tried, or report what blocks you.",
    ),
    "little_new": (
        'This call to "{tool}" follows {count} attempts whose results hardly changed ({calls}).',
        "If you are not getting closer, take a different approach.",
    ),
    "waiting": (
        '"{tool}" has said {count} times that the work is still under way (latest: {calls}).',
        "Wait longer before you ask again, and double the pause each time.",
    ),
    "too_many_polls": (
        '"{tool}" has been polled {count} times with no change (latest: {calls}).',
        "Do other work and wait much longer, or report that the work has not finished.",
    ),
    "only_pictures_change": (
        '"{tool}" keeps being called while only the picture changes, and nothing new has been said of the last '
        "{count} pictures (latest: {calls}).",
        "Say what has changed, take another action, or report that the screen stays the same.",
    ),
    "unexplained_pictures": (
        '"{tool}" keeps being called, and for {count} results only the picture has changed (latest: {calls}).',
        "If the pictures show nothing new, take another action.",
    ),
    "polling": (
        '"{tool}" has been polled for {count} minutes with no change (latest: {calls}).',
        "Stop waiting, and report that the work has not finished.",
    ),
}


def verdict(finding: Finding, tool: str, number: int) -> Verdict:
    """`tool` and `number` are the proposed call's."""
    shown = finding.calls[-_CALLS_SHOWN:]
    numbers = [str(call.number) for call, _ in shown]
    listed = f"calls {', '.join(numbers[:-1])} and {numbers[-1]}" if numbers[1:] else f"call {numbers[0]}"
    closest = round(max(score for _, score in shown), 2)
    seen, advice = _TEXTS[finding.pattern]
    seen = seen.format(tool=tool, count=finding.count, calls=listed, similarity=closest)

    calls = [
        {"number": call.number, "tool": call.tool, "similarity": round(score, 2)} for call, score in shown
    ]
    calls.append({"number": number, "tool": tool, "similarity": closest})
    evidence: dict[str, Any] = {"pattern": finding.pattern, "calls": calls, "count": finding.count}
    if finding.score is not None:
        evidence |= {"score": round(finding.score, 2), "limit": finding.limit}
    figures = {"similarity": closest}
    if finding.refuse:
        return Verdict("trip", f"{seen} Do not retry. {advice}", evidence, figures, tool=tool)
    if finding.pattern in ("unexplained_pictures", "little_new"):  # these are never refused
        return Verdict("warn", f"{seen} {advice}", evidence, figures, tool=tool)
    threat = (
        f"It may be asked {finding.limit} times."
        if finding.pattern == "waiting"
        else "More of the same will be refused."
    )
    return Verdict("warn", f"{seen} {threat} {advice}", evidence, figures, tool=tool)
