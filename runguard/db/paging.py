"""Paging, for every list. A cursor holds the sort key of the last row shown, so new rows shift no page."""

import base64
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, ClassVar, TypeVar, TypeVarTuple

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, field_validator
from sqlalchemy import ColumnElement, Select, tuple_

from runguard.common.dates import read_time
from runguard.common.typed import Typed

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Page = tuple[list[T], str | None]  # the rows, and the cursor of the next page

_adapter = cache(TypeAdapter)


def _as_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("give a time in this era") from None


Utc = Annotated[datetime, BeforeValidator(read_time), AfterValidator(_as_utc)]


class Paging(Typed):
    sort_key: ClassVar[Any] = tuple[Utc, str]  # the types of the columns that the list is sorted by

    limit: int = Field(50, ge=1, le=500)
    cursor: str | None = None

    @field_validator("cursor")
    @classmethod
    def _readable(cls, cursor: str | None) -> str | None:
        if cursor is not None:
            read_cursor(cursor, cls.sort_key)
        return cursor

    def narrow(
        self, query: Select[*Ts], *columns: ColumnElement[Any], descending: bool = True
    ) -> Select[*Ts]:
        """Sort by the columns, and select this page and one more row. Pass the rows to `cut_page`."""
        if self.cursor is not None:
            key, last = tuple_(*columns), read_cursor(self.cursor, self.sort_key)
            query = query.where(key < last if descending else key > last)
        order = [column.desc() for column in columns] if descending else columns
        return query.order_by(*order).limit(self.limit + 1)


def cut_page(rows: Sequence[T], limit: int, key_of: Callable[[T], object]) -> Page[T]:
    """A row beyond the limit shows that there is a next page."""
    return list(rows[:limit]), write_cursor(key_of(rows[limit - 1])) if len(rows) > limit else None


def write_cursor(key: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(key)).decode().rstrip("=")


def read_cursor(cursor: str, key_type: Any) -> Any:
    """Raises ValueError."""
    try:
        return _adapter(key_type).validate_json(base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        raise ValueError(
            "send the next_cursor of the page before, unchanged and with the same query"
        ) from None
