"""Notes in memory what each app sends and which keys are used, so that no request waits for the database."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from runguard.accounts.key_uses import save_key_uses
from runguard.accounts.setup.activity import (
    ACCEPTED,
    AGENT_SPANS,
    ANY_CALL,
    CACHE_READ,
    CACHE_REWRITE,
    EMPTY_CALLS,
    FALLBACK_PRICE,
    FIRST_CALLS,
    GAPS_KEPT,
    LONG_WAIT,
    MISSPELT_FIELD,
    NO_AGENT_SPANS,
    NO_ARGUMENTS,
    OBSERVED,
    RESULTS,
    SESSION_SPEND,
    SPAN_ARGUMENTS,
    SPANS,
    STREAKS,
    TOOL_CALLS,
    UNFILLED_TEMPLATE,
    UNKNOWN_FIELD,
    UNMETERED_ROUTE,
    UNREPORTED,
    AppActivity,
    of_key,
    save_activity,
)
from runguard.accounts.setup.rejections import CAUSES_KEPT, Rejection
from runguard.checks.budget.unread_caches import UNREAD_CACHE, Rewrites, note_usage
from runguard.common.masking.redact import mask
from runguard.common.tally import Tally
from runguard.db.database import Connection, Database, DatabaseUnavailableError
from runguard.wire import Decision, Step, Usage

_LONGEST_NAME = 256
_UNCHECKED = ("skipped", "error")


class _KeyNotes:
    """What the steps of one guard key have held since the last flush."""

    def __init__(self) -> None:
        self.statuses: set[tuple[str, str]] = set()
        self.sent_at: dict[str, float] = {}
        self.streaks: Counter[str] = Counter()

    def extend(self, streak: str, now: float) -> None:
        self.sent_at[streak] = now
        self.streaks[streak] += 1

    def end(self, streak: str, now: float) -> None:
        self.sent_at[STREAKS[streak][0]] = now
        self.streaks[streak] = 0

    def add_earlier(self, earlier: "_KeyNotes") -> None:
        self.statuses |= earlier.statuses
        self.streaks.update(
            {one: n for one, n in earlier.streaks.items() if STREAKS[one][0] not in self.sent_at}
        )
        self.sent_at = earlier.sent_at | self.sent_at

    def seen(self) -> dict[str, Tally]:
        seen = {subject: Tally(at, self.streaks.get(subject, 1)) for subject, at in self.sent_at.items()}
        seen |= {check: seen[ACCEPTED] for check, status in self.statuses if status not in _UNCHECKED}
        return seen | {ANY_CALL: Tally(max(self.sent_at.values()))}


class _Notes:
    """What one app has sent since the last flush."""

    def __init__(self) -> None:
        self.keys: defaultdict[str, _KeyNotes] = defaultdict(_KeyNotes)  # by id
        self.sent_at: dict[str, float] = {}
        self.gaps: defaultdict[str, dict[str, Tally]] = defaultdict(dict)  # by kind and name
        self.rejected: defaultdict[str, dict[tuple[str, ...], Rejection]] = defaultdict(dict)  # by code

    def add_gap(self, kind: str, name: str, tally: Tally) -> None:
        if name in (names := self.gaps[kind]) or len(names) < GAPS_KEPT:
            names[name] = tally.plus(names.get(name))

    def add_rejection(self, item: Rejection) -> None:
        if (cause := item.cause) in (causes := self.rejected[item.code]) or len(causes) < CAUSES_KEPT:
            causes[cause] = item.plus(causes.get(cause))

    def add_earlier(self, earlier: "_Notes") -> None:
        for key_id, notes in earlier.keys.items():
            self.keys[key_id].add_earlier(notes)
        self.sent_at = earlier.sent_at | self.sent_at
        for kind, names in earlier.gaps.items():
            for name, tally in names.items():
                self.add_gap(kind, name, tally)
        for causes in earlier.rejected.values():
            for item in causes.values():
                self.add_rejection(item)

    def activity(self) -> AppActivity:
        seen = {subject: Tally(at) for subject, at in self.sent_at.items()}
        for key_id, notes in self.keys.items():
            for subject, tally in notes.seen().items():
                seen[of_key(key_id, subject)] = tally
                if subject not in STREAKS:
                    seen[subject] = Tally(max(tally.last_at, seen.get(subject, tally).last_at))
        seen |= {kind + name: tally for kind, names in self.gaps.items() for name, tally in names.items()}
        rejected = [item for causes in self.rejected.values() for item in causes.values()]
        tallies = [*seen.values(), *(item.tally for item in rejected)]
        return AppActivity(seen | {ANY_CALL: Tally(max(tally.last_at for tally in tallies))}, rejected)


class SetupStatus:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database = database
        self._clock = clock
        self._notes: defaultdict[str, _Notes] = defaultdict(_Notes)
        self._key_uses: dict[str, float] = {}
        self._unread_caches: defaultdict[str, list[Rewrites]] = defaultdict(list)
        self._flushing = asyncio.Lock()  # a page that flushes must also see what is already on its way

    def key_used(self, key_id: str) -> None:
        self._key_uses[key_id] = self._clock()

    def decided(
        self, app_uid: str, key_id: str, decision: Decision, step: Step, begins_run: bool = False
    ) -> None:
        notes, now = self._notes[app_uid].keys[key_id], self._clock()
        sent_at, usage = notes.sent_at, step.usage
        if step.is_observed:
            checks = decision.checks.items()
            sent_at |= {OBSERVED + check: now for check, status in checks if status not in _UNCHECKED}
            sent_at[AGENT_SPANS] = now
        else:
            notes.statuses.update(decision.checks.items())
            sent_at[ACCEPTED] = now
            if step.calls or step.task:
                sent_at[TOOL_CALLS] = now
            if step.results:
                sent_at[RESULTS] = now
            if not begins_run:
                notes.end(FIRST_CALLS, now)
            elif step.calls or step.task:
                notes.extend(FIRST_CALLS, now)
        if usage and (usage.cost_usd or usage.input_tokens or usage.output_tokens or usage.hold_id):
            notes.end(UNREPORTED, now)
        elif decision.allowed and _follows_a_model_call(step):
            notes.extend(UNREPORTED, now)
            if decision.budget and decision.budget.get("spent_usd", "0") != "0":
                sent_at[SESSION_SPEND] = now
        if usage and (usage.cache_write_tokens or usage.cached_input_tokens):
            self._note_caching(app_uid, decision, usage, now)

    def called(self, app_uid: str, key_id: str, has_arguments: bool) -> None:
        """Tool calls that a flow has put together."""
        notes = self._notes[app_uid].keys[key_id]
        if has_arguments:
            notes.end(EMPTY_CALLS, self._clock())
        else:
            notes.extend(EMPTY_CALLS, self._clock())

    def _note_caching(self, app_uid: str, decision: Decision, usage: Usage, now: float) -> None:
        """Follows the whole app too, since a short session ends before the budget check can tell."""
        if usage.cached_input_tokens:
            self._notes[app_uid].sent_at[CACHE_READ] = now
        written = note_usage(self._unread_caches[app_uid], usage, now)
        is_warned = any(UNREAD_CACHE in (notice.evidence or ()) for notice in decision.warnings)
        if written and (written.is_wasteful or is_warned):
            self._note_gap(app_uid, CACHE_REWRITE, usage.model or "")

    def exported(self, app_uid: str, has_calls: bool, has_arguments: bool, switches: Collection[str]) -> None:
        """A batch of spans. `switches` would have recorded the tool arguments that it lacks."""
        sent_at, now = self._notes[app_uid].sent_at, self._clock()
        sent_at[SPANS] = now
        if has_calls:
            sent_at[AGENT_SPANS] = now
        else:
            self._note_gap(app_uid, NO_AGENT_SPANS, "")
        if has_arguments:
            sent_at[SPAN_ARGUMENTS] = now
        for switch in switches:
            self._note_gap(app_uid, NO_ARGUMENTS, switch)

    def rejected(self, app_uid: str, path: str, status: int, code: str, detail: str) -> None:
        item = Rejection(mask(path[:200]), status, code, mask(detail[:600]), Tally(self._clock()))
        self._notes[app_uid].add_rejection(item)

    def charged_fallback(self, app_uid: str, model: str) -> None:
        self._note_gap(app_uid, FALLBACK_PRICE, model)

    def unmetered(self, app_uid: str, route: str) -> None:
        self._note_gap(app_uid, UNMETERED_ROUTE, mask(route[:_LONGEST_NAME]))

    def waited_long(self, app_uid: str, model: str) -> None:
        self._note_gap(app_uid, LONG_WAIT, model)

    def ignored_field(self, app_uid: str, name: str, meant: str | None) -> None:
        if meant is None:
            self._note_gap(app_uid, UNKNOWN_FIELD, _shown(name))
        else:
            self._note_gap(app_uid, MISSPELT_FIELD, f"{meant} {_shown(name)}")

    def unfilled_template(self, app_uid: str, field: str, template: str) -> None:
        self._note_gap(app_uid, UNFILLED_TEMPLATE, f"{_shown(field)} {_shown(template)}")

    def _note_gap(self, app_uid: str, kind: str, name: str) -> None:
        name = name if len(name) <= _LONGEST_NAME and name.isprintable() else ""
        self._notes[app_uid].add_gap(kind, name, Tally(self._clock()))

    async def flush(self) -> None:
        async with self._flushing:
            notes, key_uses = self._notes, self._key_uses
            if not (notes or key_uses):
                return
            self._notes, self._key_uses = defaultdict(_Notes), {}
            try:
                await self._database.write(
                    _save, {uid: own.activity() for uid, own in notes.items()}, key_uses
                )
            except DatabaseUnavailableError:
                self._key_uses = key_uses | self._key_uses
                for uid, own in notes.items():
                    self._notes[uid].add_earlier(own)
                raise


def _follows_a_model_call(step: Step) -> bool:
    """A bare question to one check, such as the proxy asks before it lists models, implies no spend.

    The clients of a shared session have no way to report any.
    """
    if step.is_shared:
        return False
    return bool(step.calls) or (step.is_action and step.only is None and step.guard_types is None)


def _shown(text: str) -> str:
    text = mask(text[:200])[:80]
    return text if text.isprintable() else "".join(c if c.isprintable() else "�" for c in text)


def _save(connection: Connection, news: dict[str, AppActivity], key_uses: dict[str, float]) -> None:
    save_activity(connection, news)
    save_key_uses(connection, key_uses)
