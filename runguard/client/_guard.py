"""The client, and the run that its questions belong to."""

import asyncio
import functools
import os
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeVar, Unpack, overload

from runguard.client._background import finish, submit
from runguard.client._decision import ConfigurationError, Decision, Tripped, Unavailable
from runguard.client._fields import Question, Report, Result
from runguard.client._payload import encode
from runguard.client._tool import guard_tool
from runguard.client._transport import Transport, log

DEFAULT_URL = "http://127.0.0.1:8000"
_WARNINGS_KEPT = 100

F = TypeVar("F", bound=Callable[..., Any])

entered_runs: ContextVar[tuple["Run", ...]] = ContextVar("runguard_runs", default=())


class RunGuard:
    """One app on one server. Share it between threads, tasks and event loops; it needs no closing."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        deadline: float = 1.0,
        fail_open: bool = True,
        guard_types: Sequence[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        """`deadline` is the most seconds that one request may take, its retries included."""
        url = url or os.environ.get("RUNGUARD_URL") or DEFAULT_URL
        key = key or os.environ.get("RUNGUARD_KEY", "")
        self._transport = Transport(url.strip(), key.strip(), deadline, fail_open)
        self._settings = {"guard_types": guard_types, "overrides": overrides}
        self._warned: set[str] = set()

    def run(self, session_id: str | None = None, run_id: str | None = None) -> "Run":
        """One task in a conversation. An id that is left out is made up."""
        return Run(self, _or_new(session_id), _or_new(run_id))

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, omit: Collection[str] = ()) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, omit: Collection[str] = ()) -> Any:
        """Ask before each call of a function, and report its result. A refused call raises Tripped.

        Calls belong to the run of the enclosing `with guard.run():`. Arguments named in `omit` are not sent.
        """
        decorate = functools.partial(guard_tool, find_run=self._required_run, name=name, omit=omit)
        return decorate if function is None else decorate(function)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _WARNINGS_KEPT:
            self._warned.add(message)
            log.warning("%s", message)

    def _required_run(self) -> "Run":
        run = next((run for run in reversed(entered_runs.get()) if run._guard is self), None)
        if run is None:
            raise ConfigurationError(
                "A guarded tool was called outside a run. Call it inside `with guard.run(session_id) as run:`; "
                "in a thread of your own, enter `with run:` again."
            )
        return run

    def __deepcopy__(self, memo: object) -> Self:
        return self  # frameworks copy the objects that hold it


class Run:
    """Made by `RunGuard.run`. Inside `with run:`, guarded tools report to it."""

    def __init__(self, guard: RunGuard, session_id: str, run_id: str) -> None:
        self.session_id = session_id
        self.run_id = run_id
        self._guard = guard
        self._warnings: dict[str, str] = {}

    def __enter__(self) -> Self:
        entered_runs.set((*entered_runs.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        entered_runs.set(entered_runs.get()[:-1])

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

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
        # The server keeps its own count. Any count makes this a question, which a halted run is refused.
        return await self._send(blocking, {**fields, "call_count": fields.get("call_count") or 0})

    async def _note(self, blocking: bool, result: Result) -> None:
        """Report a result without ever costing the caller that result. The next question raises."""
        try:
            await self._ask(blocking, results=result)
        except (ConfigurationError, Unavailable) as error:
            log.warning("A tool's result was not reported. %s", error)

    async def _send(self, blocking: bool, fields: Mapping[str, Any]) -> Decision:
        guard = self._guard
        body = encode({"session_id": self.session_id, "run_id": self.run_id, **guard._settings, **fields})
        answer = submit(lambda http: guard._transport.ask(http, body))
        decision = answer.result() if blocking else await asyncio.wrap_future(answer)
        for check, message in decision.warnings:
            if check != "request":
                log.info("%s", message)
                self._warnings[check] = message
            else:
                guard._warn_once(message)
        return decision


def _allowed(decision: Decision) -> Decision:
    if not decision.allowed:
        raise Tripped(decision)
    return decision


def _or_new(given: str | None) -> str:
    return uuid.uuid4().hex if given is None else str(given)
