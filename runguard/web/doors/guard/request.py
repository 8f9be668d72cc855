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
    messages: Any = Field(
        None,
        description="The conversation, estimated at 1.3 tokens a word, one a character in scripts without "
        "spaces, one for four characters of encoded data, and 1,000 an image or file.",
    )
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

    session_id: Id = Field(description="The conversation, which is the only required field.")
    run_id: Id | None = Field(
        None, description="The task; without it, a new run starts after five idle minutes."
    )
    customer_id: CustomerId | None = Field(None, description=PURPOSE)
    flow: Id | None = Field(None, description="The workflow that the run belongs to, which its trips name.")
    app_id: Id | None = Field(
        None, description="Not needed, since the key decides the app; naming another gets 403."
    )
    guard_types: (
        Annotated[
            list[Annotated[str, AfterValidator(_known_check)]],
            Field(fail_fast=True),
            BeforeValidator(as_list),
        ]
        | None
    ) = Field(None, description="The checks that may refuse this request, by default all.")
    overrides: Annotated[dict[str, Any], Structured] | None = Field(
        None, description='Policy settings for this request alone, such as `{"budget": {"max_usd": 1}}`.'
    )

    tool_name: Id | None = Field(None, description="The tool that the agent is about to call.")
    tool_args: Any = Field(None, description="The call's arguments, as any JSON value.")
    tool_args_hash: Id | None = Field(
        None, description="Replaces `tool_args` to keep them private, so that only exact repeats are found."
    )
    call_id: Id | None = Field(None, description="Your id for the call, by which its result can name it.")
    tool_calls: Annotated[list[ToolCall], Field(max_length=MAX_BATCH), OneOrMany, Structured] | None = Field(
        None,
        description="Parallel calls, each like `{tool_name, tool_args, call_id}`, allowed or refused together.",
    )
    remark: Any = Field(
        None,
        description="What the model wrote beside the call, by which a loop of changing screenshots is found.",
    )
    call_count: Count | None = Field(
        None, description="Your own count of the run's calls, this one included, used if it is the higher."
    )
    worker: Id | None = Field(
        None, description="The worker that the agent delegates to, with the task in `tool_args`."
    )
    delegation_data: Annotated[DelegationData, Structured] | None = Field(
        None,
        description='Your own counts, this delegation included: `{"total": 5, "per_worker": {"research": 2}}`.',
    )
    reserve_usd: Money | None = Field(None, description="Holds this much of the budget for the step.")

    results: Annotated[list[ToolResult], Field(max_length=_MAX_RESULTS), OneOrMany, Structured] | None = (
        Field(
            None,
            description="One tool result or a list: `{call_id, tool_name, output, error, status_code, http_error, "
            "retry_after}`.",
        )
    )
    usage: Annotated[UsageReport, Structured] | None = Field(None, description="What a model call cost.")
    context: Annotated[ContextSize, Structured] | None = Field(
        None,
        description="The prompt's size: `{tokens}`, or `{messages}` to estimate, with `agent` if several share "
        "the run.",
    )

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
