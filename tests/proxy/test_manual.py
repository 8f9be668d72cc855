"""The examples in proxy.md, budgets.md and replay.md, run as they are printed."""

import json
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import openai
import pytest

from tests.proxy.agents import looping, results, user
from tests.support.backends import require_program, wait_until

DOCS = Path(__file__).parents[2] / "docs"
PRINTED_URL = "http://127.0.0.1:8000"


def block(page, having):
    blocks = re.findall(r"```\w+\n(.*?)```", (DOCS / page).read_text(), re.S)
    (found,) = [each for each in blocks if having in each]
    return found


@pytest.fixture
def app(server, upstream):
    urls = {f"{provider}_upstream": upstream.url for provider in ("openai", "anthropic", "gemini")}
    return server.new_app("demo", **urls)


@pytest.fixture
def shell(app, tmp_path):
    require_program("curl")
    keys = {"RUNGUARD_KEY": app.key, "ADMIN_KEY": app.admin_key, "OPENAI_API_KEY": "sk-stored-in-runguard"}
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **keys}

    def run(script):
        script = (
            f'runguard() {{ "{sys.executable}" -m runguard "$@"; }}\n{script.replace(PRINTED_URL, app.url)}'
        )
        done = subprocess.run(
            ["sh", "-euc", script], env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def clients(app, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(variable, "the-agents-own")
    names = {"RUNGUARD_KEY": app.key}
    exec(block("proxy.md", "import OpenAI").replace(PRINTED_URL, app.url), names)
    for name in ("local", "keyless"):
        exec(block("proxy.md", f"{name} = "), names)
    return names


def patch_policy(app, text):
    app.admin.patch("/api/apps/demo/policy", json=json.loads(text)).raise_for_status()


def ask(client, model="gpt-4o", messages=None):
    return client.chat.completions.create(model=model, messages=messages or [user()]).choices[0].message


def test_three_clients_spend_from_one_session(app, clients):
    assert ask(clients["openai"]).content == "Done."
    clients["claude"].messages.create(model="claude-sonnet-4-5", max_tokens=99, messages=[user()])
    assert clients["gemini"].models.generate_content(model="gemini-2.5-flash", contents="Hi").text == "Done."
    assert sum("cost_usd" in step for step in app.session("chat-42")["timeline"]) == 3


def test_the_fourth_equal_result_gets_the_printed_refusal(clients, upstream):
    upstream.script, messages = looping, [user()]
    for _ in range(4):
        message = ask(clients["openai"], messages=messages)
        messages += [message.model_dump(), *results("chat", [(message.tool_calls[0].id, "No results")])]
    with pytest.raises(openai.RateLimitError) as refused:
        ask(clients["openai"], messages=messages)
    printed, sent = json.loads(block("proxy.md", "insufficient_quota")), refused.value.response.json()
    assert printed.keys() <= sent.keys()
    assert (sent["reason"], sent["error"]["code"]) == (printed["reason"], printed["error"]["code"])
    assert len(upstream.requests) == 4


def test_a_free_upstream_answers_with_no_money_left(app, clients, upstream):
    patch_policy(app, re.sub(r'https?://[^"]+', upstream.url, block("proxy.md", '"upstreams"')))
    patch_policy(app, '{"budget": {"max_usd": 0}}')
    assert ask(clients["local"]).content == "Done."


def test_a_stored_key_serves_the_allowed_models(app, clients, shell, upstream):
    # A key is stored for the account's upstream.
    app.admin.patch("/api/account/policy", json={"openai_upstream": upstream.url}).raise_for_status()
    shell(block("proxy.md", "provider-keys"))
    patch_policy(app, block("proxy.md", "allowed_models"))
    ask(clients["keyless"], "gpt-4o-mini")
    with pytest.raises(openai.PermissionDeniedError) as refused:
        ask(clients["keyless"], "gpt-5")
    assert refused.value.code == "model_not_allowed"
    assert [sent.headers["Authorization"] for sent in upstream.requests] == ["Bearer sk-stored-in-runguard"]


def test_a_customer_is_capped_and_billed(app, server, shell):
    server.clock.advance(datetime(2026, 12, 15, tzinfo=UTC).timestamp() - server.clock())
    shell(block("budgets.md", "customer_daily_usd"))
    budget = json.loads(shell(block("budgets.md", "chat-81")))["budget"]
    left = [budget[f"{scope}remaining_usd"] for scope in ("", "customer_", "app_")]
    assert left == ["1.9949", "4.9949", "499.9949"]
    shell(block("budgets.md", "customers/acme"))
    assert (
        app.guard(customer_id="acme", reserve_usd=0).json()["budget"]["customer_remaining_usd"] == "19.9949"
    )
    printed = json.loads(block("budgets.md", '"rows"'))
    wait_until(lambda: json.loads(shell(block("budgets.md", "/api/usage"))) == printed)


def test_an_own_price_is_charged(app):
    patch_policy(app, block("budgets.md", "my-model"))
    usage = {
        "model": "my-model",
        "input_tokens": 200_000,
        "cached_input_tokens": 100_000,
        "output_tokens": 10_000,
    }
    assert Decimal(app.guard(usage=usage).json()["budget"]["spent_usd"]) == Decimal("0.15")


def test_logs_are_replayed(shell, tmp_path):
    (logs := tmp_path / ".claude/projects").mkdir(parents=True)
    (tmp_path / "runs.jsonl").write_text(block("replay.md", "ticket-7"))
    shutil.copy(tmp_path / "runs.jsonl", logs)
    assert shell(block("replay.md", "--html")).count("Replayed 1 run.") == 2
    assert (tmp_path / "report.html").exists()


def test_marked_trips_get_the_printed_score(app, shell):
    trips = {"right": app.trip("loop"), "wrong": app.guard("dear", usage={"cost_usd": 12}).json()}
    wait_until(lambda: len(app.events()) == 2)
    for verdict, trip in trips.items():
        app.admin.put(f"/api/events/{trip['event_id']}/verdict", json={"verdict": verdict}).raise_for_status()
    report = shell(block("replay.md", "marked.jsonl")).replace(trips["wrong"]["event_id"], "383447a2…")
    assert [line for line in block("replay.md", "Changed by").splitlines() if line not in report] == []
