"""A recorded run as steps for the engine, and the reader of RunGuard's own format."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from itertools import groupby
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from runguard.policy import Policy
from runguard.wire import Call, ContextReport, Result, Step, Usage

RunOutcome = Literal["success", "failure", "limit"]


class RecordError(ValueError):
    """A record is not a run. The message says what is wrong with it."""


@dataclass(frozen=True)
class Recording:
    id: str
    source: str
    outcome: RunOutcome | None
    steps: list[tuple[float, Step]]  # each with its time; a step reports results and proposes the next calls
    _: KW_ONLY
    session: str | None = None  # recordings of one session share its budget. None: it is a session by itself
    adapt: Callable[[Policy], Policy] | None = None  # adds what is known of its agent, such as polling tools

    @property
    def calls(self) -> int:
        return sum(len(step.calls) for _, step in self.steps if step.recap is None)


class Labels(Struct):
    """The optional id, source and outcome of a record in any format."""

    id: str | int | None = None
    source: str | None = None
    outcome: RunOutcome | None = None

    def of(self, steps: list[tuple[float, Step]], place: str, source: str) -> Recording:
        return Recording(
            place if self.id is None else str(self.id), self.source or source, self.outcome, steps
        )


class Reports(Struct, kw_only=True):
    cost_usd: Decimal | None = None
    context_tokens: Annotated[int, Meta(ge=0, le=10**12)] | None = None

    def __post_init__(self) -> None:
        self.check_amount("cost_usd")

    def check_amount(self, name: str) -> None:
        if (usd := getattr(self, name)) is not None and not (usd.is_finite() and 0 <= usd <= 10**9):
            raise ValueError(f"{name} must be an amount of 0 or more")

    def step(self, calls: list[Call], results: list[Result], worker: str | None = None) -> Step:
        usage = None if self.cost_usd is None else Usage(self.cost_usd)
        context = None if self.context_tokens is None else ContextReport(self.context_tokens)
        return Step("replay", calls, worker=worker, results=results, usage=usage, context=context)


class _Call(Reports):
    tool: Annotated[str, Meta(min_length=1)]
    args: Any = None
    args_hash: str | None = None
    result: Any = None
    error: Any = None
    status_code: int | None = None
    http_error: Any = None
    worker: str | None = None
    at: Annotated[float, Meta(ge=0, le=1e11)] | None = None
    batch: int | str | None = None

    @property
    def is_answered(self) -> bool:
        return self.result is not None or bool(self.error or self.http_error) or self.status_code is not None


class _Trace(Struct):
    calls: list[_Call]
    after: Reports | None = None


def read_labels(record: dict[str, Any]) -> Labels:
    try:
        return msgspec.convert(record, Labels)
    except msgspec.ValidationError as error:
        hint = "; use success, failure, limit or null" if "$.outcome" in str(error) else ""
        raise RecordError(f"{error}{hint}") from None


def trace_steps(record: dict[str, Any]) -> list[tuple[float, Step]]:
    try:
        trace = msgspec.convert(record, _Trace, strict=False)
    except msgspec.ValidationError as error:
        raise RecordError(str(error)) from None
    calls, steps = trace.calls, []
    results: list[Result] = []
    now = next((call.at for call in calls if call.at is not None), 0)
    for _, group in groupby(
        enumerate(calls), lambda pair: pair[0] if pair[1].batch is None else (pair[1].batch,)
    ):
        batch = {str(index): call for index, call in group}
        first = next(iter(batch.values()))
        now = max(now, first.at or 0)
        proposed = [Call.of(call.tool, call.args, call_id, call.args_hash) for call_id, call in batch.items()]
        steps.append((now, first.step(proposed, results, first.worker)))
        results = [
            Result.of(
                call.result, call.error, call_id, status_code=call.status_code, http_error=call.http_error
            )
            for call_id, call in batch.items()
            if call.is_answered
        ]
    if trace.after is not None:
        steps.append((now, trace.after.step([], results)))
    return steps
