"""Where the money went."""

from datetime import UTC, date, datetime, time, timedelta
from types import GenericAlias
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, TypeAdapter

from runguard.common.money import plain
from runguard.db.paging import cut_page, read_cursor
from runguard.history.spend.query import GROUPS, Group, SpendQuery, SpendSum, find_spend
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid

MAX_ROWS = 200_000  # in one answer

_MOMENT = TypeAdapter(datetime)
_OFFSET = Annotated[int, Field(ge=0, le=10**9)]


def _day(text: str, round_up: bool = False) -> date:
    """Spend is summed by day, so a time stands for the whole UTC day that it falls in."""
    try:
        if len(text) == 8 and text.isdigit():  # 20260330 is meant as a date, not as a second of 1970
            return date.fromisoformat(text)
        moment = _MOMENT.validate_python(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
        return moment.date() + timedelta(days=round_up and moment.time() != time.min)
    except (ValueError, OverflowError):
        raise ValueError("it must be a date such as 2026-03-30, an ISO 8601 time or epoch seconds") from None


def _names(group_by: str) -> list[str]:
    return [name.strip() for name in group_by.split(",") if name.strip()]


def _known_groups(group_by: str) -> str:
    for name in _names(group_by):
        if name not in GROUPS:
            raise ValueError(f'"{name[:80]}" is no group. Use any of {", ".join(GROUPS)}, with commas')
    return group_by


class UsageFilter(BaseModel):
    group_by: Annotated[str, AfterValidator(_known_groups)] = Field(
        "", description="Any of app_id, day, model and customer_id, with commas. Without it, one total."
    )
    app_id: str | None = None
    customer_id: str | None = None
    model: str | None = None
    since: Annotated[date, BeforeValidator(lambda text: _day(text))] | None = Field(
        None, description="The first UTC day."
    )
    until: Annotated[date, BeforeValidator(lambda text: _day(text, round_up=True))] | None = Field(
        None, description="Not included."
    )
    sort: Literal["day", "cost"] = Field("day", description="The oldest first, or the costliest.")
    limit: int | None = Field(None, ge=1, le=MAX_ROWS, description="Without it, the answer has every row.")
    cursor: str | None = None

    @property
    def groups(self) -> list[Group]:
        return [group for group in GROUPS if group in _names(self.group_by)]


class UsageRow(BaseModel):
    """It has the groups that were asked for. A model or a customer that the reports did not name is null."""

    day: date | None = None
    app_id: str | None = None
    model: str | None = None
    customer_id: str | None = None
    cost_usd: str
    fallback_usd: str = Field(description="The part of the cost that rests on the fallback price.")
    input_tokens: int
    output_tokens: int


class UsagePage(BaseModel):
    rows: list[UsageRow]
    next_cursor: str | None


async def show_usage(call: ApiCall) -> dict[str, Any]:
    wanted = call.query(UsageFilter)
    if wanted.since and wanted.until and wanted.until < wanted.since:
        raise invalid("until", "it must not be before since")
    offset, after = _position(wanted)
    limit, groups = wanted.limit or MAX_ROWS, wanted.groups
    query = SpendQuery(
        groups,
        **wanted.model_dump(include={"app_id", "customer_id", "model", "since", "until"}),
        order=wanted.sort,
        limit=limit + 1,
        offset=offset,
        after=after,
    )
    await call.catch_up()
    rows = await call.services.database.read(find_spend, call.caller.reach, query)
    rows, cursor = cut_page(rows, limit, lambda last: offset + limit if wanted.sort == "cost" else last.key)
    if cursor and wanted.limit is None:  # whoever adds up the rows must never get just some of them
        raise invalid("limit", f"there are more than {MAX_ROWS:,} rows. Set it, and follow next_cursor")
    return {"rows": [_shown(row, groups) for row in rows], "next_cursor": cursor}


def _position(wanted: UsageFilter) -> tuple[int, tuple[Any, ...] | None]:
    """A number of rows to skip, or the key of the row before, which stays put while new spend arrives."""
    if wanted.cursor is None:
        return 0, None
    try:
        if wanted.sort == "cost" or not wanted.groups:
            return read_cursor(wanted.cursor, _OFFSET), None
        types = tuple(date if group == "day" else str for group in wanted.groups)
        return 0, read_cursor(wanted.cursor, GenericAlias(tuple, types))
    except ValueError as error:
        raise invalid("cursor", str(error)) from None


def _shown(row: SpendSum, groups: list[Group]) -> dict[str, Any]:
    return {group: getattr(row, group) or None for group in groups} | {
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
        "Spend and tokens by app, day, model and customer",
        UsageFilter,
        response=UsagePage,
    )
]
