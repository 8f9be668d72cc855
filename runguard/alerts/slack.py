"""Slack's incoming webhooks."""

import html
import re
from typing import Any

import msgspec

from runguard.alerts.base import Alert, FormField, Kind, Message, Target, clip

_HEADER_LIMIT = 150
_SECTION_LIMIT = 3000
_FIELD_LIMIT = 2000
_NOTIFICATION_LIMIT = 400


def _compose(alert: Alert, target: Target, now: float) -> Message:
    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(alert.words.title, _HEADER_LIMIT)}]
    # Slack refuses a block that is empty.
    if alert.words.detail.strip():
        blocks.append({"type": "section", "text": _plain(alert.words.detail, _SECTION_LIMIT)})
    if fields := [_plain(f"{label}: {value}", _FIELD_LIMIT) for label, value in alert.facts.items()]:
        blocks.append({"type": "section", "fields": fields})
    # A link that was cut short would lead somewhere else.
    if alert.link and len(html.escape(alert.link)) <= _FIELD_LIMIT:
        link = f"<{_escaped(alert.link, _FIELD_LIMIT)}|{alert.words.link_text}>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    body = {
        "text": _escaped(alert.summary, _NOTIFICATION_LIMIT),
        "blocks": blocks,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }
    return Message(msgspec.json.encode(body))


def _plain(text: str, limit: int) -> dict[str, Any]:
    """Escaping stops mentions and links, and only plain_text also stops *, _ and `."""
    return {"type": "plain_text", "text": _escaped(text, limit), "emoji": False}


def _escaped(text: str, limit: int) -> str:
    clipped = clip(html.escape(text, quote=False), limit)
    return re.sub(r"&[a-z]*…$", "…", clipped)  # the cut may fall inside an entity


KIND = Kind(
    name="slack",
    title="Slack",
    purpose="A message through an incoming webhook",
    form=[FormField("url", "Incoming webhook URL", "https://hooks.slack.com/services/…")],
    compose=_compose,
    pause_seconds=1,
    advice={
        400: "Check that the URL is that of an incoming webhook.",
        403: "The webhook's token is invalid, or the workspace forbids posting there.",
        404: "The webhook or its Slack channel no longer exists. Create a new webhook.",
        410: "The Slack channel is archived.",
    },
)
