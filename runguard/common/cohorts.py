"""Lets concurrent requests go through each stage of their work together.

One request runs more code than the processor's caches hold, so a stage is far cheaper when it is run for
many requests in a row. They also reach the store together, and share a round trip.
"""

import asyncio

_TURNS_TO_ASSEMBLE = 8  # of the event loop, which take microseconds unless it has other work


class Cohorts:
    """A request counts as in flight inside `with`. A lone request never waits."""

    def __init__(self) -> None:
        self._under_way = 0
        self._start: asyncio.Event | None = None  # of the cohort that is assembling

    def __enter__(self) -> None:
        self._under_way += 1

    def __exit__(self, *_: object) -> None:
        self._under_way -= 1

    async def assemble(self) -> None:
        """Wait briefly for other requests to join. All then continue in order of arrival."""
        if self._under_way > 1:
            if self._start is None:
                self._start = asyncio.Event()
                self._count_down(self._start, _TURNS_TO_ASSEMBLE)
            await self._start.wait()

    async def next_stage(self) -> None:
        """Let the others finish the present stage first."""
        if self._under_way > 1:
            await asyncio.sleep(0)

    def _count_down(self, start: asyncio.Event, turns: int) -> None:
        if turns:
            asyncio.get_running_loop().call_soon(self._count_down, start, turns - 1)
        else:
            self._start = None
            start.set()
