"""The decorator that guards a function."""

import functools
import inspect
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from typing import Any

from runguard.client import _tool_results
from runguard.client._background import finish
from runguard.client._decision import ConfigurationError, Tripped
from runguard.client._run import Run, ask, report_result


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
