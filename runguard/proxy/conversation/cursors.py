"""How far each conversation of a session has been counted.

Every request repeats its history, which may have been trimmed, summarised or edited, and whose call ids need
not be unique. When in doubt, a request gets a new run that is filled from its own history: that can miss a
loop, but never counts a call twice.
"""

import os
from itertools import accumulate, chain, repeat, takewhile

import msgspec
from msgspec import Struct

from runguard.proxy.conversation.rounds import Round, Task, Transcript
from runguard.wire import Speech

_MEMO = "proxy"
_CURSORS_KEPT = 32
_MARKS_KEPT = 6
_TRAILS_KEPT = 8
_TRAIL_KEPT = 65  # 32 turns with their replies, and the latest turn
_TRAIL_WORD_BYTES = 3072
_CROWD = 8  # with so many conversations on one task, a stray round cannot be placed
_SEALED_BYTES_KEPT = 16_384


class Refusal(Struct, array_like=True):
    request: int  # a digest, by which a retry is known
    decision_id: str
    reason: str
    message: str
    event_id: str | None
    resumes: int = 0  # how often the session had been resumed


class Cursor(Struct, array_like=True, gc=False):
    """One conversation's place in its run. Fields may be added, with defaults, and never reordered."""

    name: str
    given_run: str | None  # the caller's own run id
    agent: int
    task: int | None = None
    position: int = 0  # of the latest round, or else of the task
    marks: list[int] = []  # of the latest rounds, oldest first
    fingerprint: int = 0
    is_pending: bool = False  # the latest round was refused, so it has not been counted
    refusal: Refusal | None = None
    # Where the provider keeps the history: see stored_responses.py.
    link: int = 0
    sealed_calls: bytes = b""
    carried_tokens: int = 0
    trail: list[int] = []  # digests of the latest turns and of the user messages between them
    calls_before: int = 0  # those of its rounds before the latest
    calls_in_latest: int = 0
    trail_words: list[tuple[bytes, bytes]] = []  # the words and phrases of the trail's latest messages

    @property
    def run_id(self) -> str:
        return self.given_run or self.name

    def speeches(self) -> list[Speech]:
        """The trail's messages, oldest first."""
        latest_first = zip(
            reversed(self.trail), chain(reversed(self.trail_words), repeat((b"", b""))), strict=False
        )
        return [Speech(whole, *words) for whole, words in latest_first][::-1]

    def set_trail(self, speeches: list[Speech]) -> None:
        kept = speeches[-_TRAIL_KEPT:]
        sizes = accumulate(len(speech.words) + len(speech.phrases) for speech in reversed(kept))
        worded = sum(size <= _TRAIL_WORD_BYTES for size in sizes)
        self.trail = [speech.whole for speech in kept]
        self.trail_words = [(speech.words, speech.phrases) for speech in kept[len(kept) - worded :]]

    def advance(self, rounds: list[Round]) -> None:
        """`rounds` come latest first, and may begin with the pending one."""
        fresh = rounds[: len(rounds) - self.is_pending][:_MARKS_KEPT]
        self.marks = [*self.marks, *(found.mark for found in reversed(fresh))][-_MARKS_KEPT:]
        counted = 0 if self.is_pending else self.calls_in_latest
        self.calls_before += counted + sum(len(found.calls) for found in rounds[1:])
        self.calls_in_latest = len(rounds[0].calls)
        self.position, self.fingerprint = rounds[0].position, rounds[0].fingerprint
        self.is_pending = False


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[Cursor]).decode


