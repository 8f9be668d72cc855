"""Classifies how much a result added to the run, by comparing it with earlier calls and results."""

from collections.abc import Iterator

from runguard.checks.spiral.fingerprint.calls import moves_on, similarity
from runguard.checks.spiral.fingerprint.failure_words import Tone
from runguard.checks.spiral.fingerprint.results import ResultFingerprint
from runguard.checks.spiral.state import PROGRESS, Call, ResultNovelty, SpiralState, likeness

_RELATED = 0.3  # calls this similar count as one question if their answers match
_SAME_ANSWER = 0.7
_ONE_TEMPLATE = 0.5
_SHORTEST_LAP = 4
_FEWEST_LINES = 3
_LONGEST_REQUEST = 8  # words; a longer call is new work, even if it gets a fixed reply


def assess(call: Call, state: SpiralState, threshold: float) -> None:
    """Set the call's novelty, and update its count of unchanged results."""
    outcome = call.outcome
    assert outcome is not None
    may_have_twin = call.closest == 1 or call.attempt < state.attempts
    twin = _first(state.with_key(call.key), call) if may_have_twin else None
    matches = [
        other for other in state.with_result(outcome.exact, outcome.gist) if other.attempt != call.attempt
    ]
    alike = [other for other in matches if other.key != call.key]
    if matches and _is_fallback(call, outcome, matches, state):
        outcome.tone = Tone.EMPTY
    if twin and (same := _same_again(call, outcome, twin, state)):
        call.novelty = _repeat(call, outcome, same, state, is_latest=same.number == twin.number)
    elif outcome.is_bad and alike:
        call.novelty = _repeated_failure(call, outcome, alike, state)
    elif twin:
        call.novelty = ResultNovelty.CHANGED
    elif outcome.is_bad:
        call.novelty = _first_failure(call, outcome, state)
    else:
        call.novelty = _answer(call, outcome, alike[0] if alike else None, state, threshold)


def may_have_failed_anew(call: Call, state: SpiralState) -> bool:
    """Whether an error that names no cause may be a new failure.

    It may be if the call is a re-check after new work, or the next item of a list. Any other call that keeps
    getting such an error counts as stuck.
    """
    if call.size > 1 or call.novelty in (ResultNovelty.REPEAT, ResultNovelty.REWORDED):
        return False
    if _first(state.with_key(call.key), call):
        return True
    before = _first((other for other in state.backwards() if other.tool == call.tool), call)
    return before is not None and _in_one_list(call, before) and not _only_noise_changed(call, before)


def _is_fallback(call: Call, outcome: ResultFingerprint, alike: list[Call], state: SpiralState) -> bool:
    """Whether the result is the tool's stock reply for "nothing found", whatever its wording.

    A success message is the same for every request. A stock reply is also fixed, but similar requests with
    other ids or numbers got real answers.
    """
    if outcome.tone not in (Tone.BRIEF, Tone.CONTENT) or outcome.long or outcome.quotes:
        return False
    if not call.wording or call.wording.is_write or len(call.wording.echo) > 2 * _LONGEST_REQUEST:
        return False
    verbatim = [other for other in alike if other.outcome and other.outcome.exact == outcome.exact]
    if any(map(_is_bad, verbatim)):
        return True
    forms, keys = {other.form for other in (call, *verbatim)}, {other.key for other in (call, *verbatim)}
    siblings = (other.outcome for other in state.backwards() if other.form in forms and other.key not in keys)
    return len(keys) > 1 and any(
        answer and (answer.quotes or answer.lines) and answer.tone is not Tone.FAILED for answer in siblings
    )


def _same_again(call: Call, outcome: ResultFingerprint, twin: Call, state: SpiralState) -> Call | None:
    """The latest identical call with this result. On an immediate retry, an error's numbers may differ."""
    if outcome.tone >= Tone.MISSING and twin.attempt == call.attempt - 1 and _same_shape(call, twin):
        return twin
    same_result = state.with_result(outcome.exact, outcome.steady)
    return _first((other for other in same_result if other.key == call.key), call)


