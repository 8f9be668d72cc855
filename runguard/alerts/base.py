"""What a kind of channel is, and the alert that each kind puts into its own words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

from runguard.lib.redact import mask
from runguard.store.deliveries import Claim

_TEST_DETAIL = "This channel works. Alerts about this app's trips will arrive here."
_FACTS = {
    "Check": "reason",
    "Tool": "tool_name",
    "Worker": "worker",
    "Session": "session_id",
    "Run": "run_id",
}


@dataclass(frozen=True)
class Target:
    """The part of a channel that is encrypted."""

    url: str = field(repr=False)
    secret: str = field(default="", repr=False)  # a routing key or a signing secret


@dataclass(frozen=True)
class Alert:
    id: str  # the same at every attempt
    app_id: str
    at: datetime
    detail: str
    link: str | None
    event: Mapping[str, Any] | None  # None: a test

    @classmethod
    def of(cls, claim: Claim, public_url: str | None) -> Self:
        base = public_url and public_url.rstrip("/")
        if (event := claim.event) is None:
            return cls(
                claim.delivery_id, claim.app_id, claim.created_at, _TEST_DETAIL, base and f"{base}/", None
            )
        link = base and f"{base}/trips/{event['id']}"
        return cls(claim.delivery_id, claim.app_id, event["at"], mask(event["detail"]), link, event)

    @property
    def title(self) -> str:
        if self.event is None:
            return f"RunGuard test alert for {self.app_id}"
        return f"RunGuard {'halted a run' if self.event['halt'] else 'stopped an action'} in {self.app_id}"

    @property
    def summary(self) -> str:
        """One line."""
        check = f" ({self.event['reason']})" if self.event else ""
        return one_line(f"{self.title}{check}: {self.detail}")

    @property
    def link_text(self) -> str:
        return "Open the trip" if self.event else "Open RunGuard"

    @property
    def facts(self) -> dict[str, str]:
        event = self.event or {}
        return {label: one_line(event[name]) for label, name in _FACTS.items() if event.get(name)}


class Message(NamedTuple):
    body: bytes  # JSON
    headers: Mapping[str, str] = {}


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


@dataclass(frozen=True)
class Kind:
    compose: Callable[[Alert, Target, float], Message]  # the last argument is the time of this attempt
    pause_seconds: float  # between the end of one send and the start of the next
    advice: Mapping[int, str]  # by HTTP status
    retries: Callable[[int], bool] = is_transient
    disabled_by: int | None = None


def one_line(text: str) -> str:
    return " ".join(text.split())


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes, which fits however a service counts its characters."""
    encoded = text.encode()
    return text if len(encoded) <= limit else encoded[: limit - 3].decode(errors="ignore") + "…"
