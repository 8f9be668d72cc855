"""A capability for Pydantic AI agents. Needs the `pydantic-ai` extra."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import anyio
from pydantic_ai import RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
    WrapToolExecuteHandler,
    WrapToolValidateHandler,
)
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelAPIError,
    SkipToolExecution,
    ToolFailed,
)
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, ToolReturn, ToolReturnPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from runguard.client import Decision, Run, RunGuard, RunGuardError, Tripped, _adapters, _tool_results
from runguard.client._fields import Context, Result, ToolCall, Usage
from runguard.client._payload import as_text
from runguard.client._pydantic_ai_usage import billed_usage
from runguard.client._run import ask, enclosing_run, report_result
from runguard.client._transport import log

__all__ = ["RunGuardCapability", "is_provider_failure"]


@dataclass
class _Step:
    """The calls of one model response, by id. Providers may use the same ids in the next."""

    refusals: dict[str, Decision | None] = field(default_factory=dict)  # None: allowed
    unreported: set[str] = field(default_factory=set)
    outputs: dict[str, ToolCallPart] = field(default_factory=dict)


class RunGuardCapability(AbstractCapability[Any]):
    """Each agent run is a run, and its `conversation_id` is the session. A halt raises Tripped."""

    # Only on the copy that `for_run` makes.
    _run: Run
    _step: _Step

    def __init__(
        self,
        guard: RunGuard | None = None,
        *,
        session_id: str | None = None,
        customer_id: str | None = None,
        workers: Collection[str] = (),
    ) -> None:
        """`workers` names the tools whose calls are delegations."""
        # A capability passed to a run then replaces the agent's, so nothing counts twice.
        self.id = "runguard"
        self._guard = guard or _adapters.default_guard()
        self._session_id = session_id
        self._customer_id = customer_id
        self._workers = _adapters.names(workers)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        session_id = self._session_id or (None if enclosing_run() else ctx.conversation_id)
        own = copy.copy(self)
        own._run, own._step = _adapters.new_run(self._guard, session_id, self._customer_id), _Step()
        return own

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        """Fallbacks and retries all happen inside `handler`, so none of them sees a stop."""
        await self._finish_step(ctx.messages)
        await self._run.acheck()
        try:
            response = await handler(request_context)
        except BaseException:
            with anyio.CancelScope(shield=True):  # a failed or abandoned request may be paid for too
                try:
                    await self._report(billed_usage(request_context, None))
                except RunGuardError as error:
                    log.warning("A model's usage was not reported. %s", error)
            raise
        await self._judge(request_context, response)
        return response

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
        handler: WrapToolValidateHandler,
    ) -> dict[str, Any]:
        # Before validation, so that a refused call uses up no retry and asks nobody for approval.
        self._fail_if_refused(call)
        return await handler(args)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        if call.tool_call_id not in self._step.refusals:  # approved in an earlier run, or made by a tool
            await self._check([call])
        self._fail_if_refused(call)
        try:
            with self._run:  # an agent that the tool runs joins the session
                value = await handler(args)
        except (ApprovalRequired, CallDeferred, SkipToolExecution):
            raise
        except Exception as error:
            await self._note(call.tool_call_id, _tool_results.of_exception(error))
            raise
        await self._note(call.tool_call_id, _tool_results.of_value(_shown_to_model(value)))
        return value

    async def _judge(self, request: ModelRequestContext, response: ModelResponse) -> None:
        output_tools = {tool.name for tool in request.model_request_parameters.output_tools}
        calls = []
        for call in response.tool_calls:
            if call.tool_name in output_tools:
                self._step.outputs[call.tool_call_id] = call
            elif call.tool_call_id not in self._step.refusals:
                calls.append(call)
        billed = billed_usage(request, response)
        if not billed:
            _adapters.warn_of_missing_usage(self._guard)
        await self._report(billed[:-1])
        tokens = response.usage.input_tokens
        size: Context | None = {"tokens": tokens, "automatic": True} if tokens else None
        await self._check(calls, usage=billed[-1] if billed else None, context=size)

    async def _check(self, calls: list[ToolCallPart], **report: Any) -> None:
        asked = [_call(call) for call in calls]
        refused = await _adapters.refused_calls(self._run, False, asked, self._workers, **report)
        self._step.refusals |= {call.tool_call_id: refused.get(call.tool_call_id) for call in calls}
        self._step.unreported |= {call.tool_call_id for call in calls} - refused.keys()

    def _fail_if_refused(self, call: ToolCallPart) -> None:
        if refusal := self._step.refusals.get(call.tool_call_id):
            raise ToolFailed(refusal.message)

    async def _report(self, billed: list[Usage]) -> None:
        for usage in billed:
            await ask(self._run, False, usage=usage)

    async def _note(self, call_id: str, result: Result) -> None:
        if call_id in self._step.unreported:
            self._step.unreported.remove(call_id)
            await report_result(self._run, False, {**result, "call_id": call_id})

    async def _finish_step(self, messages: list[ModelMessage]) -> None:
        """A halt is raised only here, so that every call has its answer and a final output is delivered."""
        decisions = list(self._step.refusals.values())
        # No tool ran for these: unknown tools, invalid arguments and rejected output.
        for answer in _latest_answers(messages):
            result = _result(answer)
            await self._note(answer.tool_call_id, result)
            if (output := self._step.outputs.get(answer.tool_call_id)) and answer.outcome == "retried":
                decisions.append(await _adapters.judge_afterwards(self._run, False, _call(output), result))
        self._step = _Step()
        if halt := next((d for d in decisions if d and d.halt), None):
            raise Tripped(halt)


def is_provider_failure(error: Exception) -> bool:
    """A `fallback_on` for models behind RunGuard's proxy: any API error but the proxy's own refusal."""
    headers = getattr(error, "headers", None) or {}
    return isinstance(error, ModelAPIError) and "x-runguard-reason" not in headers


def _call(call: ToolCallPart) -> ToolCall:
    return {"tool_name": call.tool_name, "tool_args": call.args or {}, "call_id": call.tool_call_id}


def _shown_to_model(value: object) -> object:
    if not isinstance(value, ToolReturn):
        return value
    return [value.return_value, value.content] if value.content else value.return_value


def _latest_answers(messages: list[ModelMessage]) -> Iterator[ToolReturnPart]:
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return
        yield from (part for part in message.parts if isinstance(part, ToolReturnPart))


def _result(answer: ToolReturnPart) -> Result:
    if answer.outcome == "success":
        return _tool_results.of_value(answer.content)
    return _tool_results.of_error_text(as_text(answer.content))