class Cursors:
    def __init__(self, memos: dict[str, bytes]) -> None:
        try:
            self.all = _unpack(memos[_MEMO])  # most recently used first
        except (KeyError, msgspec.DecodeError, UnicodeError):
            self.all = []

    def save(self, memos: dict[str, bytes], used: Cursor) -> None:
        kept, room = [used], _SEALED_BYTES_KEPT
        for cursor in self.all:
            room -= len(cursor.sealed_calls)
            if cursor is not used and (room >= 0 or not cursor.link):
                kept.append(cursor)
        for cursor in kept[_TRAILS_KEPT:]:
            cursor.set_trail([])
        self.replace(memos, kept[:_CURSORS_KEPT])

    @staticmethod
    def replace(memos: dict[str, bytes], cursors: list[Cursor]) -> None:
        memos[_MEMO] = _pack(cursors)

    def locate(self, transcript: Transcript, agent: int, given_run: str | None) -> tuple[Cursor, list[Round]]:
        """The conversation's cursor, moved to its end, and the rounds to count, latest first."""
        known = [cursor for cursor in self.all if cursor.given_run == given_run and not cursor.link]
        cursor, rounds = self._find(transcript, agent, given_run, known)
        # The conversations of a run that the caller names may share their past, which counts once.
        shared = {mark for other in known for mark in other.marks} - set(cursor.marks) if given_run else ()
        if rounds:
            cursor.advance(rounds)
        return cursor, list(takewhile(lambda found: found.mark not in shared, rounds))

    def _find(
        self, transcript: Transcript, agent: int, given_run: str | None, known: list[Cursor]
    ) -> tuple[Cursor, list[Round]]:
        by_fingerprint = {cursor.fingerprint: cursor for cursor in reversed(known)}
        rounds: list[Round] = []
        for found in transcript.rounds():
            rounds.append(found)
            if cursor := by_fingerprint.get(found.fingerprint):
                return cursor, rounds[: len(rounds) - 1 + cursor.is_pending]

        task = transcript.task
        fresh = Cursor(new_name(), given_run, agent)
        if task is not None:
            fresh.task, fresh.position = task.mark, task.position
        same_task = [cursor for cursor in known if task is None or cursor.task == task.mark]
        if not rounds:
            return self._opening(fresh, [cursor for cursor in same_task if cursor.agent == agent]), []
        same_task.sort(key=lambda cursor: cursor.agent != agent)
        for cursor in (*same_task, *(cursor for cursor in known if task and cursor.task != task.mark)):
            if (uncounted := _uncounted(cursor, rounds, task)) is not None:
                if uncounted < len(rounds) and cursor.marks[-1] == rounds[uncounted].mark:
                    cursor.position = rounds[uncounted].position
                    cursor.fingerprint = rounds[uncounted].fingerprint
                cursor.task = fresh.task
                return cursor, rounds[: uncounted + cursor.is_pending]
        return _without_overlap(rounds, agent, same_task) or fresh, rounds

    def _opening(self, fresh: Cursor, same_task: list[Cursor]) -> Cursor:
        """The user has spoken. That starts a run, unless it is a retry of a request that was refused."""
        for cursor in same_task:
            if cursor.refusal and not cursor.marks and cursor.position == fresh.position:
                return cursor
            if cursor.refusal:
                self.all.remove(cursor)
        return fresh


def new_name() -> str:
    return os.urandom(6).hex()


def _uncounted(cursor: Cursor, rounds: list[Round], task: Task | None) -> int | None:
    """How many of the rounds came after the cursor. None if they do not continue it."""
    is_same_task = task is None or cursor.task == task.mark
    if not cursor.marks:
        return len(rounds) if is_same_task and task is not None and task.position <= cursor.position else None
    if task is not None and task.position > cursor.position:
        return None  # the user has spoken since

    def fit(depth: int) -> tuple[bool, bool]:
        earlier = zip(rounds[depth:], reversed(cursor.marks), strict=False)
        return all(found.mark == mark for found, mark in earlier), rounds[depth].position == cursor.position

    depths = [depth for depth, found in enumerate(rounds) if found.mark == cursor.marks[-1]]
    if not is_same_task:  # a summary may have replaced the task, and all but the latest rounds
        depths = [depth for depth in depths if depth and rounds[depth].position <= cursor.position]
    return max(depths, key=fit, default=None)


def _without_overlap(rounds: list[Round], agent: int, same_task: list[Cursor]) -> Cursor | None:
    """The cursor of an agent that shows the model only its latest round."""
    if (
        len(rounds) > 1
        or len(same_task) >= _CROWD
        or any(rounds[0].mark in cursor.marks for cursor in same_task)
    ):
        return None
    for cursor in same_task:
        if cursor.agent == agent and cursor.position == rounds[0].position:
            cursor.is_pending = False
            return cursor
    return None
