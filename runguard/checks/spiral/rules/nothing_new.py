"""Novelty: how much of the latest results was new, whatever changed on their surface.

A result is measured only if its call goes over old ground. Any other counts as wholly new, and costs no work.
"""

from collections import Counter

from runguard.checks.spiral.fingerprint.failure_words import Tone
from runguard.checks.spiral.fingerprint.novelty import READ_WHOLE, shingles
from runguard.checks.spiral.fingerprint.results import ResultFingerprint, measures_progress
from runguard.checks.spiral.fingerprint.text import pack, unpack
from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import Call, Finding, Ground, ResultNovelty, SpiralState, likeness

_LITTLE = 7  # percent
_ATTEMPTS = 10  # with fewer, runs that were about to succeed are stopped
_ATTEMPTS_PER_POINT = 3.5  # a higher stall limit allows a longer lull too
_NOTICE = 2  # attempts between the warning and the refusal
_MOSTLY_OLD = 30  # percent of a result in new lines
_SAMPLE = 16  # shingles
_NEAR, _LIKE_LENGTH = 0.75, 0.12  # a near copy shares this many shingles, and its length differs this little
_NO_DIGITS = str.maketrans("", "", "0123456789")
_LONGEST_SORTED = 16384  # characters
_BRACES_END_LINES = bytes.maketrans(b"{}", b"\n\n")


def measure(call: Call, text: str, state: SpiralState) -> None:
    """Set the call's gain and ground, once its result has been assessed."""
    outcome, wording = call.outcome, call.wording
    if outcome is None or call.polling_since is not None or (call.new_subject and call.closest < 1):
        return
    twins = (other.outcome for other in state.with_key(call.key) if other.outcome and other is not call)
    twin = next(twins, None) if call.closest == 1 else None
    if twin and call.novelty is not ResultNovelty.CHANGED:
        call.gain = 0
    elif twin:
        if outcome.tone is Tone.CONTENT and call.size == 1:
            _measure_change(call, outcome, twin, text, state)
    elif wording and not wording.is_write and outcome.long and outcome.tone is not Tone.RECEIPT:
        _measure_part(call, outcome, text, state)


def _measure_change(
    call: Call, outcome: ResultFingerprint, twin: ResultFingerprint, text: str, state: SpiralState
) -> None:
    gain = outcome.new_lines
    if outcome.shape != twin.shape:  # more than numbers has changed, so this is not just a poll
        if _is_reordered(text, state):
            call.gain = 0
            return
        if outcome.long and len(text) <= READ_WHOLE:
            gain = min(gain, round(100 * state.shingles.novelty(text)))
    if outcome.long and gain < _MOSTLY_OLD and not measures_progress(text):
        call.gain, call.ground = gain, Ground.CHANGED


def _measure_part(call: Call, outcome: ResultFingerprint, text: str, state: SpiralState) -> None:
    """Lines find old text at any length. Shingles find it where lines are cut, joined or stamped."""
    if outcome.new_lines >= _MOSTLY_OLD and not any(other.closest == 1 for other in state.recent):
        return
    call.gain, call.ground = outcome.new_lines, Ground.OTHER_PART
    if len(text) <= READ_WHOLE and (sample := shingles(text)):
        call.gain = min(call.gain, round(100 * state.shingles.share_new(sample)))
    if call.gain < _MOSTLY_OLD:
        # Without digits, which differ between two snapshots of a page and two fillings of a form.
        wordy = f"{text[:READ_WHOLE]} {text[READ_WHOLE:][-READ_WHOLE:]}".translate(_NO_DIGITS)
        call.sample = pack([code & 0xFFFF for code in shingles(wordy, _SAMPLE)])
        if _is_near_copy(call, outcome, state):
            call.ground = Ground.NEAR_COPY


def _is_near_copy(call: Call, outcome: ResultFingerprint, state: SpiralState) -> bool:
    own, leeway = set(unpack(call.sample)), max(1, _LIKE_LENGTH * outcome.lines)
    return any(
        len(own.intersection(unpack(other.sample))) >= _NEAR * len(own)
        for other in state.recent
        if other is not call and other.outcome and abs(other.outcome.lines - outcome.lines) <= leeway
    )


def _is_reordered(text: str, state: SpiralState) -> bool:
    """Whether just these lines or records have come before. A map or a board has too few words to count."""
    if len(text) > _LONGEST_SORTED:
        return False
    records = sorted(text.encode().translate(_BRACES_END_LINES).split(b"\n"))
    return not state.shingles.learn([b"\n".join(records)]) and len(shingles(text)) >= _SAMPLE


def judge(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    if all(other.gain == 100 for other in state.recent[-2:] if other.outcome):
        return None
    length = max(_ATTEMPTS, round(limits.stall * _ATTEMPTS_PER_POINT))
    lull = _lull(state, length)
    if len(lull) < length - _NOTICE or not _continues(call, lull, state):
        return None
    grounds = Counter(other.ground for other in lull)
    if grounds[Ground.NEAR_COPY] > grounds[Ground.OTHER_PART]:
        return None  # one form, filled in for each item of a list or each step of a task
    share, is_full = sum(other.gain for other in lull) / len(lull) / 100, len(lull) == length
    calls = [(other, likeness(call, other)) for other in reversed(lull)]
    if grounds[Ground.CHANGED]:  # the small change may be all that matters: a better score, one more row
        return Finding("little_new", False, calls, length, share, _LITTLE / 100) if is_full else None
    return Finding("nothing_new", is_full, calls, len(lull), share, _LITTLE / 100)


def _lull(state: SpiralState, length: int) -> list[Call]:
    """The latest attempts, as far back as they brought little. A batch counts as its most useful call."""
    lull: list[Call] = []
    gain = 0
    for attempt in state.attempts_backwards():
        if answered := [call for call in attempt if call.outcome]:
            best = max(answered, key=lambda call: (call.gain, call.ground))
            gain += best.gain
            if best.gain == 100 or gain > _LITTLE * length or len(lull) == length or state.forgotten(best):
                break
            lull.append(best)
    return lull


def _continues(call: Call, lull: list[Call], state: SpiralState) -> bool:
    """Whether a proposed call stays on old ground. After a refusal, a call that is no repeat may be tried."""
    refused = state.proposals[:-1]
    if refused and call.key not in refused:
        return any(other.key == call.key for other in lull)
    if not any(other.tool == call.tool for other in lull):
        return False
    return call.closest == 1 or bool(call.wording and state.seen.knows(call.wording.subject.to_bytes(4)))
