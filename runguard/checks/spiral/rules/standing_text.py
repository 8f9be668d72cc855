"""Text that comes with every result says nothing about this one, so it neither hides a repeat nor fails a call."""

from msgspec.structs import replace

from runguard.checks.spiral.fingerprint.failure_words import Tone
from runguard.checks.spiral.fingerprint.results import (
    ResultFingerprint,
    is_under_way,
    measures_progress,
    read_result,
)
from runguard.checks.spiral.fingerprint.standing import Tally, edges, note_banner, without_banner
from runguard.checks.spiral.state import Call, SpiralState
from runguard.wire import Result

_STEPS_OF_ONE_CALL = 6
_LONGEST_RECEIPT = 100  # characters


def without_tally(result: Result, call: Call, state: SpiralState) -> Result:
    """Drop a first or last line that only counts the calls."""
    first, last = edges(result.text)
    if state.header.follow(first, call.key, call.tool):
        result = _unless_news(result, result.text.removeprefix(first), first, state.header, call, state)
    if state.footer.follow(last, call.key, call.tool):
        rest = result.text.rstrip().removesuffix(last)
        result = _unless_news(result, rest, last, state.footer, call, state)
    return result


def _unless_news(whole: Result, text: str, edge: str, tally: Tally, call: Call, state: SpiralState) -> Result:
    """The result with only `text`, unless the line that was cut may tell of this call's own work."""
    if call.closest < 1 and not tally.spans_tools:
        before = next((other.outcome for other in state.backwards() if other.number < call.number), None)
        if not (before and before.is_bad):
            return whole  # the items of a list are numbered too
    rest = replace(whole, text=text)
    if tally.is_common:
        # Beside a mere "OK", the number of a frame or a version may be the only sign of a change.
        return whole if len(text) < _LONGEST_RECEIPT and read_result(rest).tone is Tone.RECEIPT else rest
    # One call has been repeated, so the count may be the very progress that it makes or asks about.
    if not tally.by_ones or abs(tally.steps) < _STEPS_OF_ONE_CALL or edge[0].isdigit():
        return whole
    if measures_progress(edge) or is_under_way(rest) or read_result(rest).tone in (Tone.BRIEF, Tone.RECEIPT):
        return whole
    return rest


def see_past_banner(result: Result, outcome: ResultFingerprint, state: SpiralState) -> None:
    """Learn the result's edges, and take back bad news that was read in a banner."""
    if result.error or result.http_error or (result.status_code or 0) >= 400:
        return
    note_banner(result.text, outcome.gist, state.seen)
    if outcome.is_bad and (rest := without_banner(result.text, state.seen)) is not None:
        tone = read_result(replace(result, text=rest)).tone
        # Different failures share their first line too. One that comes again whole is still a failure.
        if tone is Tone.RECEIPT or not any(state.with_result(outcome.exact, outcome.gist)):
            outcome.tone = tone
