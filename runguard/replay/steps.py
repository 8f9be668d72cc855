"""The format of an export: a session's steps, each with what the guard answered at the time."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from runguard.checks.base import MAX_COUNT
from runguard.common.bodies.lenient_json import as_text
from runguard.replay.recording import RecordError, Recording, Reports
from runguard.wire import Call, Collapse, ContextReport, Result, Step, Usage

TripVerdict = Literal["right", "wrong"]

_Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
_Number = Annotated[int, Meta(ge=1, le=MAX_COUNT)]


class StepCall(Struct, omit_defaults=True, forbid_unknown_fields=True):
    tool: Annotated[str, Meta(min_length=1)]
    args: Any = None
    args_hash: str | None = None


class StepResult(Struct, omit_defaults=True, forbid_unknown_fields=True):
    number: int | None = None  # of the call that it answers
    tool: str | None = None
    output: Any = None
    error: bool = False
    status_code: int | None = None
    http_error: bool = False
    retry_after: str | float | None = None
    never_ran: bool = False

    def to_result(self) -> Result:
        text, call_id = as_text(self.output), str(self.number)
        wait = None if self.retry_after is None else str(self.retry_after)
        return Result(
            text, self.error, call_id, self.tool, self.status_code, self.http_error, wait, self.never_ran
        )


class RecordedStep(Reports, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    at: Annotated[float, Meta(ge=0, le=1e11)] = 0  # epoch seconds
    id: str | None = None  # also names its hold
    run_id: str | None = None
    # About to do.
    number: _Number | None = None  # of its first call
    calls: list[StepCall] = field(default_factory=list)
    worker: str | None = None
    task: StepCall | None = None  # what the worker is given; it is not counted as a call
    call_count: _Count | None = None  # this and the next two are the caller's own counts
    delegations: _Count | None = None
    delegations_per_worker: dict[str, _Count] | None = None
    reserve_usd: Decimal | None = None
    least_reserve_usd: Decimal | None = None  # the smallest hold that would do
    asks_to_continue: bool = False  # an action with no call, such as a model request
    # Has happened, with `cost_usd` and `context_tokens`.
    results: list[StepResult] = field(default_factory=list)
    own_results: list[StepResult] = field(default_factory=list)  # of its calls, if they had already run
    tokens: _Count = 0
    settles: str | None = None  # the id of the step whose hold it settled
    agent: str = ""  # whose context it reported
    collapse: Collapse | None = None  # a stream that repeated itself
    # How it was judged.
    only: list[str] | None = None  # the checks that its door ran
    guard_types: list[str] | None = None  # those that it asked for
    advisory: list[str] = field(default_factory=list)  # those whose default limits only warn
    judged: bool = True  # False if it was only recorded
    is_shared: bool = False  # its session has many MCP clients
    is_observed: bool = False  # it came from a span, so it could not be refused
    overrides: dict[str, Any] | None = None
    # What the guard answered.
    refused: str | None = None  # the reason
    shadow: list[str] = field(default_factory=list)  # the checks that tripped in shadow mode

    def __post_init__(self) -> None:
        for name in ("cost_usd", "reserve_usd", "least_reserve_usd"):
            self.check_amount(name)

    def to_step(self, first_number: int) -> Step:
        """A call's id is its number, by which results name it."""
        calls = [
            Call.of(call.tool, call.args, str(number), call.args_hash)
            for number, call in enumerate(self.calls or ([self.task] if self.task else ()), first_number)
        ]
        step = Step(
            self.run_id,
            calls if self.calls else (),
            self.call_count,
            self.worker,
            calls[0] if calls and not self.calls else None,
            self.delegations,
            self.delegations_per_worker,
            self.reserve_usd,
            [result.to_result() for result in self.results],
            only=None if self.only is None else frozenset(self.only),
            guard_types=None if self.guard_types is None else frozenset(self.guard_types),
            advisory=frozenset(self.advisory),
            judged=self.judged,
            is_shared=self.is_shared,
            is_observed=self.is_observed,
            asks_to_continue=self.asks_to_continue,
            least_reserve_usd=self.least_reserve_usd,
            own_results=[result.to_result() for result in self.own_results],
            collapse=self.collapse,
        )
        if self.cost_usd is not None or self.tokens or self.settles:
            step.usage = Usage(self.cost_usd or Decimal(0), input_tokens=self.tokens, hold_id=self.settles)
        if self.context_tokens is not None:
            step.context = ContextReport(self.context_tokens, self.agent)
        return step


class Mark(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What an operator thought of the trip in which an export ends."""

    verdict: TripVerdict
    check: str  # that tripped
    shadow: bool = False
    note: str | None = None
    left_out: str | None = None  # why the trip cannot be replayed, and so is not scored


class Export(Struct, omit_defaults=True, kw_only=True):
    caveats: list[str] = []  # why a replay may differ from what happened
    ends_in_trip: bool = False  # the last step is the trip that was exported
    mark: Mark | None = None
    steps: list[RecordedStep]


@dataclass(frozen=True)
class ExportedRecording(Recording):
    """Its `steps` are empty: they are made as the export is played, when their numbers are known."""

    export: Export
    line: int  # in its file, because overrides can be checked only against a policy


def read_export(record: dict[str, Any]) -> Export:
    try:
        return msgspec.convert(record, Export, strict=False)
    except msgspec.ValidationError as error:
        raise RecordError(str(error)) from None
