"""How often something has happened, and when it last did."""

from msgspec import Struct

_LONGEST_RHYTHM_SECONDS = 26 * 3600  # covers a late daily job; a longer pause starts a new episode


class Tally(Struct, frozen=True):
    last_at: float
    times: int = 1
    longest_pause: int = 0  # in seconds, between one time and the next

    def plus(self, other: "Tally | None") -> "Tally":
        if other is None:
            return self
        pause = int(abs(self.last_at - other.last_at))
        longest = max(pause, self.longest_pause, other.longest_pause)
        return Tally(
            max(self.last_at, other.last_at),
            self.times + other.times,
            longest if pause <= _LONGEST_RHYTHM_SECONDS else 0,
        )
