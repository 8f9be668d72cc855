"""Guards a smolagents agent with its tools, its model and its managed agents. Needs the `smolagents` extra."""

import copy
import functools
import threading
import uuid
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from smolagents import (  # type: ignore[import-untyped]
    ActionStep,
    AgentToolExecutionError,
    ChatMessage,
    CodeAgent,
    LocalPythonExecutor,
    MultiStepAgent,
    ToolCallingAgent,
)

from runguard.client import (
    ConfigurationError,
    Decision,
    Run,
    RunGuard,
    RunGuardError,
    Tripped,
    _adapters,
    _tool_results,
)
from runguard.client._background import finish
from runguard.client._fields import Context, Result, ToolCall, Usage
from runguard.client._payload import as_name
from runguard.client._run import ask, report_result
from runguard.client._streams import noted
from runguard.client._usage import asked_terms, field_of, first_text, provider_hints

__all__ = ["guard_agent"]

A = TypeVar("A", bound=MultiStepAgent)
T = TypeVar("T")

_FINAL_ANSWER = "final_answer"


def guard_agent(
    agent: A, guard: RunGuard | None = None, *, session_id: str | None = None, customer_id: str | None = None
) -> A:
    """Make each `agent.run()` a run, which raises Tripped when it is halted. Returns the same agent."""
    if not isinstance(agent, CodeAgent | ToolCallingAgent):
        raise ConfigurationError("guard_agent takes a smolagents CodeAgent or ToolCallingAgent.")
    _AgentGuard(agent, guard or _adapters.default_guard(), session_id, customer_id).install()
    return agent


class _Stop(BaseException):
    """A BaseException, because smolagents and model-written code catch every Exception and carry on."""

    def __init__(self, error: RunGuardError) -> None:
        self.error = error


