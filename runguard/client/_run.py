"""One task of an agent: its checks, its reports and its guarded tools."""

import functools
import inspect
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self, TypeVar, Unpack, overload

from runguard.client import _tool_results
from runguard.client._background import finish
from runguard.client._decision import ConfigurationError, Decision, Tripped, Unavailable
from runguard.client._fields import Question, Report, Result
from runguard.client._sender import Sender
from runguard.client._transport import log

F = TypeVar("F", bound=Callable[..., Any])

_entered_runs: ContextVar[tuple["Run", ...]] = ContextVar("runguard_runs", default=())


class Run:
    """Made by `RunGuard.run`. Inside `with run:`, guarded tools report to it."""

    def __init__(self, sender: Sender, session_id: str, run_id: str, customer_id: str | None = None) -> None:
        self.session_id = session_id
        self.run_id = run_id
        self.customer_id = customer_id
        self._sender = sender
        self._warnings: dict[str, str] = {}

    def __enter__(self) -> Self:
        _entered_runs.set((*_entered_runs.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered_runs.set(_entered_runs.get()[:-1])

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, omit: Collection[str] = ()) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, omit: Collection[str] = ()) -> Any:
        """Like `RunGuard.tool`, but calls belong to this run in any thread, with no `with` block."""
        decorate = functools.partial(guard_tool, find_run=lambda: self, name=name, omit=omit)
        return decorate if function is None else decorate(function)

    def check(
        self, tool_name: str | None = None, tool_args: Any = None, **fields: Unpack[Question]
    ) -> Decision:
        """Ask whether the agent may act; with no action, whether it may go on at all. Raises Tripped."""
        return _allowed(finish(self._ask(True, tool_name=tool_name, tool_args=tool_args, **fields)))

    async def acheck(
        self, tool_name: str | None = None, tool_args: Any = None, **fields: Unpack[Question]
    ) -> Decision:
        return _allowed(await self._ask(False, tool_name=tool_name, tool_args=tool_args, **fields))

    def report(self, **fields: Unpack[Report]) -> Decision:
        """Say what has happened. Raises Tripped if that trips a check; it is recorded all the same."""
        return _allowed(finish(self._send(True, fields)))

    async def areport(self, **fields: Unpack[Report]) -> Decision:
        return _allowed(await self._send(False, fields))

    def pop_warnings(self) -> list[str]:
        """Each check's latest warning since the last call of this method, to put into the next prompt."""
        return [message for check in list(self._warnings) if (message := self._warnings.pop(check, None))]

    async def _ask(self, blocking: bool, **fields: Any) -> Decision:
        # Sending `call_count`, even 0, marks this as an action, so a halted run gets 409.
        # The server counts the calls itself.
        return await self._send(blocking, {**fields, "call_count": fields.get("call_count") or 0})

    async def _send(self, blocking: bool, fields: Mapping[str, Any]) -> Decision:
        ids = {"session_id": self.session_id, "run_id": self.run_id, "customer_id": self.customer_id}
        decision = await self._sender.send(blocking, {**ids, **fields})
        for check, message in decision.warnings:
            if check == "request":  # meant for the programmer, not for the model
                self._sender.warn_once(message)
            else:
                log.info("%s", message)
                self._warnings[check] = message
        return decision


def enclosing_run(sender: Sender | None = None) -> Run | None:
    """The run of the innermost `with` block. Given a sender, only the runs that use it count."""
    return next((run for run in reversed(_entered_runs.get()) if sender in (None, run._sender)), None)


async def ask(run: Run, blocking: bool, **fields: Any) -> Decision:
    """`check` or `acheck`, for code that serves sync and async callers. A refusal is returned, not raised."""
    try:
        return run.check(**fields) if blocking else await run.acheck(**fields)
    except Tripped as trip:
        return trip.decision


async def report_result(run: Run, blocking: bool, result: Result) -> None:
    """Never raises, because the caller would lose the tool's result. After a trip, the next call is refused."""
    try:
        await ask(run, blocking, results=result)
    except (ConfigurationError, Unavailable) as error:
        log.warning("A tool's result was not reported. %s", error)


def _allowed(decision: Decision) -> Decision:
    if not decision.allowed:
        raise Tripped(decision)
    return decision


def guard_tool(function: Any, find_run: Callable[[], Run], name: str | None, omit: Collection[str]) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(guard_tool(function.__func__, find_run, name, omit))
    if not callable(function):
        raise ConfigurationError(
            "guard.tool takes a function. Put it directly above the `def`, below any framework's decorator, "
            "and give a name as name=..."
        )
    named = function.func if isinstance(function, functools.partial) else function
    tool_name = name or getattr(named, "__name__", type(named).__name__)
    read_arguments = _argument_reader(function, {omit} if isinstance(omit, str) else set(omit))

    async def guarded(blocking: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        run, call_id = find_run(), uuid.uuid4().hex
        decision = await ask(
            run, blocking, tool_name=tool_name, tool_args=read_arguments(args, kwargs), call_id=call_id
        )
        if not decision.allowed:
            raise Tripped(decision)

        async def watch(blocking: bool, call: Callable[[], Any]) -> Any:
            try:
                value = call() if blocking else await call()
            except Exception as error:
                await report_result(run, blocking, {**_tool_results.of_exception(error), "call_id": call_id})
                raise
            if blocking and inspect.iscoroutine(value):  # an async function behind a plain wrapper
                return watch(False, lambda: value)
            result = _tool_results.of_value(value)
            # A stream's content is not known yet.
            if "status_code" in result or not isinstance(value, Iterator | AsyncIterator | Awaitable):
                await report_result(run, blocking, {**result, "call_id": call_id})
            return value

        if decision.unreachable:  # the server knows of no call, so a result would only cost another wait
            return function(*args, **kwargs) if blocking else await function(*args, **kwargs)
        return await watch(blocking, lambda: function(*args, **kwargs))

    @functools.wraps(function)
    def call_sync(*args: Any, **kwargs: Any) -> Any:
        return finish(guarded(True, args, kwargs))

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await guarded(False, args, kwargs)

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return call_async if is_async else call_sync


def _argument_reader(
    function: Callable[..., Any], omit: set[str]
) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Arguments go by name, so that f(1) and f(x=1) are the same call."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-ins have none
        signature = inspect.signature(lambda *args, **kwargs: None)
    parameters = signature.parameters
    extras = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
    if extras is None and (unknown := omit - set(parameters)):
        raise ConfigurationError(f"omit: the function has no argument named {min(unknown)!r}.")
    hidden = omit | ({"self", "cls"} & set(list(parameters)[:1]))

    def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            named = dict(signature.bind(*args, **kwargs).arguments)
            if extras is not None:
                named.update(named.pop(extras, {}))
        except TypeError:  # the call will fail by itself, and a model may well repeat it
            named = dict(zip(parameters, args, strict=False)) | kwargs
        return {name: value for name, value in named.items() if name not in hidden}

    return read
