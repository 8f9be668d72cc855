"""What an app has been sending, for people who are wiring it up."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection, case, delete, select

from runguard.accounts.setup.rejections import Rejection, list_rejections, save_rejections
from runguard.accounts.tables import app_activity, apps, rejections
from runguard.common.tally import Tally
from runguard.common.times import utc
from runguard.db.database import upsert

RETENTION = timedelta(days=30)
GAPS_KEPT = 20  # of each kind, for each app
SPEND_LAPSE_SECONDS = 3600
LAPSE = timedelta(days=1)  # what has not come for this long, while the app calls, has lapsed

# A subject is a check that has had input, or one of these.
ANY_CALL = ""
ACCEPTED = "sent:anything"  # that could have been refused, which spans cannot
TOOL_CALLS = "sent:calls"
RESULTS = "sent:results"
USAGE = "usage"  # the budget check runs on every call, yet guards no money until usage is reported
CACHE_READ = "sent:cache_read"
SPANS = "spans:any"
AGENT_SPANS = "spans:calls"  # of a model or a tool
SPAN_ARGUMENTS = "spans:arguments"
OBSERVED = "observed:"  # and then a check that has had input from spans
# Each guard key has those subjects of its own too, and these.
OF_KEY = "key:"  # the key's id, a space, and the subject
SESSION_SPEND = "sent:session_spend"  # work in a session that has spend, whoever reported it
ARGUMENTS = "sent:arguments"  # to the guard API, where a flow fills them in
LATER_STEPS = "sent:later_steps"  # of a run that had begun before
UNREPORTED, EMPTY_CALLS, FIRST_CALLS = "streak:unreported", "streak:empty_calls", "streak:first_calls"
# A streak counts requests that lack something. Each has the subject that ends it, and the seconds that must have
# passed since that subject last came before it begins.
STREAKS = {
    UNREPORTED: (USAGE, SPEND_LAPSE_SECONDS),
    EMPTY_CALLS: (ARGUMENTS, 3600),
    FIRST_CALLS: (LATER_STEPS, LAPSE.total_seconds()),
}
# Or it is a gap in what RunGuard is told: one of these kinds, and then a name.
FALLBACK_PRICE = "fallback:"
UNMETERED_ROUTE = "unmetered:"
LONG_WAIT = "waited:"  # for other requests' holds; the name is the model's
CACHE_REWRITE = "rewritten:"  # the name is the model's
MISSPELT_FIELD = "misspelt:"  # the likely spelling, a space, and the name as it was sent
UNKNOWN_FIELD = "unknown:"
UNFILLED_TEMPLATE = "template:"  # the field, a space, and the template
NO_AGENT_SPANS = "no_calls:"  # an export with none; it has no name
NO_ARGUMENTS = "no_arguments:"  # the name is the switch that records them
_GAPS = (
    FALLBACK_PRICE,
    UNMETERED_ROUTE,
    LONG_WAIT,
    CACHE_REWRITE,
    MISSPELT_FIELD,
    UNKNOWN_FIELD,
    UNFILLED_TEMPLATE,
    NO_AGENT_SPANS,
    NO_ARGUMENTS,
)

Coverage = Literal["guarded", "watched"]


class AppActivity(Struct):
    seen: dict[str, Tally]  # by subject, newest first
    rejections: list[Rejection]  # newest first

    @property
    def last_call_at(self) -> datetime | None:
        """Accepted or not."""
        return self.last_at(ANY_CALL)

    @property
    def last_span_at(self) -> datetime | None:
        """Of a model call or a tool call."""
        return self.last_at(AGENT_SPANS)

    @property
    def coverage(self) -> Coverage | None:
        """None until a request or a span has been judged."""
        if is_replaced(self.last_at(ACCEPTED), self.last_span_at):
            return "watched"
        return "guarded" if ACCEPTED in self.seen else None

    def last_at(self, subject: str) -> datetime | None:
        return utc(self.seen[subject].last_at) if subject in self.seen else None

    def seen_at(self, *subjects: str) -> float:
        """When any of these last came, or 0."""
        return max((self.seen[one].last_at for one in subjects if one in self.seen), default=0)

    def of_key(self, key_id: str) -> "AppActivity":
        return AppActivity(self.gaps(of_key(key_id)), [])

    def streak(self, subject: str) -> Tally | None:
        return self.seen.get(subject) if _has_begun(subject, self.seen) else None

    def gaps(self, kind: str) -> dict[str, Tally]:
        """By name, newest first."""
        return {name.removeprefix(kind): tally for name, tally in self.seen.items() if name.startswith(kind)}


def of_key(key_id: str, subject: str = "") -> str:
    return f"{OF_KEY}{key_id} {subject}"


def _has_begun(streak: str, seen: Mapping[str, Tally], prefix: str = "") -> bool:
    wanted, seconds = STREAKS[streak]
    lacking, had = seen.get(prefix + streak), seen.get(prefix + wanted)
    return lacking is not None and (had is None or lacking.last_at - had.last_at > seconds)


def is_replaced(asked_at: datetime | None, observed_at: datetime | None) -> bool:
    """Whether only spans bring what requests once did, or never have."""
    return observed_at is not None and (asked_at is None or observed_at - asked_at > LAPSE)


def save_activity(connection: Connection, news: Mapping[str, AppActivity]) -> None:
    """Add to what is stored for each app, by its uid."""
    for uid in connection.scalars(select(apps.c.uid).where(apps.c.uid.in_(news)).order_by(apps.c.uid)).all():
        # First, because the lock on its ANY_CALL row makes the servers take turns with this app.
        _save_subjects(connection, uid, dict(news[uid].seen))
        if news[uid].rejections:
            save_rejections(connection, uid, news[uid].rejections)


def _save_subjects(connection: Connection, app_uid: str, seen: dict[str, Tally]) -> None:
    stored = _subjects(connection, app_uid)
    ended = _ended_streaks(seen, stored)
    seen = {subject: tally for subject, tally in seen.items() if subject not in ended}
    statement = upsert(connection, app_activity)
    old, new = app_activity.c, statement.excluded
    totals = {
        "last_at": case((new.last_at > old.last_at, new.last_at), else_=old.last_at),
        "times": old.times + new.times,
        "longest_pause": new.longest_pause,
    }
    rows = [
        {
            "app_uid": app_uid,
            "subject": subject,
            "last_at": utc(tally.last_at),
            "times": tally.times,
            "longest_pause": tally.plus(stored.get(subject)).longest_pause,
        }
        for subject, tally in sorted(seen.items())
    ]
    connection.execute(
        statement.on_conflict_do_update(index_elements=list(app_activity.primary_key), set_=totals), rows
    )
    if outdated := ended & stored.keys():
        connection.execute(delete(app_activity).where(old.app_uid == app_uid, old.subject.in_(outdated)))
    for kind in _GAPS:
        if any(subject.startswith(kind) for subject in seen.keys() - stored.keys()):
            _keep_latest_gaps(connection, app_uid, kind)


def _ended_streaks(news: dict[str, Tally], stored: dict[str, Tally]) -> set[str]:
    """Of the keys that have news. One that has not begun yet counts as ended."""
    prefixes = {subject.partition(" ")[0] + " " for subject in news if subject.startswith(OF_KEY)}
    latest = stored | news
    return {prefix + one for prefix in prefixes for one in STREAKS if not _has_begun(one, latest, prefix)}


def _keep_latest_gaps(connection: Connection, app_uid: str, kind: str) -> None:
    subject = app_activity.c.subject
    own = (app_activity.c.app_uid == app_uid) & subject.startswith(kind)
    latest = select(subject).where(own).order_by(app_activity.c.last_at.desc(), subject).limit(GAPS_KEPT)
    connection.execute(delete(app_activity).where(own, subject.not_in(latest)))


def _subjects(connection: Connection, app_uid: str) -> dict[str, Tally]:
    own = select(app_activity).where(app_activity.c.app_uid == app_uid)
    rows = connection.execute(own.order_by(app_activity.c.last_at.desc(), app_activity.c.subject))
    return {row.subject: Tally(row.last_at.timestamp(), row.times, row.longest_pause) for row in rows}


def get_activity(connection: Connection, app_uid: str) -> AppActivity:
    return AppActivity(_subjects(connection, app_uid), list_rejections(connection, app_uid))


def prune_activity(connection: Connection, now: float) -> None:
    for kind in (*_GAPS, OF_KEY):
        is_old = app_activity.c.last_at < utc(now) - RETENTION
        connection.execute(delete(app_activity).where(app_activity.c.subject.startswith(kind), is_old))
    connection.execute(delete(rejections).where(rejections.c.at < utc(now) - RETENTION))