class _AgentGuard:
    """An agent has one memory, and so one run at a time. Its tools find that run here, from any thread."""

    _run: Run

    def __init__(self, agent: Any, guard: RunGuard, session_id: str | None, customer_id: str | None) -> None:
        self._agent = agent
        self._guard = guard
        self._session_id = session_id
        self._customer_id = customer_id
        self._lock = threading.Lock()
        self._active_runs = 0  # more than one if a manager calls the agent twice in parallel
        self._step_has_calls = False
        self._reply_refusal: Decision | None = None
        self._waiting: list[tuple[ToolCall, Decision | None]] = []  # judged, and not yet run

    def install(self) -> None:
        """Patch the agent. The originals come from its class, so guarding twice does not wrap twice."""
        self._agent._run_stream = self._start
        if isinstance(self._agent, ToolCallingAgent):
            self._agent.process_tool_calls = self._process_tool_calls
            self._agent.execute_tool_call = self._execute_tool_call

    def _start(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        run = _adapters.new_run(self._guard, self._session_id, self._customer_id)
        return self._events(run, type(self._agent)._run_stream(self._agent, *args, **kwargs))

    def _events(self, run: Run, events: Iterator[Any]) -> Iterator[Any]:
        self._attach(run)
        latest_step = None
        try:
            for event in events:
                if isinstance(event, ActionStep) and event is not latest_step:  # the last may come twice
                    latest_step = event
                    self._finish_step(event)
                yield event
        except _Stop as stop:
            raise stop.error from None
        finally:
            self._detach()

    def _attach(self, run: Run) -> None:
        """Done for each run, because tools and models may be exchanged between runs."""
        agent = self._agent
        with self._lock:
            self._run = run
            self._active_runs += 1
            if self._active_runs == 1:
                self._step_has_calls, self._waiting = False, []
            if not isinstance(agent.model, _GuardedModel):
                agent.model = _GuardedModel(agent.model, self)
        for worker in agent.managed_agents.values():
            if "_run_stream" not in vars(worker):
                guard_agent(worker, self._guard)
        if isinstance(getattr(agent, "python_executor", None), LocalPythonExecutor):
            tools = {**agent.tools, **agent.managed_agents}
            guarded = {name: self._for_code(name, tool) for name, tool in tools.items()}
            agent.python_executor.send_tools(guarded | {_FINAL_ANSWER: tools[_FINAL_ANSWER]})

    def _detach(self) -> None:
        with self._lock:
            self._active_runs -= 1
            if not self._active_runs and isinstance(self._agent.model, _GuardedModel):
                self._agent.model = self._agent.model.unguarded

    def before_model_call(self) -> None:
        if not (decision := _answer(ask(self._run, True))).allowed:
            raise _Stop(Tripped(decision))

    def after_model_call(self, usage: Usage | None) -> None:
        """Report usage. A refusal applies only to calls: a reply with none is paid for, so it is delivered."""
        self._reply_refusal = None
        if usage is None:
            _adapters.warn_of_missing_usage(self._guard)
            return
        size: Context = {"tokens": usage["input_tokens"], "automatic": True}
        if not (decision := _answer(ask(self._run, True, usage=usage, context=size))).allowed:
            self._reply_refusal = decision

    def _for_code(self, name: str, tool: Any) -> Callable[..., Any]:
        def call_tool(*args: Any, **kwargs: Any) -> Any:
            # By name, so that f(1) and f(x=1) are the same call.
            call = _call(name, dict(zip(tool.inputs, args, strict=False)) | kwargs)
            if refusal := self._refusals([call]).get(str(call["call_id"])):
                raise Tripped(refusal)
            return self._watch(call, lambda: tool(*args, **kwargs))

        return call_tool

    def _process_tool_calls(self, chat_message: ChatMessage, memory_step: ActionStep) -> Iterator[Any]:
        functions = {call.id: call.function for call in chat_message.tool_calls}.values()
        calls = [_call(f.name, f.arguments or {}) for f in functions if f.name != _FINAL_ANSWER]
        refused = self._refusals(calls) if calls else {}
        self._waiting += [(call, refused.get(str(call["call_id"]))) for call in calls]
        yield from type(self._agent).process_tool_calls(self._agent, chat_message, memory_step)

    def _execute_tool_call(self, tool_name: str, arguments: Any) -> Any:
        execute = functools.partial(type(self._agent).execute_tool_call, self._agent, tool_name, arguments)
        with self._lock:  # smolagents does not say which of the reply's calls this is
            asked = (tool_name, arguments)
            found = next((w for w in self._waiting if (w[0]["tool_name"], w[0]["tool_args"]) == asked), None)
            if found:
                self._waiting.remove(found)
        if found is None:
            return execute()
        call, refusal = found
        if refusal:
            raise AgentToolExecutionError(refusal.message, self._agent.logger)
        return self._watch(call, execute)

    def _refusals(self, calls: list[ToolCall]) -> dict[str, Decision]:
        if not self._active_runs:
            raise ConfigurationError("A guarded agent's tool was called outside `agent.run()`.")
        self._step_has_calls = True
        if self._reply_refusal:
            refused = {str(call["call_id"]): self._reply_refusal for call in calls}
        else:
            refused = _answer(_adapters.refused_calls(self._run, True, calls, self._agent.managed_agents))
        for refusal in refused.values():
            _stop_if_halted(refusal)
        return refused

    def _watch(self, call: ToolCall, execute: Callable[[], Any]) -> Any:
        run = self._run

        def note(result: Result) -> None:
            finish(report_result(run, True, {**result, "call_id": call["call_id"]}))

        try:
            with run:  # a managed agent joins the session
                value = execute()
        except Exception as error:
            # smolagents' own wrapping repeats the arguments, which would make equal failures differ.
            cause = error.__cause__ if isinstance(error, AgentToolExecutionError) else None
            note(_tool_results.of_exception(cause or error))
            raise
        note(_tool_results.of_value(value))
        return value

    def _finish_step(self, step: ActionStep) -> None:
        """A step that reached no tool, such as failing code or an unreadable reply, is an attempt too."""
        had_calls, self._step_has_calls = self._step_has_calls, False
        if had_calls or step.is_final_answer or step.model_output_message is None:
            return
        attempt = step.code_action or step.model_output or ""
        call = _call("python_interpreter" if step.code_action else "unreadable_reply", attempt)
        result: Result = {"error": str(step.error)} if step.error else {"output": step.observations}
        decision = self._reply_refusal or _answer(_adapters.judge_afterwards(self._run, True, call, result))
        if not decision.allowed:
            _stop_if_halted(decision)
            step.observations = "\n".join(filter(None, (step.observations, decision.message)))


class _GuardedModel:
    """Stands in for an agent's model during a run. The model itself may be shared, so it is left as it is."""

    def __init__(self, model: Any, owner: _AgentGuard) -> None:
        self.unguarded = model
        self._owner = owner
        if hasattr(model, "generate_stream"):
            self.generate_stream = self._generate_stream

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "unguarded"), name)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        self._owner.before_model_call()
        reply = self.unguarded.generate(*args, **kwargs)
        self._owner.after_model_call(self._usage([reply.token_usage], reply.raw))
        return reply

    __call__ = generate

    def _generate_stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        self._owner.before_model_call()
        counts = []
        raw: dict[str, Any] = {}
        try:
            for delta in _noting_stream(self.unguarded, raw).generate_stream(*args, **kwargs):
                counts.append(delta.token_usage)
                yield delta
        finally:
            self._owner.after_model_call(self._usage(counts, raw))

    def _usage(self, counts: list[Any], raw_reply: Any) -> Usage | None:
        if not (counts := [count for count in counts if count]):
            return None
        model = self.unguarded
        name, base_url = first_text(model, "model_id"), field_of(field_of(model, "client"), "base_url")
        return {
            "model": name and as_name(name),
            "provider": provider_hints(base_url or first_text(model, "api_base"), type(model).__name__),
            "response_id": first_text(raw_reply, "id"),
            "input_tokens": sum(count.input_tokens for count in counts),
            "output_tokens": sum(count.output_tokens for count in counts),
            "raw": {part: field_of(raw_reply, part) for part in ("model", "service_tier", "usage")},
            **asked_terms([field_of(model, "kwargs")]),
        }


def _noting_stream(model: Any, raw: dict[str, Any]) -> Any:
    """smolagents' API models keep only two counts of a stream. Their `retryer` is handed the stream itself."""
    is_its_own = model.generate_stream.__module__ == "smolagents.models"
    if not (is_its_own and hasattr(model, "retryer")):
        return model
    noting = copy.copy(model)
    noting.retryer = lambda *args, **kwargs: noted(raw, model.retryer(*args, **kwargs))
    return noting


def _call(name: str, arguments: Any) -> ToolCall:
    return {"tool_name": name, "tool_args": arguments, "call_id": uuid.uuid4().hex}


def _answer(question: Coroutine[Any, Any, T]) -> T:
    """A wrong key, or an outage while failing closed, ends the run as a halt does."""
    try:
        return finish(question)
    except RunGuardError as error:
        raise _Stop(error) from None


def _stop_if_halted(decision: Decision) -> None:
    if decision.halt:
        raise _Stop(Tripped(decision))
