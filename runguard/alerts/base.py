"""What a kind of channel is, and the alert that each kind puts into its own words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from runguard.alerts import wording
from runguard.alerts.deliveries import AlertType
from runguard.alerts.leases import Claim

_OLD_SECRETS_KEPT = 5


@dataclass(frozen=True)
class OldSecret:
    secret: str = field(repr=False)
    expires_at: float


@dataclass(frozen=True)
class Target:
    """The part of a channel that is encrypted."""

    url: str = field(repr=False)
    secret: str = field(default="", repr=False)  # a routing key or a signing secret
    old_secrets: tuple[OldSecret, ...] = ()  # newest first

    def still_signing(self, now: float) -> list[OldSecret]:
        return [old for old in self.old_secrets if old.expires_at > now]

    def rotated(self, secret: str, now: float, overlap_seconds: float) -> "Target":
        """Earlier secrets last too, since the receiver may not have had the one that is being replaced."""
        end = now + overlap_seconds
        olds = [OldSecret(self.secret, end), *self.still_signing(now)] if overlap_seconds else []
        if len(olds) > _OLD_SECRETS_KEPT:
            del olds[-2]  # the oldest is the likeliest to be in use
        return Target(
            self.url, secret, tuple(OldSecret(old.secret, min(old.expires_at, end)) for old in olds)
        )


@dataclass(frozen=True)
class Alert:
    id: str  # the same at every attempt
    type: AlertType
    incident_id: str  # shared by an alert and the summaries that follow it
    app_id: str | None  # none if it is about the whole account
    at: datetime
    data: Mapping[str, Any]
    words: wording.Wording
    link: str | None

    @classmethod
    def of(cls, claim: Claim, public_url: str | None) -> Self:
        type: AlertType
        if (event := claim.event) is not None:
            type, incident_id, at, data = "trip.created", event["id"], event["at"], event
            words = wording.of_trip(claim.app_id or event["app_id"], event)
        elif (news := claim.notification) is not None:
            type, incident_id, at, data = news.type, news.incident_id, news.at, {"id": news.id, **news.data}
            words = wording.of_notification(claim.app_id, news.type, news.data)
        else:
            type, incident_id, at, data = "channel.test", claim.delivery_id, claim.created_at, {}
            words = wording.of_test(claim.app_id)
        link = public_url and public_url.rstrip("/") + words.path
        return cls(claim.delivery_id, type, incident_id, claim.app_id, at, data, words, link)

    @property
    def summary(self) -> str:
        """One line."""
        check = f" ({self.data['reason']})" if "reason" in self.data else ""
        return one_line(f"{self.words.title}{check}: {self.words.detail}")

    @property
    def facts(self) -> dict[str, str]:
        return {label: one_line(text) for label, text in wording.facts_of(self.data).items()}


class Message(NamedTuple):
    body: bytes  # JSON
    headers: Mapping[str, str] = {}


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


class FormField(NamedTuple):
    name: Literal["url", "routing_key"]
    label: str
    example: str


class RoutingKey(NamedTuple):
    pattern: str
    rule: str  # the error for a key that does not match


@dataclass(frozen=True)
class Kind:
    """All that the API, the dashboard and the sender know about a kind of channel. List it in `kinds.py`."""

    name: str  # in the API and the database
    title: str
    purpose: str
    form: Sequence[FormField]  # the first is required
    compose: Callable[[Alert, Target, float], Message]  # the last argument is the time of this attempt
    pause_seconds: float  # between the end of one send and the start of the next
    advice: Mapping[int, str]  # by HTTP status
    retries: Callable[[int], bool] = is_transient
    retry_days: int = 1
    disabled_by: int | None = None
    default_url: str | None = None
    routing_key: RoutingKey | None = None  # if the user must give one
    new_secret: Callable[[], str] | None = None  # makes a signing secret, which is shown once


def one_line(text: str) -> str:
    return " ".join(text.split())


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes, which fits however a service counts its characters."""
    encoded = text.encode()
    return text if len(encoded) <= limit else encoded[: limit - 3].decode(errors="ignore") + "…"
