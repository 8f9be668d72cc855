"""What a result added to the run, going by the calls and results before it."""

from collections.abc import Iterator

from runguard.checks.spiral.fingerprint.calls import moves_on, similarity
from runguard.checks.spiral.fingerprint.failure_words import Tone
from runguard.checks.spiral.fingerprint.results import ResultFingerprint
from runguard.checks.spiral.state import PROGRESS, Call, SpiralState, Yield, likeness

_RELATED = 0.3  # calls this alike are one question if they get one answer
_SAME_ANSWER = 0.7
_ONE_TEMPLATE = 0.5


def assess(call: Call, state: SpiralState, threshold: float) -> None:
    """Set what the call yielded, and extend its count of unchanged results."""
    outcome = call.outcome
    assert outcome is not None
    twin = _first(state.with_key(call.key), call)
    if twin:
        same_result = state.with_result(outcome.exact, outcome.steady)
        if same := _first((other for other in same_result if other.key == call.key), call):
            call.yielded = _repeat(call, outcome, same, state, is_latest=same.number == twin.number)
            return
    alike = (other for other in state.with_result(outcome.exact, outcome.gist) if other.key != call.key)
    if outcome.is_bad and (
        heard := [other for other in alike if other.attempt != call.attempt and _is_bad(other)]
    ):
        call.yielded = _setback(call, outcome, heard, state)
    elif twin:
        call.yielded = Yield.CHANGED
    elif outcome.is_bad:
        call.yielded = Yield.FAILED_AGAIN if call.closest else Yield.NEW
    else:
        call.yielded = _answer(call, outcome, _first(alike, call), state, threshold)


def _first(others: Iterator[Call], call: Call) -> Call | None:
    """The first that has been answered and is not of the call's own batch."""
    for other in others:
        if other.outcome and other.attempt != call.attempt:
            return other
    return None


def _is_bad(call: Call) -> bool:
    return call.outcome is not None and call.outcome.is_bad


def _only_noise_changed(call: Call, other: Call) -> bool:
    """Whether two calls differ only in a random value, which their results do not even mention."""
    if not (call.wording and other.wording and call.outcome and other.outcome):
        return False
    return 0 != call.wording.core == other.wording.core and call.outcome.exact == other.outcome.exact


def _repeat(call: Call, outcome: ResultFingerprint, twin: Call, state: SpiralState, is_latest: bool) -> Yield:
    first, last = sorted((twin.attempt, call.attempt))
    progress = [other for other in state.after(first) if other.attempt < last and other.yielded in PROGRESS]
    is_reread = first <= state.compacted < last
    if is_latest and not progress:
        call.unchanged = twin.unchanged = twin.unchanged + (not is_reread)
    if is_reread:
        return Yield.EXCUSED
    if not progress:
        return Yield.RETRY if outcome.is_bad else Yield.REPEAT
    if any(other.polling_since is not None for other in progress):
        return Yield.EXCUSED  # a pause between two polls
    work = [other for other in progress if other.yielded is Yield.ACKNOWLEDGED]
    if len(work) == len(progress):
        # Checking again after a change is healthy, unless the check fails or there were only remarks and pauses.
        only_remarks = all(other.wording and other.wording.is_remark for other in work)
        is_idle = outcome.tone > Tone.EMPTY or (only_remarks and outcome.tone is not Tone.RECEIPT)
        return Yield.NO_EFFECT if is_idle else Yield.EXCUSED
    if outcome.is_bad:
        tools = {other.tool for other in state.with_result(outcome.exact, outcome.gist)}
        return Yield.WALL if len(tools) > 1 else Yield.DEAD_END
    return Yield.EXCUSED if work else Yield.REVISIT


