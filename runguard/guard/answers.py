"""Counts a model's answer once, though the proxy, an adapter and a span may all report it.

Who has seen an answer leaves a mark that lists the scopes which have been charged for it. The proxy and the clients
have a mark each, so that a provider which gives all its answers one id does not make their charges compete.

A span with no id is taken for an answer of the proxy that had the same token counts and ended at the same time.
"""

from collections.abc import Collection, Sequence

from runguard.common.ids import scoped_key
from runguard.common.money import ZERO
from runguard.guard.counters import Cap
from runguard.guard.request import Request
from runguard.state.base import Mark
from runguard.wire import Spend, Usage, digest

_KEPT_SECONDS = 2 * 3600
# A shorter id, such as the `chatcmpl-123` of a local server, may be given to many answers.
SHORTEST_UNIQUE_ID = 16
_MOST_CHARACTERS = 256
_MOMENT_SECONDS = 10
_CLOCKS_DIFFER_SECONDS = 3
_COUNTS_KEPT_SECONDS = 900  # longer than exporters and collectors retry


def answer_keys(request: Request) -> list[str]:
    """The marks that the request must read: the clients', and unless it is the proxy's charge, the proxy's."""
    if (usage := request.step.usage) is None:
        return []
    keys = keys_of_answer(request.app.uid, usage)
    return keys[:1] if request.is_settlement else keys


def keys_of_answer(app_uid: str, usage: Usage) -> list[str]:
    """The clients' mark and the proxy's. For a span with no id, the proxy's marks from around its end."""
    if usage.response_id:
        return [_key(app_uid, f"{by}:{usage.response_id}") for by in ("reported", "relayed")]
    if usage.ended_at is None:
        return []
    times = usage.ended_at - _CLOCKS_DIFFER_SECONDS, usage.ended_at + _CLOCKS_DIFFER_SECONDS
    return [*dict.fromkeys(_key_by_counts(app_uid, usage, at) for at in times)]


def _key_by_counts(app_uid: str, usage: Usage, at: float) -> str:
    return _key(app_uid, f"counts:{usage.input_tokens}:{usage.output_tokens}:{at // _MOMENT_SECONDS:.0f}")


def _key(app_uid: str, name: str) -> str:
    return scoped_key(f"{app_uid}-answer", name)


class Sightings:
    def __init__(self, request: Request, marks: Sequence[Mark | None], scopes: Collection[str]) -> None:
        """`marks` ends with those of `answer_keys`."""
        self._request = request
        self._scopes = scopes
        self._keys = answer_keys(request)
        self._found: tuple[str, Mark] | None = None
        self.counted: Collection[str] = ()  # the scopes that have been charged for the answer
        for key, mark in zip(self._keys, marks[-len(self._keys) :], strict=False):
            if mark and mark.value:
                self._found = key, mark
                self.counted = {scope for scope in scopes if _tag(scope) in mark.value}

    def still_to_count(
        self, usage: Usage, session_key: str, caps: Sequence[Cap], spend: Spend, now: float
    ) -> Usage:
        """The usage for the engine, which adds it to all of `spend`. So it is first taken off the caps that have it."""
        if session_key in self.counted:
            return Usage(ZERO, usage.model, hold_id=usage.hold_id, prepaid_usd=usage.prepaid_usd)
        for cap, balance in zip(caps, spend.shared, strict=True):
            if cap.counter.partition("/")[0] in self.counted:
                balance.spent -= self._request.policy.budget.price(usage, now).cost_usd or ZERO
        return usage

    def marks_after(self, now: float) -> dict[str, Mark]:
        request, usage = self._request, self._request.step.usage
        if usage is None:
            return {}
        marks = self._marks_by_id(usage, now + _KEPT_SECONDS) if usage.response_id else {}
        if request.is_settlement and usage.input_tokens:
            tags = "".join(map(_tag, self._scopes))
            marks[_key_by_counts(request.app.uid, usage, now)] = Mark(now + _COUNTS_KEPT_SECONDS, tags)
        return marks

    def _marks_by_id(self, usage: Usage, expires: float) -> dict[str, Mark]:
        request = self._request
        key, mark = self._found or (self._keys[0], None)
        added = "".join(_tag(scope) for scope in self._scopes if scope not in self.counted)
        tags = ((mark.value if mark else "") + added)[:_MOST_CHARACTERS]
        if request.is_settlement:  # a report stands for one of the proxy's answers, and never for two
            used_up = {key: Mark.replacing(mark, "", expires)} if mark else {}
            _, relayed = keys_of_answer(request.app.uid, usage)
            return used_up | {relayed: Mark(expires, tags)}
        is_unique = len(usage.response_id or "") >= SHORTEST_UNIQUE_ID
        return {key: Mark.replacing(mark, tags, expires)} if mark or is_unique else {}


def _tag(scope: str) -> str:
    return f" {digest(scope) >> 32:08x}"
