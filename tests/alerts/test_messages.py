"""What each service is sent. Users' text stays text, within the service's limits."""

import html
import json
import re
from datetime import UTC, datetime

from hypothesis import example, given
from hypothesis import strategies as st

from runguard.alerts.base import Alert, Target
from runguard.alerts.channel_queries import Sealed
from runguard.alerts.leases import Claim
from runguard.alerts.sending.sender import KINDS

MARKUP = "<!channel> <@U123> <https://example.com|click> *bold* `code` :fire: @here &lt;"
AT = datetime(2026, 1, 2, tzinfo=UTC)
texts = st.builds(
    lambda parts, times: "".join(parts) * times,
    st.lists(st.sampled_from([*"&<>😀字 \n", MARKUP]) | st.text(max_size=3), max_size=6),
    st.sampled_from([1, 40, 3000]),
)


def compose(kind, text, public_url="https://guard.example", **fields):
    event = dict.fromkeys(["detail", "tool_name", "worker", "session_id", "run_id"], text)
    event |= {"id": "e1", "at": AT, "reason": "spiral", "halt": False} | fields
    claim = Claim("lease", "c1", kind, Sealed("", ""), "a" * 64, "msg_1", 1, AT, event)
    return json.loads(KINDS[kind].compose(Alert.of(claim, public_url), Target("", "whsec_a2V5"), 0).body)


@given(texts)
@example("")
@example("x" + "&" * 3000)
def test_slack_gets_only_plain_text_within_its_limits(text):
    message = compose("slack", text)
    header, *sections, link = message["blocks"]
    assert link["text"]["text"] == "<https://guard.example/trips/e1|Open the trip>"
    assert message["mrkdwn"] is False
    limited = [(header["text"], 150), ({"type": "plain_text", "text": message["text"]}, 3000)]
    for section in sections:
        limited += [(section["text"], 3000)] if "text" in section else [(f, 2000) for f in section["fields"]]
    for part, limit in limited:
        assert part["type"] == "plain_text"
        assert 0 < len(part["text"].encode("utf-16-le")) // 2 <= limit
        assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", part["text"])


def test_slack_shows_markup_as_it_was_written():
    _, detail, facts, _ = compose("slack", MARKUP)["blocks"]
    assert html.unescape(detail["text"]["text"]) == MARKUP
    assert f"Tool: {MARKUP}" in [html.unescape(field["text"]) for field in facts["fields"]]


@given(texts)
def test_pagerduty_gets_a_valid_event(text):
    message = compose("pagerduty", text)
    summary = message["payload"]["summary"]
    assert 0 < len(summary.encode()) <= 1024
    assert "\n" not in summary
    assert (message["event_action"], message["dedup_key"]) == ("trigger", "e1")
    assert message["links"] == [{"href": "https://guard.example/trips/e1", "text": "Open the trip"}]
    assert len(json.dumps(message)) < 512_000


def test_a_halted_run_is_more_severe():
    payloads = [compose("pagerduty", "x", halt=halt)["payload"] for halt in (False, True)]
    assert [payload["severity"] for payload in payloads] == ["warning", "error"]
    assert payloads[1]["summary"].startswith("RunGuard halted a run")


def test_no_kind_passes_on_a_key_that_a_detail_quotes():
    for kind in KINDS:
        message = json.dumps(compose(kind, "x", public_url=None, detail="401 with sk-abcdefghijklmnop"))
        assert "401 with sk-[masked]" in message
        assert "sk-abc" not in message