def _same_shape(call: Call, other: Call | None) -> bool:
    return bool(other and call.outcome and other.outcome and 0 != call.outcome.shape == other.outcome.shape)


def _before(call: Call, state: SpiralState) -> Call | None:
    return next((other for other in state.backwards() if other.attempt < call.attempt), None)


def _first_failure(call: Call, outcome: ResultFingerprint, state: SpiralState) -> ResultNovelty:
    """Classify a failed or empty result that no other call has returned."""
    if call.closest:
        return ResultNovelty.WALL
    if outcome.stale and (last := _before(call, state)) and _is_bad(last):
        same_fields = call.wording and last.wording and call.wording.names == last.wording.names
        return ResultNovelty.GAP if same_fields and _in_one_list(call, last) else ResultNovelty.DEAD_END
    return ResultNovelty.NEW if outcome.tone is Tone.FAILED else ResultNovelty.EXCUSED


def _first(others: Iterator[Call], call: Call) -> Call | None:
    """The first of `others` that has a result and is not in the call's own batch."""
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


def _repeat(
    call: Call, outcome: ResultFingerprint, twin: Call, state: SpiralState, is_latest: bool
) -> ResultNovelty:
    first, last = sorted((twin.attempt, call.attempt))
    progress = [other for other in state.after(first) if other.attempt < last and other.novelty in PROGRESS]
    is_reread = first <= state.compacted < last
    if is_latest and not progress:
        call.unchanged = twin.unchanged = twin.unchanged + (not is_reread)
    if is_reread:
        return ResultNovelty.EXCUSED
    if not progress:
        return ResultNovelty.REPEAT
    if any(other.polling_since is not None for other in progress):
        return ResultNovelty.EXCUSED  # a pause between two polls
    work = [other for other in progress if other.novelty is ResultNovelty.ACKNOWLEDGED]
    if len(work) == len(progress):
        # Checking again after a change is healthy, unless the check fails or there were only remarks and pauses.
        only_remarks = all(other.wording and other.wording.is_remark for other in work)
        is_idle = outcome.tone > Tone.EMPTY or (only_remarks and outcome.tone is not Tone.RECEIPT)
        return ResultNovelty.WALL if is_idle else ResultNovelty.EXCUSED
    if outcome.is_bad:
        tools = {other.tool for other in state.with_result(outcome.exact, outcome.gist)}
        return ResultNovelty.WALL if len(tools) > 1 else ResultNovelty.DEAD_END
    if work:
        return ResultNovelty.EXCUSED
    # A cycle makes no progress if only the numbers in an unrelated call's result changed.
    if outcome.tone is not Tone.RECEIPT and all(_only_drifted(other, call, state) for other in progress):
        return (
            ResultNovelty.DEAD_END
            if twin.novelty not in PROGRESS and len(state.after(first)) > _SHORTEST_LAP
            else ResultNovelty.REVISIT
        )
    return ResultNovelty.REVISIT


def _only_drifted(other: Call, call: Call, state: SpiralState) -> bool:
    if other.novelty is not ResultNovelty.CHANGED or other.form == call.form:
        return False
    return _same_shape(other, _first(state.with_key(other.key), other))


