"""Spend is summed in the `spend` table under batch 0, until those rows get the number of a batch."""

import secrets
import time
from collections.abc import Sequence
from decimal import Decimal

from runguard.store.run_summary import RunSummary, pack_summary, read_summary
from runguard.store.spend_rows import SpendBatch, SpendRow, label_of, row_of
from runguard.store.state.base import IDEMPOTENCY_SECONDS
from runguard.store.state.sqlite.file import StateFile
from runguard.store.state.sqlite.marks import Marks


class SqliteSpendQueue:
    def __init__(self, file: StateFile) -> None:
        self._file = file
        self._marks = Marks(file)

    async def add(self, charge_key: str, rows: Sequence[SpendRow]) -> None:
        def add_once() -> None:
            if not self._marks.put_if_absent(f"counted:{charge_key}", b"1", IDEMPOTENCY_SECONDS):
                add_spend(self._file, rows)

        await self._file.write(add_once)

    async def batches(self, or_fail: bool = False, routine: bool = False) -> list[SpendBatch]:
        if not self._file.read("SELECT 1 FROM spend LIMIT 1"):
            return []
        return await self._file.write(self._take)

    async def remove(self, batches: Sequence[SpendBatch]) -> None:
        numbers = [(batch.number,) for batch in batches]
        await self._file.write(lambda: self._file.execute_many("DELETE FROM spend WHERE batch = ?", numbers))

    def _take(self) -> list[SpendBatch]:
        file = self._file
        ((number,),) = file.read("SELECT max(batch) FROM spend")
        if number is None:
            return []
        source, latest = (file.read("SELECT name, number FROM spend_source") or [(secrets.token_hex(8), 0)])[
            0
        ]
        if number == 0:
            # Numbers follow the clock, so that a file restored from a backup uses none of them again.
            number = max(latest + 1, time.time_ns() // 1000)
            file.execute("UPDATE spend SET batch = ?", (number,))
            file.execute("REPLACE INTO spend_source VALUES (?, ?)", (source, number))
        batch = SpendBatch(source, number, [])
        query = "SELECT run_summary, label, cost_usd, input_tokens, output_tokens FROM spend WHERE batch = ?"
        for summary, *sums in file.read(query, number):
            if summary is not None:
                batch.runs += filter(None, [read_summary(summary)])
            else:
                batch.rows += filter(None, [row_of(*sums)])
        return [batch]


def add_summaries(file: StateFile, summaries: Sequence[RunSummary]) -> None:
    for run in summaries:
        file.execute(
            "REPLACE INTO spend (batch, label, run_summary) VALUES (0, ?, ?)", (run.epoch, pack_summary(run))
        )


def add_spend(file: StateFile, rows: Sequence[SpendRow]) -> None:
    for row in rows:
        label = label_of(row)
        query = "SELECT cost_usd, input_tokens, output_tokens FROM spend WHERE batch = 0 AND label = ?"
        earlier = next((row_of(label, *sums) for sums in file.read(query, label)), None)
        cost, input_tokens, output_tokens = (
            (earlier.cost_usd, earlier.input_tokens, earlier.output_tokens) if earlier else (Decimal(0), 0, 0)
        )
        file.execute(
            "REPLACE INTO spend VALUES (0, ?, ?, ?, ?, NULL)",
            (
                label,
                str(cost + row.cost_usd),
                input_tokens + row.input_tokens,
                output_tokens + row.output_tokens,
            ),
        )
