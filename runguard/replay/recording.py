"""A recorded run as steps for the engine, and the reader of RunGuard's own format."""

from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from runguard.wire import Call, Result, Step

Outcome = Literal["success", "failure", "limit"]


class RecordError(ValueError):
    """A record is not a run. The message says what is wrong with it."""


@dataclass(frozen=True)
class Recording:
    id: str
    source: str
    outcome: Outcome | None
    steps: list[tuple[float, Step]]  # each with its time; a step reports results and proposes the next calls

    @property
    def calls(self) -> int:
        return sum(len(step.calls) for _, step in self.steps)


class Labels(Struct):
    """What a record in any format may say about itself."""

    id: str | int | None = None
    source: str | None = None
    outcome: Outcome | None = None

    def of(self, steps: list[tuple[float, Step]], place: str, source: str) -> Recording:
        return Recording(
            place if self.id is None else str(self.id), self.source or source, self.outcome, steps
        )


class _Call(Struct):
    tool: Annotated[str, Meta(min_length=1)]
    args: Any = None
    args_hash: str | None = None
    result: Any = None
    error: Any = None
    status_code: int | None = None
    worker: str | None = None
    at: Annotated[float, Meta(ge=0, le=1e11)] | None = None
    batch: int | str | None = None

    @property
    def is_answered(self) -> bool:
        return self.result is not None or bool(self.error) or self.status_code is not None


class _Trace(Struct):
    calls: list[_Call]


def read_labels(record: dict[str, Any]) -> Labels:
    try:
        return msgspec.convert(record, Labels)
    except msgspec.ValidationError as error:
        hint = "; use success, failure, limit or null" if "$.outcome" in str(error) else ""
        raise RecordError(f"{error}{hint}") from None


def trace_steps(record: dict[str, Any]) -> list[tuple[float, Step]]:
    try:
        calls = msgspec.convert(record, _Trace, strict=False).calls
    except msgspec.ValidationError as error:
        raise RecordError(str(error)) from None
    steps = []
    results: list[Result] = []
    now = next((call.at for call in calls if call.at is not None), 0)
    for _, group in groupby(
        enumerate(calls), lambda pair: pair[0] if pair[1].batch is None else (pair[1].batch,)
    ):
        batch = {str(index): call for index, call in group}
        first = next(iter(batch.values()))
        now = max(now, first.at or 0)
        proposed = [Call.of(call.tool, call.args, call_id, call.args_hash) for call_id, call in batch.items()]
        steps.append((now, Step(run_id="replay", calls=proposed, worker=first.worker, results=results)))
        results = [
            Result.of(call.result, call.error, call_id, status_code=call.status_code)
            for call_id, call in batch.items()
            if call.is_answered
        ]
    return steps
