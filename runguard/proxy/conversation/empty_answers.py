"""How often in a row the model has answered a request of this session with nothing."""

import msgspec
from msgspec import Struct

_MEMO = "empty_answers"
_REQUESTS_KEPT = 16
_FORGOTTEN_AFTER_SECONDS = 5 * 60  # the provider may have recovered


class _Streak(Struct, array_like=True):
    request: int
    count: int
    last_at: float


_unpack = msgspec.msgpack.Decoder(list[_Streak]).decode


class EmptyAnswers:
    def __init__(self, memos: dict[str, bytes], now: float) -> None:
        self._memos, self._now = memos, now
        try:
            streaks = _unpack(memos[_MEMO]) if _MEMO in memos else []
        except msgspec.DecodeError:
            streaks = []
        self._streaks = [streak for streak in streaks if now - streak.last_at < _FORGOTTEN_AFTER_SECONDS]

    def __bool__(self) -> bool:
        return bool(self._streaks)

    def count(self, request: int) -> int:
        return next((streak.count for streak in self._streaks if streak.request == request), 0)

    def note(self, request: int, is_empty: bool) -> None:
        own = [_Streak(request, self.count(request) + 1, self._now)] if is_empty else []
        others = [streak for streak in self._streaks if streak.request != request]
        self._memos[_MEMO] = msgspec.msgpack.encode([*own, *others][:_REQUESTS_KEPT])
