"""Spend as CSV, for the API and the dashboard."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response, StreamingResponse

from runguard.accounts.reach import Reach
from runguard.db.database import Database
from runguard.history.spend.query import Group, SpendQuery, SpendSum, find_spend
from runguard.web.csv_export import csv_head, csv_rows

_ROWS_AT_ONCE = 20_000
_AMOUNTS = ("cost_usd", "fallback_usd", "input_tokens", "output_tokens")


async def spend_as_csv(database: Database, reach: Reach, wanted: SpendQuery, file_name: str) -> Response:
    """Every row, however many, in the order of the groups."""
    groups, parts = wanted.groups, [wanted]
    # Query before streaming, so that a failure gets an error and not half a file.
    days = await database.read(find_spend, reach, replace(wanted, group_by=["day"]))
    if "day" in groups:  # a day at a time, so that no query sums the whole period
        parts = [replace(wanted, since=row.day, until=row.day + timedelta(1)) for row in days if row.day]

    async def chunks() -> AsyncIterator[bytes]:
        yield csv_head((*groups, *_AMOUNTS))
        for part in parts:
            query = replace(part, limit=_ROWS_AT_ONCE)
            while rows := await database.read(find_spend, reach, query):
                yield await run_in_threadpool(_encode, rows, groups)
                if len(rows) < _ROWS_AT_ONCE:
                    break
                query = replace(query, after=rows[-1].key)

    return StreamingResponse(chunks(), headers=_headers(file_name), media_type="text/csv")


async def rows_as_csv(rows: Iterable[SpendSum], groups: Sequence[Group], file_name: str) -> Response:
    body = csv_head((*groups, *_AMOUNTS)) + await run_in_threadpool(_encode, rows, groups)
    return Response(body, headers=_headers(file_name), media_type="text/csv")


def _encode(rows: Iterable[SpendSum], groups: Sequence[Group]) -> bytes:
    return csv_rows([*map(row.label, groups), *(getattr(row, name) for name in _AMOUNTS)] for row in rows)


def _headers(file_name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{file_name}"', "Cache-Control": "no-store"}