def _setback(call: Call, outcome: ResultFingerprint, alike: list[Call], state: SpiralState) -> Yield:
    """Bad news heard before. Misses are to be expected in a list, so they count for less than failed attempts."""
    before = next((other for other in alike if other.tool == call.tool), alike[0])
    across_tools = any(other.tool != call.tool for other in alike)
    if call.wording and call.wording.is_prose and any(likeness(call, other) >= _RELATED for other in alike):
        return Yield.REWORDED
    if outcome.tone is not Tone.FAILED and _wrote_since(before, state):
        return Yield.GAP  # making sure that something is not there before adding it
    if not _in_one_list(call, before):
        return Yield.WALL if across_tools else Yield.DEAD_END
    if _list_has_hits(call, before, state):
        return Yield.GAP
    if _only_noise_changed(call, before):
        return Yield.NO_EFFECT
    if outcome.tone is Tone.FAILED:
        return Yield.DEAD_END
    if call.wording and before.wording and call.form != before.form and outcome.tone is Tone.MISSING:
        return Yield.DEAD_END  # guessing at names
    if not call.wording or not before.wording or call.wording.target != before.wording.target:
        return Yield.GAP if outcome.tone is Tone.MISSING else Yield.EXCUSED
    return Yield.WALL_AGAIN if across_tools and before is alike[0] else Yield.MISS


def _wrote_since(miss: Call, state: SpiralState) -> bool:
    return any(
        other.wording and other.wording.is_write and other.yielded in PROGRESS and not _is_bad(other)
        for other in state.after(miss.attempt)
    )


def _in_one_list(call: Call, other: Call) -> bool:
    """Whether two calls are one request with another id, file or name in it."""
    if call.tool != other.tool:
        return False
    if not call.wording or not other.wording:
        return call.size > 1 or call.form == other.form
    if call.wording.page != other.wording.page or not moves_on(call.wording, other.wording):
        return False
    if call.form == other.form or call.wording.words == other.wording.words:
        return True
    return similarity(call.wording, other.wording) >= _ONE_TEMPLATE


def _list_has_hits(call: Call, last_miss: Call, state: SpiralState) -> bool:
    """Whether something has worked since the last miss, or this list has had a hit after a miss."""
    by_id, later_hit = call.form == last_miss.form, False
    for other in state.backwards():
        if other.outcome is None:
            continue
        in_list = other.form == call.form if by_id else other.tool == call.tool
        if other.outcome.is_bad:
            if later_hit and in_list:
                return True
        elif other.number > last_miss.number and other.yielded in PROGRESS:
            return True
        else:
            later_hit = later_hit or in_list
    return False


def _answer(
    call: Call, outcome: ResultFingerprint, alike: Call | None, state: SpiralState, threshold: float
) -> Yield:
    if (alike or call.closest) and _is_reworded(call, outcome, state, threshold):
        return Yield.REWORDED
    if outcome.records and outcome.tone is Tone.CONTENT and _page_stands_still(call, outcome, state):
        return Yield.DEAD_END
    if not alike or not alike.outcome:
        return Yield.NEW
    is_same_content = outcome.tone is Tone.CONTENT and alike.outcome.exact == outcome.exact
    if is_same_content and alike.tool == call.tool and (now := call.wording) and not now.is_write:
        turns_page = alike.wording and alike.wording.page != now.page
        if turns_page or (outcome.long and (now.is_prose or _only_noise_changed(call, alike))):
            return Yield.DEAD_END  # the arguments make no difference
    return Yield.ACKNOWLEDGED


def _page_stands_still(call: Call, outcome: ResultFingerprint, state: SpiralState) -> bool:
    """Whether another page held the same records, whatever page number or cursor came with them."""
    page = call.wording.page if call.wording else 0
    for other in state.recent:
        is_other_page = other.tool == call.tool and other.wording and other.wording.page != page
        if is_other_page and other.outcome and other.outcome.records == outcome.records:
            return True
    return False


def _is_reworded(call: Call, outcome: ResultFingerprint, state: SpiralState, threshold: float) -> bool:
    if not call.wording or not call.wording.words:
        return False
    # A receipt says little, so there the calls themselves must be nearly the same.
    is_question = outcome.tone is not Tone.RECEIPT and call.wording.is_prose
    if not is_question and call.closest < threshold:
        return False
    for other in state.recent:
        if other.outcome and other.attempt != call.attempt:
            agrees = outcome.says_the_same(other.outcome)
            if not agrees and is_question and call.closest and outcome.sketch and other.outcome.sketch:
                agrees = outcome.overlap(other.outcome) >= _SAME_ANSWER
            if agrees and likeness(call, other) >= (_RELATED if is_question else threshold):
                return True
    return False
