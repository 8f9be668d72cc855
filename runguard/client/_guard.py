"""The client: its settings, its runs and its decorator."""

import functools
import os
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self, overload

from runguard.client._background import finish
from runguard.client._decision import ConfigurationError
from runguard.client._run import F, Run, enclosing_run, guard_tool
from runguard.client._sender import Sender
from runguard.client._transport import Transport

DEFAULT_URL = "http://127.0.0.1:8000"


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
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`deadline` is the most seconds that one request may take, its retries included.

        `clock` times the pauses and log reminders during an outage, so that a test need not wait for them.
        """
        url = url or os.environ.get("RUNGUARD_URL") or DEFAULT_URL
        key = key or os.environ.get("RUNGUARD_KEY", "")
        transport = Transport(url.strip(), key.strip(), deadline, fail_open, clock)
        self._sender = Sender(transport, {"guard_types": guard_types, "overrides": overrides})

    def run(
        self, session_id: str | None = None, run_id: str | None = None, customer_id: str | None = None
    ) -> Run:
        """One task in a conversation. A session or run id that is left out is made up.

        `customer_id` is whom the work is for. Without one, the session's latest is charged.
        """
        customer_id = None if customer_id is None else str(customer_id)
        return Run(self._sender, _or_new(session_id), _or_new(run_id), customer_id)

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

    def flush(self) -> bool:
        """Send the usage that an outage has left waiting, and say whether all of it has gone.

        This happens by itself in the background and at exit. Call it where a process is frozen or killed instead.
        """
        return finish(self._sender.flush(True))

    async def aflush(self) -> bool:
        return await self._sender.flush(False)

    def _required_run(self) -> Run:
        run = enclosing_run(self._sender)
        if run is None:
            raise ConfigurationError(
                "A guarded tool was called outside a run. Call it inside `with guard.run(session_id) as run:`; "
                "in a thread of your own, enter `with run:` again. If a framework calls it from another thread, "
                "bind it to its run with `@run.tool` in place of `@guard.tool`."
            )
        return run

    def __deepcopy__(self, memo: object) -> Self:
        return self  # frameworks copy the objects that hold it


def _or_new(given: str | None) -> str:
    return uuid.uuid4().hex if given is None else str(given)
