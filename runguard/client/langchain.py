"""Middleware for LangChain's `create_agent`. Needs the `langchain` extra."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime
from langgraph.types import Command

from runguard.client import ConfigurationError, Decision, Run, RunGuard, Tripped, _adapters, _tool_results
from runguard.client._background import finish
from runguard.client._fields import Context, Result, ToolCall
from runguard.client._langchain_usage import usage_of, watching_stream
from runguard.client._payload import as_text
from runguard.client._run import ask, report_result

__all__ = ["RunGuardMiddleware"]

_UNNAMED = "unknown"
_MALFORMED = "The call's arguments could not be read."

_ToolReply = ToolMessage | Command[Any]


class _State(AgentState[Any]):
    # In the graph's state, so that a run outlives an interrupt and one middleware serves many invocations.
    runguard_run: NotRequired[Annotated[list[str], PrivateStateAttr]]
    runguard_refused: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]


class RunGuardMiddleware(AgentMiddleware[_State, Any, Any]):
    """Each invocation is a run, and its `thread_id` is the session. List it before other middleware."""

    state_schema = _State

    def __init__(
        self,
        guard: RunGuard | None = None,
        *,
        session_id: str | None = None,
        customer_id: str | None = None,
        workers: Collection[str] = (),
        steer: bool = True,
        on_stop: Literal["end", "raise"] = "end",
    ) -> None:
        """`workers` names the tools whose calls are delegations.

        With `steer`, the model reads a refusal as the tool's result and may change course until the run is
        halted. Without it, the first refusal stops the run.
        """
        if on_stop not in ("end", "raise"):
            raise ConfigurationError('on_stop: it must be "end" or "raise".')
        self._guard = guard or _adapters.default_guard()
        self._session_id = session_id
        self._customer_id = customer_id
        self._workers = _adapters.names(workers)
        self._steer = steer
        self._on_stop = on_stop

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        run = self._new_run(runtime)
        return {"runguard_run": _ids(run), "runguard_refused": {}}

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return finish(self._model_call(True, request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        return await self._model_call(False, request, handler)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolReply]
    ) -> _ToolReply:
        return finish(self._tool_call(True, request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolReply]]
    ) -> _ToolReply:
        return await self._tool_call(False, request, handler)

    def _new_run(self, runtime: Runtime[Any]) -> Run:
        thread_id = runtime.execution_info.thread_id if runtime.execution_info else None
        return _adapters.new_run(self._guard, self._session_id or thread_id, self._customer_id)

    async def _model_call(
        self, blocking: bool, request: ModelRequest[Any], handler: Callable[..., Any]
    ) -> ExtendedModelResponse[Any]:
        state: Any = request.state
        # A thread that was interrupted before this middleware was added resumes without a run.
        ids = state.get("runguard_run")
        run = self._guard.run(*ids) if ids else self._new_run(request.runtime)
        decision = await ask(run, blocking)
        if not decision.allowed:
            return self._stop(decision, [])

        with watching_stream(request.model) as streamed:
            response: ModelResponse[Any] = handler(request) if blocking else await handler(request)
        refused: dict[str, Decision] = {}
        if reply := next((m for m in reversed(response.result) if isinstance(m, AIMessage)), None):
            calls = _calls(reply, response)
            usage, context = usage_of(reply, request, streamed), _context(reply, request)
            refused = await _adapters.refusals(
                self._guard, run, blocking, calls, usage, context, self._workers
            )
            if stop := next((d for d in refused.values() if d.halt or not self._steer), None):
                return self._stop(stop, _with_every_call_answered(response.result, calls, stop.message))
            for result in _results_without_a_tool(reply, response, request):
                if str(result["call_id"]) not in refused:
                    await report_result(run, blocking, result)
            if refused:
                response = replace(response, result=[_steered(m, refused) for m in response.result])
        update = {
            "runguard_run": _ids(run),
            "runguard_refused": {call_id: refusal.message for call_id, refusal in refused.items()},
        }
        return ExtendedModelResponse(response, Command(update=update))

    def _stop(self, decision: Decision, messages: list[BaseMessage]) -> ExtendedModelResponse[Any]:
        if self._on_stop == "raise":
            raise Tripped(decision)
        _adapters.log_stop(decision)
        details = asdict(decision) | {"warnings": [notice._asdict() for notice in decision.warnings]}
        last = AIMessage(
            f"RunGuard stopped this run. {decision.user_message or decision.message}",
            response_metadata={"runguard": details},
        )
        return ExtendedModelResponse(ModelResponse([*messages, last]), Command(update={"jump_to": "end"}))

    async def _tool_call(
        self, blocking: bool, request: ToolCallRequest, handler: Callable[..., Any]
    ) -> _ToolReply:
        name, call_id = request.tool_call["name"], request.tool_call["id"]
        if refusal := request.state.get("runguard_refused", {}).get(str(call_id)):
            return _refusal(name, call_id, refusal)

        async def note(result: Result) -> None:
            if ids := request.state.get("runguard_run"):
                await report_result(
                    self._guard.run(*ids), blocking, {**result, "tool_name": name, "call_id": call_id}
                )

        try:
            reply: _ToolReply = handler(request) if blocking else await handler(request)
        except GraphBubbleUp:  # an interrupt is no failure
            raise
        except Exception as error:
            await note(_tool_results.of_exception(error))
            raise
        await note(_result(reply))
        return reply


def _ids(run: Run) -> list[str]:
    """The arguments that recreate this run with `RunGuard.run`."""
    return [run.session_id, run.run_id, *filter(None, [run.customer_id])]


def _refusal(name: str, call_id: str | None, message: str) -> ToolMessage:
    return ToolMessage(message, name=name, tool_call_id=call_id or "", status="error")


def _answers(messages: list[BaseMessage]) -> dict[str | None, ToolMessage]:
    return {message.tool_call_id: message for message in messages if isinstance(message, ToolMessage)}


def _calls(reply: AIMessage, response: ModelResponse[Any]) -> list[ToolCall]:
    """All the reply's calls, even those that no tool will run, except accepted structured output."""
    accepted = _answers(response.result) if response.structured_response is not None else {}
    return [
        {"tool_name": call["name"] or _UNNAMED, "tool_args": call["args"], "call_id": call["id"]}
        for call in (*reply.tool_calls, *reply.invalid_tool_calls)
        if call["id"] not in accepted
    ]


