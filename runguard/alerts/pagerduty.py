"""PagerDuty's Events API v2."""

from typing import Any

import msgspec

from runguard.alerts.base import Alert, FormField, Kind, Message, RoutingKey, Target, clip

_SUMMARY_LIMIT = 1024
_FIELD_LIMIT = 255
_DETAIL_LIMIT = 8000


def _compose(alert: Alert, target: Target, now: float) -> Message:
    facts = {label.lower(): clip(text, _FIELD_LIMIT) for label, text in alert.facts.items()}
    payload = {
        "summary": clip(alert.summary, _SUMMARY_LIMIT),
        "source": alert.app_id,
        "severity": alert.words.severity,
        "timestamp": alert.at,
        "class": facts.get("check", "test" if alert.type == "channel.test" else "budget"),
        "custom_details": facts | {"detail": clip(alert.words.detail, _DETAIL_LIMIT)},
    }
    body: dict[str, Any] = {
        "routing_key": target.secret,
        "event_action": "trigger",
        # Without it, each retry and each summary would open an alert.
        "dedup_key": alert.incident_id,
        "payload": payload,
        "client": "RunGuard",
    }
    if alert.link:
        body |= {"client_url": alert.link, "links": [{"href": alert.link, "text": alert.words.link_text}]}
    return Message(msgspec.json.encode(body))


KIND = Kind(
    name="pagerduty",
    title="PagerDuty",
    purpose="An incident through the Events API v2",
    form=[
        FormField("routing_key", "Integration key", "32 letters and digits"),
        FormField("url", "Events URL (optional)", "EU: https://events.eu.pagerduty.com/v2/enqueue"),
    ],
    default_url="https://events.pagerduty.com/v2/enqueue",
    routing_key=RoutingKey(
        r"[\w-]+", "give the integration key of an Events API v2 integration: 32 letters and digits"
    ),
    compose=_compose,
    pause_seconds=0.5,
    advice={400: "Check that the routing key is the integration key of an Events API v2 integration."},
)
