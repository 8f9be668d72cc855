"""Who makes a call. Only a name tells a conversation: a connection or a trace may last for one call, or for days."""

import re
from typing import Any

from msgspec import Struct

_OWN_NAME = "runguard/session"
# Such as openai/session, vscode.conversationId and threadId. The protocol's own keys describe a connection.
_HOSTS_NAME = re.compile(
    r"(?!io\.modelcontextprotocol/)(?:.{1,80}[./])?(?:session|conversation|thread|chat)(?:[._-]?id)?", re.I
)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-")
_WHOLE_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_CALLERS_KEPT = 64
_SEEN_ONCE = -1
_SEVERAL = 0


def session_in(meta: dict[str, Any]) -> str | None:
    """The conversation that a request's `_meta` names."""
    for name in (_OWN_NAME, *sorted(filter(_HOSTS_NAME.fullmatch, meta))):
        if type(value := meta.get(name)) in (str, int) and str(value).strip():
            return str(value).encode(errors="replace").decode()
    return None


def trace_in(traceparent: Any) -> str | None:
    found = _TRACEPARENT.match(traceparent.strip().lower()) if isinstance(traceparent, str) else None
    return found[1] if found else None


def traceparent_in(meta: dict[str, Any]) -> str | None:
    value = meta.get("traceparent")
    return value if isinstance(value, str) and _WHOLE_TRACEPARENT.fullmatch(value) else None


class Lanes(Struct):
    """Divides a shared session among its callers, each lane being a run.

    A caller gets its own lane with its second call. First calls all go into one common lane, so that a client which
    connects anew for each call is still seen to repeat itself.
    """

    callers: dict[int, int] = {}  # the lane of each, least recently used first
    latest: int = 0
    common: int = 0
    alone: int | None = None  # the only caller in the common lane so far, or _SEVERAL

    def enter(self, caller: int | None) -> tuple[int, bool]:
        """The lane for a call, and whether it is the caller's own."""
        lane = self.callers.pop(caller, None) if caller else None
        if lane is None:
            self.alone = caller if caller and self.alone is None else _SEVERAL
        elif lane == _SEEN_ONCE:
            lane = self.latest = self.latest + 1
            if self.alone == caller:  # it takes its first call along
                lane, self.common, self.alone = self.common, self.latest, None
        if caller:
            self.callers[caller] = _SEEN_ONCE if lane is None else lane
            if len(self.callers) > _CALLERS_KEPT:
                del self.callers[next(iter(self.callers))]
        return (self.common, False) if lane is None else (lane, True)