def _repeated_failure(
    call: Call, outcome: ResultFingerprint, alike: list[Call], state: SpiralState
) -> ResultNovelty:
    """Classify a failed or empty result seen before. Misses in a list are normal, so they count for less."""
    before = next((other for other in alike if other.tool == call.tool), alike[0])
    across_tools = any(other.tool != call.tool for other in alike)
    if call.wording and call.wording.is_prose and any(likeness(call, other) >= _RELATED for other in alike):
        return ResultNovelty.REWORDED
    if outcome.tone is not Tone.FAILED and _wrote_since(before, state):
        return ResultNovelty.GAP  # making sure that something is not there before adding it
    is_stock = outcome.tone is Tone.EMPTY and not outcome.quotes
    if not _in_one_list(call, before):
        if across_tools:
            return ResultNovelty.WALL
        return ResultNovelty.MISS if is_stock and _tool_has_hits(call, state) else ResultNovelty.DEAD_END
    if across_tools and is_stock and call.wording and before.wording and not call.new_subject:
        return ResultNovelty.WALL
    if outcome.tone is Tone.FAILED and call.form == before.form and _only_wrote_since(before, state):
        return ResultNovelty.WALL  # a new number on the file does not make the edit another item
    if _list_has_hits(call, before, state):
        return ResultNovelty.GAP
    if _only_noise_changed(call, before):
        return ResultNovelty.WALL
    if outcome.tone is Tone.FAILED:
        return ResultNovelty.DEAD_END
    if call.wording and before.wording and call.form != before.form and outcome.tone is Tone.MISSING:
        return ResultNovelty.DEAD_END  # guessing at names
    if not call.wording or not before.wording or call.wording.target != before.wording.target:
        return ResultNovelty.GAP if outcome.tone is Tone.MISSING else ResultNovelty.EXCUSED
    return ResultNovelty.WALL if across_tools and before is alike[0] else ResultNovelty.MISS


def _tool_has_hits(call: Call, state: SpiralState) -> bool:
    return any(other.tool == call.tool and other.outcome and not _is_bad(other) for other in state.recent)


def _wrote_since(miss: Call, state: SpiralState) -> bool:
    return any(
        other.wording and other.wording.is_write and other.novelty in PROGRESS and not _is_bad(other)
        for other in state.after(miss.attempt)
    )


def _only_wrote_since(failure: Call, state: SpiralState) -> bool:
    between = [other for other in state.after(failure.attempt) if other.novelty]
    return bool(between) and all(
        other.wording and other.wording.is_write and other.tool != failure.tool for other in between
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
        elif other.number > last_miss.number and other.novelty in PROGRESS:
            return True
        else:
            later_hit = later_hit or in_list
    return False


def _answer(
    call: Call, outcome: ResultFingerprint, alike: Call | None, state: SpiralState, threshold: float
) -> ResultNovelty:
    if (alike or call.closest) and _is_reworded(call, outcome, state, threshold):
        return ResultNovelty.REWORDED
    if outcome.records and outcome.tone is Tone.CONTENT and _page_stands_still(call, outcome, state):
        return ResultNovelty.DEAD_END
    if _shows_old_lines(call, outcome):
        if not ((last := _before(call, state)) and last.outcome and last.outcome.stale):
            return ResultNovelty.ACKNOWLEDGED  # one closer look is ordinary
        return (
            ResultNovelty.EXCUSED if outcome.lines < last.outcome.lines else ResultNovelty.DEAD_END
        )  # removing a line may be progress
    if not alike or not alike.outcome:
        if outcome.quotes and not outcome.long and not call.new_subject:
            # A short result about an old subject adds little, unless it ends a series of misses.
            last = _before(call, state)
            return (
                ResultNovelty.NEW
                if last and last.novelty is ResultNovelty.GAP
                else ResultNovelty.ACKNOWLEDGED
            )
        return ResultNovelty.NEW
    if not call.wording and not call.new_subject and outcome.tone is not Tone.RECEIPT:
        return ResultNovelty.REWORDED  # whatever the arguments were, they made no difference
    is_same_content = outcome.tone is Tone.CONTENT and alike.outcome.exact == outcome.exact
    if is_same_content and alike.tool == call.tool and (now := call.wording) and not now.is_write:
        turns_page = alike.wording and alike.wording.page != now.page
        if turns_page or (outcome.long and (now.is_prose or _only_noise_changed(call, alike))):
            return ResultNovelty.DEAD_END  # the arguments make no difference
    return ResultNovelty.ACKNOWLEDGED


def _shows_old_lines(call: Call, outcome: ResultFingerprint) -> bool:
    """Whether another look at an old subject showed only lines that the run has seen."""
    if not (outcome.stale and outcome.lines >= _FEWEST_LINES) or call.new_subject:
        return False
    return outcome.tone is Tone.CONTENT and not (call.wording and call.wording.is_write)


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
    # Success messages all look alike, so with one of those the calls must be nearly identical.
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
