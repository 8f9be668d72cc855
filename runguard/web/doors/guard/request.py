"""The body of POST /api/guard, and its translation into a Step."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from runguard.checks import installed_checks
from runguard.checks.budget import BudgetSettings
from runguard.common.bodies.lenient_json import as_text, parse_embedded
from runguard.common.money import Money
from runguard.common.token_estimates import estimate_messages
from runguard.web.customer_ids import PURPOSE, CustomerId
from runguard.web.doors.guard.usage import UsageReport
from runguard.web.errors import invalid
from runguard.web.lenient import (
    Count,
    Id,
    Lenient,
    Structured,
    as_list,
    at_most,
    is_template,
    snake_case,
    unresolved,
)
from runguard.wire import Call, ContextReport, Result, Step

MAX_BATCH = 128
_MAX_RESULTS = 512
_FLAGS = {
    "true": True,
    "1": True,
    "false": False,
    "0": False,
    "null": False,
    "none": False,
    "undefined": False,
}
_AUTOMATIC = frozenset({"context"})


def _flag_or_message(value: Any) -> Any:
    return _FLAGS.get(value.strip().lower(), value) if isinstance(value, str) and len(value) < 12 else value


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


def _known_check(name: str) -> str:
    if (meant := snake_case(name)) in installed_checks():
        return meant
    if is_template(name):
        raise ValueError(unresolved(name))
    raise ValueError(f"there is no check named {name[:64]!r}; use {', '.join(installed_checks())}")


FlagOrMessage = Annotated[Any, BeforeValidator(_flag_or_message)]
OneOrMany = BeforeValidator(_one_or_many)


class ToolCall(Lenient):
    tool_name: Id
    tool_args: Any = Field(None, description="Any JSON value.")
    tool_args_hash: Id | None = Field(None, description="In place of tool_args. Allows exact matching only.")
    call_id: Id | None = None


class ToolResult(Lenient):
    call_id: Id | None = Field(None, description="Default: the latest call that has no result.")
    tool_name: Id | None = None
    output: Any = None
    error: FlagOrMessage = Field(None, description="True, or the error's message.")
    status_code: Annotated[int, Field(ge=0, le=999)] | None = None
    http_error: FlagOrMessage = Field(
        None, description="True, or a message: the request failed with no status."
    )
    retry_after: Any = Field(
        None, description="The answer's Retry-After: seconds or an HTTP date. Anything else counts as none."
    )


class ContextSize(Lenient):
    tokens: Count | None = None
    messages: Any = Field(None, description="The conversation, for RunGuard to estimate.")
    model: Id | None = None
    agent: Id | None = Field(None, description="Keeps this agent's context apart from others in the run.")
    automatic: bool = Field(False, description="Only warn at the ceiling, unless max_tokens has been set.")

    def to_report(self) -> ContextReport | None:
        if self.tokens is None and self.messages is None:
            return None
        tokens = estimate_messages(parse_embedded(self.messages)) if self.tokens is None else self.tokens
        return ContextReport(tokens, self.agent or "")


class DelegationData(Lenient):
    total: Count | None = None
    per_worker: Annotated[dict[Id, Count], Field(max_length=1000), at_most(1000), Structured] | None = None


PARTS: dict[str, type[Lenient]] = {
    "tool_calls": ToolCall,
    "results": ToolResult,
    "usage": UsageReport,
    "context": ContextSize,
    "delegation_data": DelegationData,
}


class GuardRequest(Lenient):
    """What has happened since the last request, and what the agent is about to do. Either may be absent."""

    session_id: Id
    run_id: Id | None = None
    customer_id: CustomerId | None = Field(None, description=PURPOSE)
    flow: Id | None = Field(None, description="The workflow that the run belongs to. Its trips name it.")
    app_id: Id | None = Field(None, description="The key decides the app; another value gets 403.")
    guard_types: (
        Annotated[
            list[Annotated[str, AfterValidator(_known_check)]],
            Field(fail_fast=True),
            BeforeValidator(as_list),
        ]
        | None
    ) = Field(None, description="The checks to run, beside those that the policy binds it to. Default: all.")
    overrides: Annotated[dict[str, Any], Structured] | None = Field(
        None, description="Shaped like the policy."
    )

    tool_name: Id | None = None
    tool_args: Any = Field(None, description="Any JSON value.")
    tool_args_hash: Id | None = Field(None, description="In place of tool_args. Allows exact matching only.")
    call_id: Id | None = None
    tool_calls: Annotated[list[ToolCall], Field(max_length=MAX_BATCH), OneOrMany, Structured] | None = None
    remark: Any = Field(None, description="What the model wrote beside the call. It tells a stuck screen.")
    call_count: Count | None = Field(
        None, description="Your own count of the run's calls, this one included."
    )
    worker: Id | None = Field(None, description="A delegation to this worker.")
    delegation_data: Annotated[DelegationData, Structured] | None = None
    reserve_usd: Money | None = Field(None, description="Hold this much of the budget.")

    results: Annotated[list[ToolResult], Field(max_length=_MAX_RESULTS), OneOrMany, Structured] | None = None
    usage: Annotated[UsageReport, Structured] | None = None
    context: Annotated[ContextSize, Structured] | None = None

    def to_step(self, budget: BudgetSettings, clock: Callable[[], float]) -> Step:
        step = Step(self.run_id, call_count=self.call_count, worker=self.worker, reserve_usd=self.reserve_usd)
        step.flow = self.flow
        calls = [
            Call.of(c.tool_name, c.tool_args, c.call_id, c.tool_args_hash) for c in self.tool_calls or ()
        ]
        if self.tool_name is not None:
            calls.append(Call.of(self.tool_name, self.tool_args, self.call_id, self.tool_args_hash))
        elif self.worker is not None:
            step.task = Call.of(self.worker, self.tool_args, self.call_id, self.tool_args_hash)
        elif self.tool_args is not None or self.tool_args_hash is not None:
            raise invalid("tool_name", "it is required beside tool_args or tool_args_hash")
        if len(calls) > MAX_BATCH:
            raise invalid("tool_calls", f"a batch holds at most {MAX_BATCH} calls, tool_name's included")
        step.calls, step.remark = calls, as_text(self.remark).strip()
        if self.results:
            step.results = [
                Result.of(
                    r.output, r.error, r.call_id, r.tool_name, r.status_code, r.http_error, r.retry_after
                )
                for r in self.results
            ]
        if self.delegation_data is not None:
            step.delegations = self.delegation_data.total
            step.delegations_per_worker = self.delegation_data.per_worker
        if self.usage is not None:
            step.usage = self.usage.to_usage(budget, clock)
        if self.context is not None:
            step.context, step.model = self.context.to_report(), self.context.model
            if self.context.automatic:
                step.advisory = _AUTOMATIC
        if self.guard_types:
            step.guard_types = frozenset(self.guard_types)
        return step

    def unknown_fields(self) -> Iterator[str]:
        if self.model_extra:
            yield from self.model_extra
        for name in PARTS:
            if (value := getattr(self, name)) is not None:
                for part in value if isinstance(value, list) else (value,):
                    if part.model_extra:
                        yield from (f"{name}.{extra}" for extra in part.model_extra)
