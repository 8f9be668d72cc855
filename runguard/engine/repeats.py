"""Lets the spiral check see across runs, where the caller has an app's tasks to show it."""

import contextlib

import msgspec

from runguard.checks.base import PASS, Turn
from runguard.checks.spiral import Spiral
from runguard.checks.spiral.repeats.attempts import Attempt, Follower, SessionNotes
from runguard.checks.spiral.repeats.streaks import Tasks
from runguard.checks.spiral.settings import SpiralSettings
from runguard.checks.spiral.state import SpiralState
from runguard.engine.session import Run, Session
from runguard.engine.verdicts import Opinion
from runguard.policy import Policy
from runguard.wire import Decision, Step

_STATE = "spiral.runs"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Attempt).decode
_decode_notes = msgspec.msgpack.Decoder(SessionNotes).decode


def concerns(step: Step) -> bool:
    return bool(step.calls or step.results or step.start or step.ending) and not step.is_shared


class Repeats:
    """One step's part in its task."""

    def __init__(self, turn: Turn, session: Session, run: Run, policy: Policy, tasks: Tasks) -> None:
        self._turn, self._session, self._run, self._policy, self._tasks = turn, session, run, policy, tasks
        self._follower: Follower | None = None
        self._verdict = PASS

    def judge(self, opinions: list[Opinion], may_judge: bool) -> None:
        """Its verdict becomes the spiral check's, unless that is graver."""
        turn, run, policy = self._turn, self._run, self._policy
        check, settings = next(iter(policy.active), (None, None))
        if not (isinstance(check, Spiral) and isinstance(settings, SpiralSettings)):
            return
        own = opinions[0] if opinions and opinions[0].check is check else None
        calls = check.calls_of(turn, own.state, settings) if own and turn.step.calls else ()
        follower = Follower(_attempt_of(run), turn, calls, settings, self._tasks, notes_of(self._session))
        is_due = follower.follow() and may_judge and not run.is_pardoned
        is_asked = is_due and turn.step.asks_for("spiral", "spiral" in policy.binding)
        self._verdict = verdict = follower.judge() if is_asked else PASS
        self._follower = follower
        if verdict is PASS:
            return
        if own is None:
            opinions.insert(0, Opinion(check, settings, SpiralState(), verdict, {}))
        elif verdict.outcome == "trip" or own.verdict.outcome in ("pass", "skip"):
            own.verdict = verdict

    def conclude(self, decision: Decision) -> None:
        if (follower := self._follower) is not None:
            follower.conclude(decision, self._verdict)
            self._run.states[_STATE] = _encode(follower.attempt)
            if follower.notes.last_place or follower.notes.refused:
                self._session.states[_STATE] = _encode(follower.notes)


def notes_of(session: Session) -> SessionNotes:
    if _STATE in session.states:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            return _decode_notes(session.states[_STATE])
    return SessionNotes()


def _attempt_of(run: Run) -> Attempt:
    try:
        return _decode(run.states[_STATE])
    except (KeyError, msgspec.DecodeError, UnicodeError):
        return Attempt()
