"""The halts, spent budgets and stops that the server has told of, which still stand while it is away."""

import dataclasses
import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from runguard.client._decision import Decision
from runguard.client._request import Server

_MOST_KEPT = 10_000
_HOUR, _DAY = 3600, 86_400
_SESSION_IDLE_SECONDS = 2 * _HOUR  # after which the server forgets a session, with its halts and its spend
_SCOPES = ("account_", "app_", "key_", "customer_")  # how the names of limits with a period begin

_Key = tuple[str, ...]  # the kind of refusal, its scope, and the ids in that scope


class _Refusal(NamedTuple):
    decision: Decision
    number: int
    until: float


class Refusals:
    """Used on the background loop alone. A `request` is the fields of POST /api/guard."""

    def __init__(self) -> None:
        self.count = 0  # of all that were ever learnt, which orders them among the requests
        self._known: OrderedDict[_Key, _Refusal] = OrderedDict()

    def find(self, request: Mapping[str, Any]) -> Decision | None:
        for key in _keys_that_refuse(request):
            if (refusal := self._known.get(key)) and time.time() < refusal.until:
                self._keep(key, refusal.decision, refusal.number)
                return refusal.decision
        return None

    def learn(self, request: Mapping[str, Any], decision: Decision, count_when_asked: int) -> None:
        """An answer lifts only what was known when it was asked for, since parallel answers overtake each other."""
        told = _keys_told(request, decision)
        for key in _keys_that_refuse(request) if self._known else ():
            # The server looks at the app's stop, then at the session's, and then at the rest.
            if key in told or (decision.halt and key[0] != "stopped"):
                break
            if key in self._known and self._known[key].number <= count_when_asked:
                del self._known[key]
        for key in told:
            self.count += 1
            standing = dataclasses.replace(decision, degraded=True, local=False, warnings=(), budget={})
            self._keep(key, standing, self.count)

    def _keep(self, key: _Key, decision: Decision, number: int) -> None:
        self._known[key] = _Refusal(decision, number, _end_of(key, decision))
        self._known.move_to_end(key)
        if len(self._known) > _MOST_KEPT:
            self._known.popitem(last=False)


@lru_cache(maxsize=64)
def refusals_of(server: Server) -> Refusals:
    """Shared, since many programs make a client for each task."""
    return Refusals()


def _keys_that_refuse(request: Mapping[str, Any]) -> list[_Key]:
    """As on the server, a stop refuses everything, a spent budget also usage, and a halt only actions."""
    session, is_action = request["session_id"], "call_count" in request
    keys: list[_Key] = [("stopped", "app"), ("stopped", "session", session)]
    if is_action or request.get("usage"):
        keys += [("spent", "app"), _customer_key(request), ("spent", "session", session)]
    if is_action:
        keys.append(("halted", "run", session, request["run_id"]))
    return keys


def _keys_told(request: Mapping[str, Any], decision: Decision) -> list[_Key]:
    if not decision.halt:
        return []
    session = request["session_id"]
    if decision.reason == "stopped":
        is_app = decision.evidence.get("scope") == "app"
        return [("stopped", "app") if is_app else ("stopped", "session", session)]
    keys: list[_Key] = [("halted", "run", session, request["run_id"])]
    limit = str(decision.evidence.get("limit")) if decision.reason == "budget" else ""
    if limit in ("max_usd", "max_tokens"):
        keys.append(("spent", "session", session))
    elif limit.startswith("customer_"):
        keys.append(_customer_key(request))
    elif limit.startswith(_SCOPES):
        keys.append(("spent", "app"))
    return keys


def _customer_key(request: Mapping[str, Any]) -> _Key:
    """A request that names no customer has its session's."""
    customer = request.get("customer_id")
    return ("spent", "customer", customer) if customer else ("spent", "its customer", request["session_id"])


def _end_of(key: _Key, decision: Decision) -> float:
    if key[0] == "stopped":
        return math.inf
    ends = [time.time() + _SESSION_IDLE_SECONDS] if key[1] in ("run", "session") else []
    if decision.reason == "budget" and (limit := str(decision.evidence.get("limit"))).startswith(_SCOPES):
        # A week and a month also end at midnight UTC, so no limit is kept past its period.
        period = _HOUR if "hourly" in limit else _DAY
        ends.append((time.time() // period + 1) * period)
    return min(ends)
