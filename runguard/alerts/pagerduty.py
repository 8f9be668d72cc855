"""PagerDuty's Events API v2."""

from typing import Any

import msgspec

from runguard.alerts.base import Alert, Kind, Message, Target, clip

EVENTS_URL = "https://events.pagerduty.com/v2/enqueue"
_SUMMARY_LIMIT = 1024
_FIELD_LIMIT = 255
_DETAIL_LIMIT = 8000


def _compose(alert: Alert, target: Target, now: float) -> Message:
    event, facts = (
        alert.event,
        {label.lower(): clip(text, _FIELD_LIMIT) for label, text in alert.facts.items()},
    )
    payload = {
        "summary": clip(alert.summary, _SUMMARY_LIMIT),
        "source": alert.app_id,
        "severity": "info" if event is None else "error" if event["halt"] else "warning",
        "timestamp": alert.at,
        "class": facts.get("check", "test"),
        "custom_details": facts | {"detail": clip(alert.detail, _DETAIL_LIMIT)},
    }
    body: dict[str, Any] = {
        "routing_key": target.secret,
        "event_action": "trigger",
        # Without it, each retry would open an alert.
        "dedup_key": alert.id if event is None else event["id"],
        "payload": payload,
        "client": "RunGuard",
    }
    if alert.link:
        body |= {"client_url": alert.link, "links": [{"href": alert.link, "text": alert.link_text}]}
    return Message(msgspec.json.encode(body))


PAGERDUTY = Kind(
    _compose,
    pause_seconds=0.5,
    advice={400: "Check that the routing key is the integration key of an Events API v2 integration."},
)