def _results_without_a_tool(
    reply: AIMessage, response: ModelResponse[Any], request: ModelRequest[Any]
) -> list[Result]:
    """Results for calls that never reach `wrap_tool_call`: malformed ones, and those already answered."""
    results: list[Result] = [
        {"tool_name": call["name"] or _UNNAMED, "call_id": call["id"], "error": _MALFORMED}
        for call in reply.invalid_tool_calls
    ]
    answers = _answers(response.result) if response.structured_response is None else {}
    tools = {getattr(tool, "name", None) for tool in request.tools}
    for call in reply.tool_calls:
        if answer := answers.get(call["id"]):
            # LangChain does not flag its rejection of structured output as an error.
            result: Result = (
                _result(answer) if call["name"] in tools else {"output": answer.content, "error": True}
            )
            results.append({**result, "tool_name": call["name"], "call_id": call["id"]})
    return results


def _steered(message: BaseMessage, refused: dict[str, Decision]) -> BaseMessage:
    """Append the refusal to a call's existing answer, which is kept because it says what to fix."""
    if isinstance(message, ToolMessage) and (refusal := refused.get(message.tool_call_id)):
        content = f"{message.text}\n\n{refusal.message}"
        return message.model_copy(update={"content": content, "status": "error"})
    return message


def _with_every_call_answered(
    messages: list[BaseMessage], calls: list[ToolCall], text: str
) -> list[BaseMessage]:
    """Providers refuse a history in which a call has no result, or two."""
    answers = _answers(messages)
    unrun = [call for call in calls if call["call_id"] not in answers]
    return [*messages, *(_refusal(call["tool_name"], call["call_id"], text) for call in unrun)]


def _result(reply: _ToolReply) -> Result:
    if isinstance(reply, Command) and isinstance(reply.update, dict):
        messages = reply.update.get("messages")
        if isinstance(messages, list) and messages and isinstance(messages[-1], ToolMessage):
            reply = messages[-1]
    if not isinstance(reply, ToolMessage):
        return {"output": reply}
    if reply.status == "error":
        return _tool_results.of_error_text(as_text(reply.content))
    return _tool_results.of_value(reply.content)


def _context(reply: AIMessage, request: ModelRequest[Any]) -> Context:
    counted = reply.usage_metadata["input_tokens"] if reply.usage_metadata else 0
    system = [request.system_message] if request.system_message else []
    return {"tokens": counted or count_tokens_approximately([*system, *request.messages]), "automatic": True}
