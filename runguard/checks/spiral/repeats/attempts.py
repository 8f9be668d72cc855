"""Follows one run as an attempt at a task, and keeps its lap in the task's streak up to date.

A task is known by its prompt. Where a door sees none, it is known by its calls up to the first that fails. Few runs
say when they are over, so a lap tells how its run has ended so far, and is revised if the run goes on.
"""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct

from runguard.checks.base import PASS, Turn, Verdict
from runguard.checks.spiral.fingerprint.text import digest, pack, unpack
from runguard.checks.spiral.repeats import marks, messages
from runguard.checks.spiral.repeats.marks import Post, mark_of
from runguard.checks.spiral.repeats.streaks import SLOTS, Lap, Streak, Tasks
from runguard.checks.spiral.settings import SpiralSettings, names_tool
from runguard.checks.spiral.state import Call
from runguard.wire import Decision, Ending, Start

_CALLS_FOLLOWED = 64  # a longer run is never taken for a repeat
_CALLS_BEFORE_A_POST = 8
_ROUNDS_BEFORE_ABANDONED = 3  # a run with fewer is more likely waiting for a tool
_IDS_IN_A_RECEIPT = 8
_REFUSALS_KEPT = 8
_HEARD_AGAIN = 0.8  # of a message's words
_OF_ONE_REQUEST = (Ending.CUT_OFF, Ending.EMPTY)
_key, _size, _result, _error = map(attrgetter, ("key", "size", "result", "error"))


class Attempt(Struct, array_like=True):
    """Stored with its run. Fields may be added, with defaults, and never reordered."""

    id: int = 0
    began_at: float = 0
    slot: int | None = None
    task: int = 0  # 0 until it is known
    has_prompt: bool = False
    is_continued: bool = False
    sees_answer: bool = False
    is_resent: bool = False
    clock: int | None = None
    calls: int = 0
    rounds: int = 0
    path: int = 0
    # The streaks that it might continue, as they were when it began: each one's serial, and its latest path.
    watched: dict[int, tuple[int, int]] = {}
    met: bytes = b""  # codes of its calls and results that the streak has not been told
    is_new: bool = False
    is_compared: bool = False  # the streak knew what an earlier run had met
    ending: Ending | None = None  # as its lap has it
    is_counted: bool = False
    cleared: int = 0  # the task that it has been allowed to run
    # To see that it answers itself.
    heard: bytes = b""
    woken_by: int = 0
    first_tool: str = ""
    work: int = 0  # its calls after the first
    has_posted: bool = False
    receipt_for: int = 0  # the place whose answer to its post is due
    # The ids of a job in its prompt are no part of its task, unless a call uses one.
    job_ids: bytes = b""
    task_with_ids: int = 0


class SessionNotes(Struct, array_like=True):
    last_place: int = 0  # where one of its runs last answered itself
    refused: dict[
        int, int
    ] = {}  # the latest tasks that it was refused, with their slots. A resume lets them go.


