"""A few calls repeat, and nothing changes in their results but a picture.

New bytes may be the next slide or a blinking cursor, so they prove nothing. What the model says of them does. While
it says nothing new, it is waiting, and may go on as long as a poll may. If it says nothing at all, it is only warned.
"""

from runguard.checks.spiral.fingerprint.results import read_result
from runguard.checks.spiral.fingerprint.speech import phrases_of
from runguard.checks.spiral.fingerprint.text import pack, unpack
from runguard.checks.spiral.state import Call, Finding, SpiralState, Watch
from runguard.common.attachments import without_attachments
from runguard.wire import Result

MOST_CALLS = 3  # such as a click, a pause and a screenshot
_PHRASES_KEPT = 512
_SETTLING = 13  # pictures, in which a model runs through its ways of saying one thing
_FEWEST_REMARKS = 8
_SHOWN = 3


def note_result(call: Call, result: Result, state: SpiralState) -> None:
    text = without_attachments(result.text)
    if text is None and state.watch is None:
        return
    watch = state.watch or Watch()
    mark = call.key ^ read_result(result if text is None else Result(text, result.error)).steady
    if mark not in watch.marks:
        # Other work starts the count again.
        watch = Watch([*watch.marks[1 - MOST_CALLS :], mark], since_picture=watch.since_picture)
    if text is not None:
        watch.pictures += watch.attempt != call.attempt
        watch.attempt, watch.since_picture = call.attempt, 0
    elif not watch.pictures:
        watch.since_picture += 1
    state.watch = watch if watch.since_picture < MOST_CALLS else None


def note_remark(remark: str, watch: Watch) -> None:
    if not (new := _new_phrases(remark, watch)):
        watch.remarks += 1
        return
    watch.phrases = (watch.phrases + pack(new))[-2 * _PHRASES_KEPT :]
    watch.remarks = 0
    if watch.pictures > _SETTLING:
        watch.pictures = 0


def judge(call: Call, remark: str, state: SpiralState, most: int) -> Finding | None:
    watch = state.watch
    if watch is None or 2 * watch.pictures < most or (remark and _new_phrases(remark, watch)):
        return None
    if (twin := state.latest(call.key)) is None or state.attempts - twin.attempt >= 2 * MOST_CALLS:
        return None
    twins = [(other, 1.0) for other in state.with_key(call.key)][_SHOWN - 1 :: -1]
    if watch.remarks >= min(_FEWEST_REMARKS, most):
        return Finding("only_pictures_change", watch.pictures >= most, twins, watch.pictures)
    if watch.pictures >= most:
        return Finding("unexplained_pictures", False, twins, watch.pictures)
    return None


def _new_phrases(remark: str, watch: Watch) -> list[int]:
    return list(phrases_of(remark).difference(unpack(watch.phrases)))
