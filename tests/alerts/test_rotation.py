"""Rotating a webhook's signing secret."""

from datetime import datetime

import pytest
from standardwebhooks import Webhook

from tests.support.servers import DEAD_URL

HOUR = 3600


@pytest.mark.parametrize("channels", ["/api/apps/shop/channels", "/api/account/channels"])
def test_old_secrets_sign_beside_the_new_until_they_expire(any_server, any_app, receivers, channels):
    receiver, admin = receivers(), any_app.admin
    made = admin.post(channels, json={"kind": "webhook", "url": receiver.url}).json()
    path, secrets = f"{channels}/{made['id']}", [made["secret"]]

    def rotate(**fields):
        secrets.append(admin.post(f"{path}/rotate", json=fields).raise_for_status().json()["secret"])

    def signers():
        assert admin.post(f"{path}/test").json()["status"] == "delivered"
        _, headers, body = receiver.requests[-1]
        at = datetime.fromtimestamp(int(headers["webhook-timestamp"])).astimezone()
        signatures = [Webhook(secret).sign(headers["webhook-id"], at, body) for secret in secrets]
        return [signatures.index(signature) for signature in headers["webhook-signature"].split(" ")]

    def expires_at():
        return admin.get(channels).json()["channels"][0]["old_secret_expires_at"]

    rotate()
    assert signers() == [1, 0]
    assert datetime.fromisoformat(expires_at()).timestamp() == pytest.approx(
        any_server.clock() + 24 * HOUR, abs=600
    )
    any_server.clock.advance(23 * HOUR)
    rotate(overlap_hours=2)
    assert signers() == [2, 1, 0]
    any_server.clock.advance(1.5 * HOUR)
    assert signers() == [2, 1]
    any_server.clock.advance(HOUR)
    assert (signers(), expires_at()) == ([2], None)
    for _ in range(6):
        rotate()
    assert signers() == [8, 7, 6, 5, 4, 2]
    rotate(overlap_hours=0)
    assert (signers(), expires_at()) == ([9], None)
    told = admin.get("/api/audit", params={"action": "channel.rotated"}).text + admin.get(channels).text
    assert told.count("channel.rotated") == 9 and not [secret for secret in secrets if secret in told]


@pytest.mark.parametrize(
    "kind, fields, named",
    [
        ("slack", {}, "no signing secret"),
        ("webhook", {"overlap_hours": -1}, "overlap_hours"),
        ("webhook", {"overlap_hours": "nan"}, "overlap_hours"),
        ("webhook", {"days": 1}, "days"),
    ],
)
def test_what_cannot_be_rotated_is_refused(app, kind, fields, named):
    made = app.admin.post("/api/account/channels", json={"kind": kind, "url": DEAD_URL}).json()
    answer = app.admin.post(f"/api/account/channels/{made['id']}/rotate", json=fields)
    assert (answer.status_code, named in answer.json()["detail"]) == (422, True)
