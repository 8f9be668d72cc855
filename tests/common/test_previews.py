import json

import pytest

from runguard.common.masking.redact import PREVIEW_CHARACTERS, preview

SECRET = "Zq8vN3xKp0Lm7Rt2Yw5Bc9Df4Gh6Jk1s"


@pytest.mark.parametrize(
    "template",
    [
        '{"api_key":"%s"}',
        '{"headers":{"Authorization":"Bearer %s"}}',
        '{"headers":{"X-Api-Key":"%s"}}',
        '{"accessToken":"%s"}',
        '{"password":"two words %s"}',
        '{"body":"{\\"client_secret\\": \\"%s\\"}"}',
        "curl -H 'Authorization: Basic %s' https://a.example",
        "export AWS_SECRET_ACCESS_KEY=%s",
        "mysql --password %s",
        "postgres://user:%s@db.example/shop",
        "https://maps.example/v1?key=%s&q=x",
        "https://hooks.slack.com/services/T0/B0/%s",
        "my key is sk-proj-%s",
        '{"text":"first line\\nsk-%s"}',
        "rg_%s",
        "ghp_%s",
        "xoxb-%s",
        "eyJhbGciOiJIUzI1NiJ9.%s.c2ln",
        "-----BEGIN RSA PRIVATE KEY-----\n%s",
    ],
)
def test_secrets_are_masked(template):
    shown = preview(template % SECRET)
    assert SECRET[:8] not in shown
    assert "[masked]" in shown


def test_a_secret_across_the_cut_is_masked():
    assert "Zq8" not in preview("x" * (PREVIEW_CHARACTERS - 8) + f" sk-{SECRET}")


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens":100,"key":"title","q":"task-list of risk-based checks"}',
        "write to ops@a.example",
        "北京天气",
    ],
)
def test_ordinary_text_is_kept(text):
    assert preview(text) == text


def test_masked_json_stays_json():
    assert json.loads(preview(json.dumps({"token": SECRET, "q": "x"}))) == {"token": "[masked]", "q": "x"}


def test_long_text_is_clipped():
    assert preview("word " * 100_000) == ("word " * 60) + "…"
