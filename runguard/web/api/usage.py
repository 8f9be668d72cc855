"""Where the money went."""

from dataclasses import replace
from datetime import date, datetime, timedelta
from types import GenericAlias
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field
from starlette.responses import Response

from runguard.common.money import plain
from runguard.common.typed import Typed, fold
from runguard.db.paging import Utc, cut_page, read_cursor
from runguard.history.known_names import known_name
from runguard.history.spend.query import GROUPS, Group, SpendQuery, SpendSum, find_spend
from runguard.history.spend.storage import HOURS_RETENTION
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid
from runguard.web.spend_csv import rows_as_csv, spend_as_csv

MAX_ROWS = 200_000  # in one answer

_DAY, _HOUR = timedelta(days=1), timedelta(hours=1)
_KEY_TYPES: dict[Group, Any] = {
    "month": Annotated[int, Field(ge=0, le=999912)],
    "day": date,
    "hour": Annotated[int, Field(ge=-1, le=23)],
}
_OFFSET = Annotated[int, Field(ge=0, le=10**9)]


def _moment(moment: datetime) -> datetime:
    """In UTC, without a zone."""
    try:
        moment = moment.replace(tzinfo=None)
        _round_up(moment, _DAY)  # the last day has no end
        return moment
    except OverflowError:
        raise ValueError("give a time in this era") from None


def _round_down(moment: datetime, unit: timedelta) -> datetime:
    return moment - (moment - datetime.min) % unit


def _round_up(moment: datetime, unit: timedelta) -> datetime:
    return moment + (datetime.min - moment) % unit


def _names(group_by: str) -> list[str]:
    return [name.strip().lower() for name in group_by.split(",") if name.strip()]


def _known_groups(group_by: str) -> str:
    for name in _names(group_by):
        if name not in GROUPS:
            raise ValueError(f'"{name[:80]}" is no group. Use any of {", ".join(GROUPS)}, with commas')
    return group_by


class UsageFilter(Typed):
    group_by: Annotated[str, AfterValidator(_known_groups)] = Field(
        "",
        description=f"Any of {', '.join(GROUPS)}, with commas. Without it, one total.",
    )
    app_id: str | None = None
    customer_id: str | None = None
    model: str | None = None
    key_id: Annotated[str, AfterValidator(fold)] | None = None
    since: Annotated[Utc, AfterValidator(_moment)] | None = Field(
        None,
        description="A date, or a time, which stands for its UTC day, or with group_by=hour for its hour.",
    )
    until: Annotated[Utc, AfterValidator(_moment)] | None = Field(None, description="Not included.")
    sort: Literal["day", "cost"] = Field("day", description="The oldest first, or the costliest.")
    limit: int | None = Field(None, ge=1, le=MAX_ROWS, description="Without it, the answer has every row.")
    cursor: str | None = None
    format: Literal["json", "csv"] = Field(
        "json", description="CSV has every row, so it takes no limit or cursor."
    )

    @property
    def query(self) -> SpendQuery:
        groups = [group for group in GROUPS if group in _names(self.group_by)]
        unit = _HOUR if "hour" in groups else _DAY
        since, until = (
            self.since and _round_down(self.since, unit),
            self.until and _round_up(self.until, unit),
        )
        if since and until and until < since:
            raise invalid("until", "it must not be before since")
        return SpendQuery(
            groups,
            **self.model_dump(include={"app_id", "customer_id", "model", "key_id"}),
            since=since.date() if since else None,
            until=_round_up(until, _DAY).date() if until else None,
            since_hour=since if unit == _HOUR else None,
            until_hour=until if unit == _HOUR else None,
            order=self.sort,
        )


class UsageRow(BaseModel):
    """It has the groups that were asked for. A model, a customer or a key that is not known is null."""

    month: str | None = Field(None, description="Such as 2026-03.")
    day: date | None = None
    hour: datetime | None = Field(
        None,
        description=f"Its start. Null for spend known only by its day, as after {HOURS_RETENTION.days} days.",
    )
    app_id: str | None = None
    model: str | None = None
    customer_id: str | None = None
    key_id: str | None = None
    cost_usd: str
    fallback_usd: str = Field(description="The part of the cost that rests on the fallback price.")
    input_tokens: int
    output_tokens: int


class UsagePage(BaseModel):
    rows: list[UsageRow]
    next_cursor: str | None


async def show_usage(call: ApiCall) -> dict[str, Any] | Response:
    wanted = call.query(UsageFilter)
    if wanted.model is not None:
        await call.catch_up()
        uids = [app.uid for app in call.services.keys.apps(call.caller.reach)]
        wanted.model = await call.services.database.read(known_name, uids, "model", wanted.model)
    if wanted.format == "csv":
        return await _as_csv(call, wanted)
    query, limit = wanted.query, wanted.limit or MAX_ROWS
    groups = query.groups
    offset, after = _position(wanted, groups)
    rows = await _find(call, replace(query, limit=limit + 1, offset=offset, after=after))
    rows, cursor = cut_page(rows, limit, lambda last: offset + limit if wanted.sort == "cost" else last.key)
    if cursor and wanted.limit is None:  # whoever adds up the rows must never get just some of them
        raise invalid("limit", f"there are more than {MAX_ROWS:,} rows. Set it, and follow next_cursor")
    return {"rows": [_shown(row, groups) for row in rows], "next_cursor": cursor}


async def _as_csv(call: ApiCall, wanted: UsageFilter) -> Response:
    for name in ("limit", "cursor"):
        if getattr(wanted, name) is not None:
            raise invalid(name, "CSV has every row. Leave it out, or use format=json")
    query, file_name = wanted.query, "runguard-usage.csv"
    if wanted.sort == "day":
        await call.catch_up()
        return await spend_as_csv(call.services.database, call.caller.reach, query, file_name)
    # Ranks shift as spend arrives, so they are read all at once.
    if len(rows := await _find(call, replace(query, limit=MAX_ROWS + 1))) > MAX_ROWS:
        raise invalid("sort", f"at most {MAX_ROWS:,} rows can be sorted by cost. Use sort=day")
    return await rows_as_csv(rows, query.groups, file_name)


async def _find(call: ApiCall, query: SpendQuery) -> list[SpendSum]:
    await call.catch_up()
    return await call.services.database.read(find_spend, call.caller.reach, query)


def _position(wanted: UsageFilter, groups: list[Group]) -> tuple[int, tuple[Any, ...] | None]:
    """A number of rows to skip, or the key of the row before, which stays put while new spend arrives."""
    if wanted.cursor is None:
        return 0, None
    try:
        if wanted.sort == "cost" or not groups:
            return read_cursor(wanted.cursor, _OFFSET), None
        types = tuple(_KEY_TYPES.get(group, str) for group in groups)
        return 0, read_cursor(wanted.cursor, GenericAlias(tuple, types))
    except ValueError as error:
        raise invalid("cursor", str(error)) from None


def _shown(row: SpendSum, groups: list[Group]) -> dict[str, Any]:
    return {group: row.label(group) for group in groups} | {
        "cost_usd": plain(row.cost_usd),
        "fallback_usd": plain(row.fallback_usd),
        "input_tokens": row.input_tokens,
        "output_tokens": row.output_tokens,
    }


ENDPOINTS = [
    Endpoint(
        "GET",
        "/api/usage",
        show_usage,
        "Sum spend and tokens by time, app, model, customer and key",
        UsageFilter,
        response=UsagePage,
        media_types=["application/json", "text/csv"],
    )
]
