"""Usage that did not reach the server. It is sent again in the background, and once more at exit."""

import asyncio
import atexit
import contextlib
import itertools
import json
import logging
import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp

from runguard.client._background import submit
from runguard.client._decision import ConfigurationError
from runguard.client._payload import encode
from runguard.client._refusals import refusals_of
from runguard.client._request import NoAnswerError, RejectedError, Server, is_unchecked
from runguard.client._usage import first_text

log = logging.getLogger("runguard.client")

_MOST_REPORTS = 10_000
_MOST_POOLS = 10_000
_LOSSES_LISTED = 20
_PAUSE_SECONDS = 1
_PATIENT_SECONDS = 5  # nobody waits for the background, so it outlasts a server that is only slow
_LATE_FIELDS = ("session_id", "run_id", "customer_id", "flow", "usage")  # a stale call is not judged again

_Report = dict[str, Any]


def with_response_id(usage: Any) -> Any:
    """The server charges a response id once, whichever request or store brings it."""
    if usage is not None and not isinstance(usage, Mapping):  # such as an SDK's own object
        usage = json.loads(encode({"usage": usage}))["usage"]
    if not usage or not isinstance(usage, Mapping) or usage.get("response_id") or usage.get("responseId"):
        return usage
    stated = first_text(usage.get("raw"), "id", "response_id", "responseId")
    return {**usage, "response_id": stated or f"runguard-{uuid.uuid4().hex}"}


@dataclass
class _Pool:
    """Reports that differ only in their numbers."""

    count: int
    totals: list[float]


class Backlog:
    """Used on the background loop alone."""

    def __init__(self, server: Server, http: aiohttp.ClientSession, deadline: float) -> None:
        self._server, self._http, self._deadline = server, http, deadline
        self._reports: dict[str, _Report] = {}  # by the idempotency key of their first attempt
        self._pools: dict[str, _Pool] = {}  # by their report, with 0 for each number
        self._woken = asyncio.Event()
        self._task = asyncio.create_task(self._keep_trying())

    def add(self, idempotency_key: str, request: Mapping[str, Any]) -> None:
        report = {name: request[name] for name in _LATE_FIELDS if name in request}
        if len(self._reports) < _MOST_REPORTS:
            self._reports[idempotency_key] = report
        else:
            self._fold(report)

    def wake(self) -> None:
        self._woken.set()

    async def flush(self) -> bool:
        """Go on for as long as the server takes reports, as it does in bursts under a rate limit."""
        while await self._send_all(self._deadline) and self._has_any():
            await asyncio.sleep(_PAUSE_SECONDS)
        return not self._has_any()

    def give_up(self) -> None:
        self._task.cancel()
        count = len(self._reports) + sum(pool.count for pool in self._pools.values())
        first = json.dumps(list(itertools.islice(self._reports.values(), _LOSSES_LISTED)))
        log.error("Usage reports that never reached RunGuard, and are lost: %d. The first: %s", count, first)

    def _has_any(self) -> bool:
        return bool(self._reports or self._pools)

    async def _keep_trying(self) -> None:
        while self._has_any():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _PAUSE_SECONDS)
            await self._send_all(max(self._deadline, _PATIENT_SECONDS))
            self._woken.clear()
        del _backlogs[os.getpid(), self._server]

    async def _send_all(self, deadline: float) -> int:
        """Until one fails. Returns how many were sent."""
        sent = 0
        while self._has_any():
            if not self._reports:
                self._reports[uuid.uuid4().hex] = self._take_share()
            key = next(iter(self._reports))
            # To the back, so that one which keeps failing holds up no other.
            report = self._reports[key] = self._reports.pop(key)
            if not await self._send(key, report, deadline):
                break
            self._reports.pop(key, None)
            sent += 1
        return sent

    async def _send(self, key: str, report: _Report, deadline: float) -> bool:
        """Whether the report is done with."""
        try:
            decision = await self._server.ask(self._http, json.dumps(report).encode(), key, deadline)
        except RejectedError as error:
            if error.code != "idempotency_conflict":  # which says that the first attempt did arrive
                log.error("A usage report is lost. %s The report: %s", error, json.dumps(report))
            return True
        except (NoAnswerError, ConfigurationError):  # a gateway may answer 404 while the server is away
            return False
        # It may have spent a budget. It lifts nothing, since it lacks the client's overrides.
        refusals_of(self._server).learn(report, decision, 0)
        return not is_unchecked(decision)

    def _fold(self, report: _Report) -> None:
        usage = {name: value for name, value in report["usage"].items() if name != "response_id"}
        with contextlib.suppress(KeyError, TypeError, ValueError):
            usage["cost_usd"] = float(usage["cost_usd"])
        numbers: list[float] = []

        def take(number: float) -> float:
            numbers.append(number)
            return 0

        shape = json.dumps({**report, "usage": _map_numbers(usage, take)})
        if pool := self._pools.get(shape):
            pool.count += 1
            pool.totals = [
                _rounded(total + number) for total, number in zip(pool.totals, numbers, strict=True)
            ]
        elif len(self._pools) < _MOST_POOLS:
            self._pools[shape] = _Pool(1, numbers)
        else:
            log.error("A usage report is lost, since too many wait for RunGuard: %s", json.dumps(report))

    def _take_share(self) -> _Report:
        """A pool goes in equal shares. As one report, it could be priced as a single very long prompt."""
        shape, pool = next(iter(self._pools.items()))
        shares = [
            each // pool.count if isinstance(each, int) else _rounded(each / pool.count)
            for each in pool.totals
        ]
        pool.totals = [_rounded(total - share) for total, share in zip(pool.totals, shares, strict=True)]
        pool.count -= 1
        if not pool.count:
            del self._pools[shape]
        report = json.loads(shape)
        return {**report, "usage": with_response_id(_map_numbers(report["usage"], lambda _: shares.pop(0)))}


def _rounded(number: float) -> float:
    """To the server's smallest amount, to which it would round a float's error up."""
    return round(number, 12)


def _map_numbers(value: Any, change: Callable[[float], float]) -> Any:
    if isinstance(value, dict):
        return {name: _map_numbers(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_numbers(item, change) for item in value]
    return change(value) if type(value) in (int, float) else value


# Only those that hold something. A forked child leaves its parent's to the parent.
_backlogs: dict[tuple[int, Server], Backlog] = {}


def backlog_of(server: Server) -> Backlog | None:
    return _backlogs.get((os.getpid(), server)) if _backlogs else None


def open_backlog(server: Server, http: aiohttp.ClientSession, deadline: float) -> Backlog:
    if (backlog := backlog_of(server)) is None:
        backlog = _backlogs[os.getpid(), server] = Backlog(server, http, deadline)
    return backlog


@atexit.register
def _try_once_more() -> None:
    async def finish(backlog: Backlog) -> None:
        if not await backlog.flush():
            backlog.give_up()

    async def finish_all(_: aiohttp.ClientSession) -> None:
        await asyncio.gather(*map(finish, own))

    if own := [backlog for (pid, _), backlog in _backlogs.copy().items() if pid == os.getpid()]:
        submit(finish_all).result()