class Follower:
    """One step of an attempt: call `follow`, `judge` if need be, and then `conclude` with the decision."""

    def __init__(
        self,
        attempt: Attempt,
        turn: Turn,
        calls: Sequence[Call],
        settings: SpiralSettings,
        tasks: Tasks,
        notes: SessionNotes,
    ) -> None:
        self.attempt = attempt
        self.notes = notes
        self._turn = turn
        self._calls = [call for call in calls if call.polling_since is None]
        self._settings = settings
        self._tasks = tasks
        self._path = 0  # with this step's calls
        self._post: Post | None = None
        self._gated: tuple[int, Streak, bool] | None = (
            None  # its slot, and whether the streak is at its limit
        )

    def follow(self) -> bool:
        """Take in the step. Returns whether it may continue a streak, and so needs judging."""
        step = self._turn.step
        if step.start is not None and (not step.start.is_resent or self._needs_own_task()):
            self._begin(step.start)
        if self._turn.replies:
            self._note_results()
        if step.ending is not None:
            self._end(step.ending)
        if self._calls:
            self._note_calls()
        is_suspect = bool(self.attempt.watched or self._post or self.notes.last_place)
        return is_suspect and (step.is_action or step.start is not None)

    def judge(self) -> Verdict:
        for slot, streak in self._streaks_ahead():
            if (verdict := self._gate(slot, streak)) is not PASS:
                return verdict
        return PASS

    def conclude(self, decision: Decision, verdict: Verdict) -> None:
        attempt, step = self.attempt, self._turn.step
        if self._gated is not None:
            self._pass_gate(*self._gated, decision.allowed, verdict)
        if self._post is not None and (decision.allowed or step.own_results):
            self._note_post(self._post)
        if decision.allowed:
            if self._calls:
                self._take_calls()
        elif verdict.outcome == "trip" and self._settings.mode == "enforce":
            self._note(None)
        elif attempt.has_prompt and attempt.calls and not decision.retryable:
            self._note(Ending.REFUSED)

    # What the run does.

    def _begin(self, start: Start | None) -> None:
        turn, tasks = self._turn, self._tasks
        attempt = self.attempt = Attempt(mark_of(turn.id, turn.first_number), turn.now)
        if start is None:
            opening = marks.extended(tasks.customer, [*map(_key, self._calls)])
        else:
            text, attempt.clock = marks.without_stamps(start.prompt)
            bare, attempt.job_ids = marks.without_job_ids(text)
            # "Go on" means something else in every conversation, and the calls show whether its numbers matter.
            asked = (tasks.session, marks.without_numbers(bare)) if start.is_continued else bare
            opening = mark_of(tasks.customer, start.setting, asked)
            attempt.task_with_ids = mark_of(opening, text) if attempt.job_ids else 0
            attempt.task, attempt.has_prompt = opening, True
            attempt.is_continued, attempt.sees_answer = start.is_continued, start.sees_answer
            attempt.is_resent = start.is_resent
            self._hear(text)
        attempt.slot = opening % SLOTS
        attempt.watched = {
            streak.task: (streak.serial, streak.path)
            for streak in tasks.read(attempt.slot)
            if (start is None or streak.task in (opening, attempt.task_with_ids))
            and streak.is_continued(turn.now, attempt.clock)
        }

    def _needs_own_task(self) -> bool:
        """Whether a request in the middle of a run is its own task: it is stuck, or the run's start was not seen."""
        attempt = self.attempt
        is_stuck = attempt.ending in _OF_ONE_REQUEST or (attempt.is_resent and not attempt.calls)
        return is_stuck or not attempt.has_prompt

    def _hear(self, text: bytes) -> None:
        attempt = self.attempt
        attempt.heard += marks.packed_words(text)
        attempt.woken_by = marks.extended(attempt.woken_by, [digest(text)])

    def _note_results(self) -> None:
        attempt, settings = self.attempt, self._settings
        if attempt.slot is None or attempt.calls > _CALLS_FOLLOWED:
            return
        replies = self._turn.replies
        if exempt := settings.ignore_tools + settings.polling_tools:
            replies = [reply for reply in replies if not names_tool(exempt, reply.tool or "")]
        results = [*map(_result, replies)]
        if not results:
            return
        attempt.rounds += 1
        if attempt.rounds == 1 and not attempt.has_posted:
            self._hear(marks.without_stamps(marks.ends_of(results[0].text))[0])
        if attempt.receipt_for:
            self._note_receipt(results[0].text)
        if attempt.watched:
            self._meet([marks.code_of(result) for result in results])
        goes_on = bool(self._calls)
        has_failed = all(map(_error if goes_on else marks.has_failed, results))
        if not attempt.task and (has_failed or attempt.path in attempt.watched):
            attempt.task = attempt.path
        if not goes_on:
            self._note(Ending.FAILED if has_failed else self._ending_if_silent())

    def _ending_if_silent(self) -> Ending | None:
        """What it means if a run whose last result was no error is never heard of again."""
        attempt = self.attempt
        if not attempt.sees_answer:
            return self._good_ending()
        return Ending.ABANDONED if attempt.rounds >= _ROUNDS_BEFORE_ABANDONED else None

    def _good_ending(self) -> Ending:
        return Ending.IDLE if self.attempt.is_continued and self.attempt.rounds else Ending.ANSWERED

    def _end(self, ending: Ending) -> None:
        attempt, request = self.attempt, self._turn.step.ended_request
        is_over = ending is Ending.ANSWERED or (ending is Ending.EMPTY and attempt.calls)
        if (is_over or ending is Ending.DELIVERED) and attempt.ending is not Ending.FAILED:
            self._note(self._good_ending(), is_final=bool(is_over))
        if ending in _OF_ONE_REQUEST:
            if request is not None and (attempt.calls or not attempt.has_prompt):
                self._begin(request)  # the run may be sound, and only this request is not
            self._note(ending)
            self.attempt.ending = ending

    def _note_calls(self) -> None:
        attempt, step = self.attempt, self._turn.step
        if attempt.slot is None or (attempt.has_posted and self._calls[0].tool == attempt.first_tool):
            # A caller that names no runs shows a new one by looking again for what it has just answered.
            if attempt.slot is not None:
                self._note(self._ending_if_silent())
            self._begin(None)
            attempt = self.attempt
        if attempt.calls > _CALLS_FOLLOWED:
            return
        if attempt.job_ids and marks.uses_id(step.calls, attempt.job_ids):
            self._take_id_for_subject()
        self._path = marks.extended(attempt.path or self._tasks.customer, sorted(map(_key, self._calls)))
        may_post = attempt.heard and not attempt.has_posted
        if may_post and (post := marks.first_post(step.calls)):
            self._post = post._replace(place=mark_of(self._tasks.customer, post.place))

    def _take_id_for_subject(self) -> None:
        """Each id makes a task of its own, so what was counted without them is void."""
        attempt, slot = self.attempt, self.attempt.slot
        if slot is not None and (streak := self._find(slot, attempt.task)):
            self._tasks.edit(slot).remove(streak)
        attempt.watched.pop(attempt.task, None)
        attempt.task, attempt.job_ids = attempt.task_with_ids, b""
        attempt.ending, attempt.is_counted, attempt.is_new = None, False, False

    def _take_calls(self) -> None:
        attempt, calls = self.attempt, self._calls
        if attempt.calls > _CALLS_FOLLOWED:
            return
        if attempt.calls:
            attempt.work = marks.extended(attempt.work, [*map(_key, calls)])
        elif self._post is None:
            # A time in a call may name a message, as Slack's ids do.
            text, named_time = marks.without_stamps(marks.ends_of(self._turn.step.calls[0].text))
            attempt.first_tool, attempt.woken_by = (
                calls[0].tool,
                marks.extended(attempt.woken_by, [named_time or 0]),
            )
            self._hear(text)
        attempt.path = self._path
        attempt.calls += sum(map(_size, calls))
        if attempt.calls > _CALLS_BEFORE_A_POST:
            attempt.heard = b""
        if attempt.watched:
            # A failing task may be tried in other words. In a conversation, other words may be the work.
            self._meet([(call.key if attempt.is_continued else _subject(call)) & 0xFFFF for call in calls])
        if attempt.calls > _CALLS_FOLLOWED:
            self._note(Ending.ANSWERED)
        elif (attempt.watched or attempt.ending) and not (attempt.sees_answer or self._turn.step.own_results):
            self._note(self._good_ending())

    def _meet(self, codes: list[int]) -> None:
        attempt = self.attempt
        attempt.met += pack(codes)
        if not attempt.task and attempt.calls > _CALLS_FOLLOWED // 2:
            attempt.watched, attempt.met = {}, b""

    # The task's streak.

    def _find(self, slot: int, task: int) -> Streak | None:
        return next((streak for streak in self._tasks.read(slot) if streak.task == task), None)

    def _renew(self, slot: int, task: int) -> Streak:
        streaks = self._tasks.edit(slot)
        fresh = Streak(task, self._tasks.customer, self.attempt.id, self._turn.now)
        streaks[:] = [*(streak for streak in streaks if streak.task != task), fresh]
        return fresh

    def _has_met_news(self, streak: Streak) -> bool:
        attempt = self.attempt
        if attempt.ending is None and not attempt.is_counted:
            attempt.is_compared = bool(streak.known)
        is_unknown = not set(unpack(attempt.met)) <= set(unpack(streak.known))
        return attempt.is_new or (attempt.is_compared and is_unknown)

    def _note(self, ending: Ending | None, is_final: bool = False) -> None:
        """None takes the run's lap back. A run that has met no streak writes only to begin one."""
        attempt, slot = self.attempt, self.attempt.slot
        if slot is None or not attempt.task:
            return
        is_bad = ending not in (None, Ending.ANSWERED)
        is_watching = attempt.task in attempt.watched
        if not (is_bad or attempt.ending or (ending and is_watching)):
            return
        if ending is attempt.ending and not is_final and not (is_bad and attempt.met):
            return
        streak = self._find(slot, attempt.task)
        if not is_bad and streak is not None and (is_final or not (is_watching or streak.laps[1:])):
            self._tasks.edit(slot).remove(streak)
        elif is_bad or streak is not None:
            if streak is None or not (
                attempt.is_counted or streak.is_continued(attempt.began_at, attempt.clock)
            ):
                streak = self._renew(slot, attempt.task)
            self._revise(slot, streak, ending)
        attempt.ending = ending

    def _revise(self, slot: int, streak: Streak, ending: Ending | None) -> None:
        attempt = self.attempt
        serial = attempt.watched.get(attempt.task, (0, 0))[0]
        is_good = ending is Ending.ANSWERED
        # Runs that overlap are a crowd and not a retry.
        may_count = attempt.is_counted or streak.serial in (0, serial)
        is_listed = any(lap.attempt == attempt.id for lap in streak.laps)
        if not (is_listed or is_good or (may_count and ending)):
            return
        self._tasks.edit(slot)
        attempt.is_new = self._has_met_news(streak)
        streak.drop(attempt.id)
        if ending is None or not (is_good or may_count):
            return
        if not is_good:
            if not streak.tally()[1]:  # after a success, the next refusal is a new trip
                streak.id, streak.until, streak.pauses = attempt.id, 0, 0
            streak.serial += not attempt.is_counted
            streak.learn(unpack(attempt.met))
            streak.path, streak.clock = attempt.path, attempt.clock
            attempt.is_counted, attempt.met = True, b""
        streak.add(self._lap(streak, ending, attempt.is_new))

    def _lap(self, streak: Streak, ending: Ending, is_new: bool) -> Lap:
        session, turn = self._tasks.session, self._turn
        # A run in another session may be another person's. An empty answer is of no use to anyone.
        is_own_doing = ending is Ending.FED or self.attempt.is_resent
        is_elsewhere = not is_own_doing and bool(streak.laps) and streak.laps[-1].session != session
        weight = 0.5 if is_elsewhere else 1.5 if ending is Ending.EMPTY else 1
        return Lap(self.attempt.id, turn.run_epoch, session, turn.now, ending, weight, is_new)

    # A run that answers itself.

    def _is_fed(self, streak: Streak, post: Post | None) -> bool:
        """Whether something has just happened, and it is the message that the run before left at that place."""
        attempt, heard = self.attempt, set(unpack(self.attempt.heard))
        if not streak.is_continued(attempt.began_at) or streak.woken_by == attempt.woken_by:
            return False
        if post is not None and streak.path != attempt.work:
            return False
        # Passing equal messages on from somewhere else is no loop.
        is_passed_on = (
            post is not None
            and _repeats(post.said, heard)
            and post.said == unpack(streak.said)
            and not any(name <= heard for name in post.place_names)
            and heard.isdisjoint(unpack(streak.receipt))
        )
        return not is_passed_on and _repeats(unpack(streak.said), heard)

    def _note_receipt(self, text: str) -> None:
        """It may hold the id by which the next run is woken."""
        place, self.attempt.receipt_for = self.attempt.receipt_for, 0
        if streak := self._find(place % SLOTS, place):
            self._tasks.edit(place % SLOTS)
            streak.receipt = pack([code for code in marks.words_in(text) if code & 1][:_IDS_IN_A_RECEIPT])

    def _words(self, post: Post | None) -> set[int]:
        """Numbers in what woke it are ids. Numbers in what it says may be progress."""
        return {*(code for code in unpack(self.attempt.heard) if not code & 1), *(post.said if post else ())}

    def _note_post(self, post: Post) -> None:
        attempt, slot, words = self.attempt, post.place % SLOTS, self._words(post)
        streak = self._find(slot, post.place)
        if streak is not None and self._is_fed(streak, post):
            self._tasks.edit(slot)
            streak.add(self._lap(streak, Ending.FED, not words <= set(unpack(streak.known))))
            self.notes.last_place = post.place
        else:
            streak = self._renew(slot, post.place)
            streak.add(self._lap(streak, Ending.FED, True))
        streak.learn(words)
        streak.said, streak.woken_by, streak.path = pack(post.said), attempt.woken_by, attempt.work
        if _repeats(post.said, set(unpack(attempt.heard))):
            attempt.receipt_for = post.place
        attempt.has_posted, attempt.heard = True, b""

    # Warning and refusing.

    def _streaks_ahead(self) -> list[tuple[int, Streak]]:
        """Those that this step would continue."""
        attempt, found = self.attempt, []
        if attempt.slot is not None and attempt.watched:
            if attempt.has_prompt:
                own = attempt.task_with_ids if attempt.task_with_ids in attempt.watched else attempt.task
                task = 0 if attempt.calls or self._turn.step.own_results else own
            else:  # only the call that the earlier runs ended on shows that this is their task
                ending_here = (task for task, (_, path) in attempt.watched.items() if path == self._path)
                task = next(ending_here, 0) if self._calls else 0
            streak = self._find(attempt.slot, task) if task and task != attempt.cleared else None
            if streak is not None and not self._has_met_news(streak):
                found.append((attempt.slot, streak))
        # A door that learns of a post after it has been made can only refuse the run that it starts.
        post = self._post
        place = post.place if post else self.notes.last_place if self._turn.step.start else 0
        streak = self._find(place % SLOTS, place) if place and place != attempt.cleared else None
        if (
            streak is not None
            and self._is_fed(streak, post)
            and self._words(post) <= set(unpack(streak.known))
        ):
            found.append((place % SLOTS, streak))
        return found

    def _gate(self, slot: int, streak: Streak) -> Verdict:
        now, step, limit = self._turn.now, self._turn.step, self._settings.most_repeated_runs
        score, count = streak.tally(without=self.attempt.id)
        self._gated = slot, streak, score >= limit
        if score < max(limit / 2, 2) and score < limit:
            return PASS
        is_refused = score >= limit and (not streak.until or now < streak.until)
        until = (streak.until or streak.pause_from(now)) if is_refused else None
        return messages.verdict(streak, count, now, until, bool(step.calls and step.run_id))

    def _pass_gate(self, slot: int, streak: Streak, is_due: bool, is_allowed: bool, verdict: Verdict) -> None:
        attempt, now = self.attempt, self._turn.now
        if verdict.outcome == "trip":
            self.notes.refused = dict([*self.notes.refused.items(), (streak.task, slot)][-_REFUSALS_KEPT:])
            if not streak.until:
                self._tasks.edit(slot)
                streak.pause(now)
                streak.refused_in = self._tasks.session
        elif is_allowed and streak.until:
            self._tasks.edit(slot)
            if is_due:
                streak.pause(now)  # this run is the trial, and the others wait for its outcome
            else:
                streak.until = 0
        if is_allowed:
            attempt.cleared = streak.task


def _subject(call: Call) -> int:
    return call.wording.target if call.wording else call.key


def _repeats(said: Sequence[int], heard: set[int]) -> bool:
    return bool(said) and len(heard.intersection(said)) >= _HEARD_AGAIN * len(said)
