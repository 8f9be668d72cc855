"""Counts a model's answer once, though the proxy and an adapter may both report it."""

from collections.abc import Collection

from runguard.common.ids import scoped_key
from runguard.guard.request import Request
from runguard.state.base import Mark
from runguard.wire import digest

_KEPT_SECONDS = 2 * 3600
# A shorter id, such as the `chatcmpl-123` of a local server, may be given to many answers.
_SHORTEST_UNIQUE_ID = 16
_BY_PROXY, _BY_CLIENT = "p", "c"


def answer_key(request: Request) -> str | None:
    usage = request.step.usage
    if usage is None or not usage.response_id:
        return None
    return scoped_key(f"{request.app.uid}-answer", usage.response_id)


def counted_in(request: Request, mark: Mark | None, scopes: Collection[str]) -> set[str]:
    """Those of the scopes that have been charged for the answer. Two answers that the proxy saw are never one."""
    if mark is None or (request.is_settlement and mark.value.startswith(_BY_PROXY)):
        return set()
    return {scope for scope in scopes if _tag(scope) in mark.value}


def mark_after(request: Request, mark: Mark | None, scopes: Collection[str], now: float) -> Mark | None:
    """Says who has seen the answer, and which scopes have been charged for it."""
    assert request.step.usage is not None
    if request.is_settlement:
        earlier = _BY_PROXY + (mark.value[1:] if mark and mark.value.startswith(_BY_CLIENT) else "")
    elif mark is not None or len(request.step.usage.response_id or "") >= _SHORTEST_UNIQUE_ID:
        earlier = mark.value if mark else _BY_CLIENT
    else:
        return None
    added = "".join(tag for tag in map(_tag, scopes) if tag not in earlier)
    return Mark.replacing(mark, (earlier + added)[:256], now + _KEPT_SECONDS)


def _tag(scope: str) -> str:
    return f" {digest(scope) >> 32:08x}"
