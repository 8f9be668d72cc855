"""Which of a session's offers are still open, and which requests have lately claimed one.

Conversations that have been alike so far find each other's offers. An offer closes in the commit that admits the
request which continues it, so each of them gets a session of its own, whichever servers they reach.
"""

import msgspec
from msgspec import Struct

_MEMO = "claims"
_OPEN_KEPT = 16
_CLAIMS_KEPT = 8


class Claims(Struct, array_like=True):
    latest: int = 0  # the number of the latest offer
    open: list[int] = []
    made: list[int] = []  # digests of the requests

    @staticmethod
    def of(memos: dict[str, bytes]) -> "Claims":
        try:
            return _unpack(memos[_MEMO])
        except (KeyError, msgspec.DecodeError):
            return Claims()

    def save(self, memos: dict[str, bytes]) -> None:
        memos[_MEMO] = msgspec.msgpack.encode(self)

    def is_open(self, number: int) -> bool:
        """So is an offer that this copy of the session has not heard of yet."""
        return number > self.latest or number in self.open

    def offer(self, number: int) -> None:
        self.latest = max(self.latest, number)
        self.open = [*(other for other in self.open if other != number), number][-_OPEN_KEPT:]

    def close(self, number: int) -> None:
        self.latest = max(self.latest, number)
        self.open = [other for other in self.open if other != number]

    def note(self, claim: int) -> None:
        self.made = [*(other for other in self.made if other != claim), claim][-_CLAIMS_KEPT:]


_unpack = msgspec.msgpack.Decoder(Claims).decode
