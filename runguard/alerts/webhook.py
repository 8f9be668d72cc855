"""Webhooks, signed as Standard Webhooks specifies."""

import base64
import secrets

import msgspec
from standardwebhooks import Webhook

from runguard.alerts.base import Alert, FormField, Kind, Message, Target
from runguard.common.times import utc

_GONE = 410


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def _compose(alert: Alert, target: Target, now: float) -> Message:
    data = {**alert.data, "app_id": alert.app_id, "detail": alert.words.detail, "url": alert.link}
    body = msgspec.json.encode({"type": alert.type, "timestamp": alert.at, "data": data})
    seconds = int(now)
    signing = [target.secret, *(old.secret for old in target.still_signing(now))]
    headers = {
        "webhook-id": alert.id,
        "webhook-timestamp": str(seconds),
        "webhook-signature": " ".join(Webhook(one).sign(alert.id, utc(seconds), body) for one in signing),
    }
    return Message(body, headers)


KIND = Kind(
    name="webhook",
    title="Webhook",
    purpose="Signed JSON to your own service",
    form=[FormField("url", "Receiver URL", "https://example.com/hooks/runguard")],
    new_secret=new_secret,
    compose=_compose,
    pause_seconds=0,
    advice={_GONE: "The channel is disabled until a test or a resend succeeds."},
    # A receiver that is being deployed or mended answers 404 or 401 for a while.
    retries=lambda status: status != _GONE,
    retry_days=4,  # outlasts a long weekend
    disabled_by=_GONE,
)
