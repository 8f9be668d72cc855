"""What a commit adds to the history. It waits in the store's outbox."""

from msgspec import Struct

from runguard.guard.history_rows import LateNames, RunSummary, SpendRow


class History(Struct, array_like=True):
    """Fields may be added, with defaults, and never reordered."""

    at: float
    spend: list[SpendRow] = []
    runs: list[RunSummary] = []
    trips: list[bytes] = []  # each a Trip, as JSON
    timeline: list[bytes] = []  # up to the trips
    first_customer: str = ""  # in a shared session, the tag of the timeline's entries that have none
    parts: list["History"] = []  # from a commit for many sessions: trips, each with its own timeline
    late_names: list[LateNames] = []
