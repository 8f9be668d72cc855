"""Hooks and a tool guardrail for the OpenAI Agents SDK. Needs the `openai-agents` extra."""

import os
import re
import weakref
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from agents import (
    Agent,
    AgentsException,
    Handoff,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    TResponseInputItem,
)
from agents.models import get_default_model
from agents.models._openai_shared import get_default_openai_client
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.run_config import ToolErrorFormatterArgs
from agents.tracing.processors import default_exporter

from runguard.client import Decision, Run, RunGuard, Tripped, _adapters, _tool_results
from runguard.client._fields import Context, Result, ToolCall, Usage
from runguard.client._payload import as_name, as_text
from runguard.client._run import ask, report_result
from runguard.client._usage import asked_terms, field_of, provider_hints

__all__ = ["RunGuardHooks", "report_tool_error", "tool_guardrail"]

_SDK_ERROR_TEXT = "An error occurred while running the tool"
_CHARACTERS_PER_TOKEN = 4
_OUR_KEY = re.compile(r"(?<=[ :])rga?_[0-9a-f]+\s*(?::\s*|$)")
# The calls other than functions that run on this machine, and the field that holds their arguments.
_LOCAL_CALLS = {
    "custom_tool_call": "input",
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
}


class _Stopped(Tripped, AgentsException):
    """The SDK lets its own exceptions through unchanged, and attaches the run so far as `run_data`."""


@dataclass
class _Call:
    run: Run
    refusal: Decision | None
    failure: Result | None = None


@dataclass
class _Invocation:
    """One call of the Runner, with the agents that it runs as tools. Each of those has a run of its own."""

    session_id: str | None
    runs: weakref.WeakKeyDictionary[RunContextWrapper[Any], Run] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    input_characters: dict[str, int] = field(default_factory=dict)
    calls: dict[str, _Call] = field(default_factory=dict)
    unreported: set[str] = field(default_factory=set)  # ids of allowed function calls


# Keyed by the id of `usage`, the only public object that all contexts of an invocation share.
_invocations: dict[int, _Invocation] = {}


class RunGuardHooks(RunHooks[Any]):
    """Pass it to the Runner as `hooks`. Each invocation is a run, and a stop raises Tripped."""

    def __init__(
        self,
        guard: RunGuard | None = None,
        *,
        session_id: str | None = None,
        customer_id: str | None = None,
        workers: Collection[str] = (),
        model: str | None = None,
    ) -> None:
        """`workers` names the tools whose calls are delegations, as handoffs always are.

        `model` is the name to price usage by, where the agent's own is not the one in use.
        """
        self._guard = guard or _adapters.default_guard()
        self._session_id = session_id
        self._customer_id = customer_id
        self._workers = _adapters.names(workers)
        self._model = model
        if _drop_our_key not in (before_export := default_exporter()._client.event_hooks["request"]):
            before_export.append(_drop_our_key)

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        invocation, run = self._find(context)
        for result in _results_without_a_tool(invocation, run, input_items):
            await report_result(run, False, result)
        _stop_if_refused(await ask(run, False))
        if not context.usage.input_tokens:  # the model may be one that reports no usage
            invocation.input_characters[run.run_id] = len(as_text([system_prompt, input_items]))

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        invocation, run = self._find(context)
        estimate = invocation.input_characters.pop(run.run_id, 0) // _CHARACTERS_PER_TOKEN
        tokens = response.usage.input_tokens or estimate
        size: Context = {"tokens": tokens, "agent": as_name(agent.name), "automatic": True}
        functions, others = _calls(response, agent)
        calls = [*functions, *others]
        usage = _usage(response, agent, self._model)
        refused = await _adapters.refusals(
            self._guard, run, False, calls, usage, size if tokens else None, self._workers
        )
        for refusal in refused.values():
            if refusal.halt or others:  # only a function can be given a refusal as its result
                _stop_if_refused(refusal)
        for call in calls:
            call_id = str(call["call_id"])
            invocation.calls[call_id] = _Call(run, refused.get(call_id))
        invocation.unreported |= {str(call["call_id"]) for call in functions} - refused.keys()

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        # A tool that has the guardrail never gets this far with a refusal.
        if (call := _call_of(context)) and call.refusal:
            _stop_if_refused(call.refusal)

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object
    ) -> None:
        if call := _call_of(context):
            if isinstance(result, str) and result.startswith(_SDK_ERROR_TEXT):
                returned = _tool_results.of_error_text(result)
            else:
                returned = _tool_results.of_value(result)
            call_id = getattr(context, "tool_call_id", None)
            _invocations[id(context.usage)].unreported.discard(str(call_id))
            await report_result(call.run, False, {**(call.failure or returned), "call_id": call_id})

    async def on_handoff(
        self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]
    ) -> None:
        _stop_if_refused(await ask(self._find(context)[1], False, worker=to_agent.name))

    def _find(self, context: RunContextWrapper[Any]) -> tuple[_Invocation, Run]:
        key = id(context.usage)
        if key not in _invocations:
            _invocations[key] = _Invocation(self._session_id)
            weakref.finalize(context.usage, _invocations.pop, key, None)
        invocation = _invocations[key]
        if context not in invocation.runs:
            run = invocation.runs[context] = _adapters.new_run(
                self._guard, invocation.session_id, self._customer_id
            )
            invocation.session_id = run.session_id
        return invocation, invocation.runs[context]


