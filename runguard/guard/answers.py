"""Counts a model's answer once, though the proxy, an adapter and a span may all report it.

Who has seen an answer leaves a mark that lists the scopes which have been charged for it. The proxy and the clients
have a mark each, so that a provider which gives all its answers one id does not make their charges compete.
"""

from collections.abc import Collection, Sequence

from runguard.common.ids import scoped_key
from runguard.guard.request import Request
from runguard.state.base import Mark
from runguard.wire import Usage, digest

_KEPT_SECONDS = 2 * 3600
# A shorter id, such as the `chatcmpl-123` of a local server, may be given to many answers.
SHORTEST_UNIQUE_ID = 16
_MOST_CHARACTERS = 256


def answer_keys(request: Request) -> list[str]:
    """The marks that the request must read: the clients', and unless it is the proxy's charge, the proxy's."""
    usage = request.step.usage
    if usage is None or not usage.response_id:
        return []
    keys = keys_of_answer(request.app.uid, usage)
    return keys[:1] if request.is_settlement else keys


def keys_of_answer(app_uid: str, usage: Usage) -> list[str]:
    """The clients' mark and the proxy's."""
    seers = ("reported", "relayed") if usage.response_id else ()
    return [scoped_key(f"{app_uid}-answer", f"{by}:{usage.response_id}") for by in seers]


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

    def marks_after(self, now: float) -> dict[str, Mark]:
        request, expires = self._request, now + _KEPT_SECONDS
        if not self._keys or request.step.usage is None:
            return {}
        key, mark = self._found or (self._keys[0], None)
        added = "".join(_tag(scope) for scope in self._scopes if scope not in self.counted)
        tags = ((mark.value if mark else "") + added)[:_MOST_CHARACTERS]
        if request.is_settlement:  # a report stands for one of the proxy's answers, and never for two
            used_up = {key: Mark.replacing(mark, "", expires)} if mark else {}
            _, relayed = keys_of_answer(request.app.uid, request.step.usage)
            return used_up | {relayed: Mark(expires, tags)}
        is_unique = len(request.step.usage.response_id or "") >= SHORTEST_UNIQUE_ID
        return {key: Mark.replacing(mark, tags, expires)} if mark or is_unique else {}


def _tag(scope: str) -> str:
    return f" {digest(scope) >> 32:08x}"