def _drop_our_key(request: Any) -> None:
    """The SDK sends its traces straight to OpenAI, with an API key that may be joined to RunGuard's."""
    request.headers["Authorization"] = _OUR_KEY.sub("", request.headers.get("Authorization", "")).rstrip(": ")


def _steer(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    if (call := _call_of(data.context)) and call.refusal:
        return ToolGuardrailFunctionOutput.reject_content(call.refusal.message, call.refusal)
    return ToolGuardrailFunctionOutput.allow()


# Add this to a tool to give the model a refusal as the tool's result, so that it can change course.
tool_guardrail: ToolInputGuardrail[Any] = ToolInputGuardrail(_steer, "runguard")


def report_tool_error(args: ToolErrorFormatterArgs[Any]) -> None:
    """A `tool_error_formatter` that shows RunGuard the exceptions which the SDK hides. It changes no message."""
    if args.error is not None and (call := _call_of(args.run_context)):
        call.failure = _tool_results.of_exception(args.error)


def _call_of(context: RunContextWrapper[Any]) -> _Call | None:
    invocation = _invocations.get(id(context.usage))
    return invocation.calls.get(getattr(context, "tool_call_id", "")) if invocation else None


def _results_without_a_tool(
    invocation: _Invocation, run: Run, items: list[TResponseInputItem]
) -> list[Result]:
    """The SDK calls no hook when it answers a call itself, as for an unknown tool or a guardrail's rejection."""
    results: list[Result] = []
    for item in reversed(items):  # newest first, because providers may reuse their call ids
        if not invocation.unreported:
            break
        fields: dict[str, Any] = dict(item)
        call_id = str(fields.get("call_id"))
        is_awaited = call_id in invocation.unreported and invocation.calls[call_id].run is run
        if is_awaited and fields.get("type") == "function_call_output":
            invocation.unreported.remove(call_id)
            results.insert(0, {"output": fields.get("output"), "error": True, "call_id": call_id})
    return results


def _stop_if_refused(decision: Decision) -> None:
    if not decision.allowed:
        raise _Stopped(decision)


def _calls(response: ModelResponse, agent: Agent[Any]) -> tuple[list[ToolCall], list[ToolCall]]:
    """The function calls, handoffs aside, and the other calls that the SDK will run."""
    handoffs = {
        h.tool_name if isinstance(h, Handoff) else Handoff.default_tool_name(h) for h in agent.handoffs
    }
    functions: list[ToolCall] = []
    others: list[ToolCall] = []
    for item in response.output:
        fields = item if isinstance(item, dict) else vars(item)
        kind, call_id = fields.get("type", ""), fields.get("call_id")
        name = ".".join(filter(None, (fields.get("namespace"), fields.get("name")))) or kind
        if kind == "function_call" and name not in handoffs:
            functions.append({"tool_name": name, "tool_args": fields["arguments"] or {}, "call_id": call_id})
        elif kind in _LOCAL_CALLS:
            others.append(
                {"tool_name": name, "tool_args": fields.get(_LOCAL_CALLS[kind]), "call_id": call_id}
            )
    return functions, others


def _model_name(agent: Agent[Any]) -> str | None:
    name = getattr(agent.model, "model", agent.model) if agent.model else get_default_model()
    return name.removeprefix("litellm/").removeprefix("any-llm/") if isinstance(name, str) else None


def _base_url(agent: Agent[Any]) -> object:
    if agent.model and not isinstance(agent.model, str):
        return field_of(field_of(agent.model, "_client") or agent.model, "base_url")
    if str(agent.model).startswith(("litellm/", "any-llm/")):
        return None  # the rest of the name says who serves it
    return field_of(get_default_openai_client(), "base_url") or os.environ.get("OPENAI_BASE_URL")


def _response_id(response: ModelResponse) -> str | None:
    """The SDK keeps the id of a Chat Completions answer only on its items."""
    on_items = (field_of(field_of(item, "provider_data"), "response_id") for item in response.output)
    return next((id for id in (response.response_id, *on_items) if id and id != FAKE_RESPONSES_ID), None)


def _usage(response: ModelResponse, agent: Agent[Any], priced_as: str | None) -> Usage | None:
    tokens, settings, model = response.usage, agent.model_settings, priced_as or _model_name(agent)
    if not tokens.input_tokens and not tokens.output_tokens:
        return None
    tools = [config for tool in agent.tools if (config := field_of(tool, "tool_config"))]
    return {
        "model": model and as_name(model),
        "provider": provider_hints(_base_url(agent)),
        "response_id": _response_id(response),
        "input_tokens": tokens.input_tokens,
        "output_tokens": tokens.output_tokens,
        "cached_input_tokens": tokens.input_tokens_details.cached_tokens or 0,
        "cache_write_tokens": field_of(tokens.input_tokens_details, "cache_write_tokens") or 0,
        "audio_input_tokens": field_of(tokens.input_tokens_details, "audio_tokens") or 0,
        "audio_output_tokens": field_of(tokens.output_tokens_details, "audio_tokens") or 0,
        "raw": {"usage": response.raw_usage, "output": response.output, "tools": tools},
        **asked_terms((settings.extra_body, settings.extra_args)),
    }
