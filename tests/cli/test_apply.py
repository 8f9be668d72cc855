"""`runguard apply` and `runguard export`, against a real server."""

import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from runguard import cli
from runguard.alerts.base import Target
from runguard.alerts.channel_queries import list_channels
from runguard.alerts.owners import Account
from runguard.cli.as_code.remote import Remote
from tests.support.servers import DEAD_URL

SECRET = "Zq8xT4mW9pL2vB7nK5cR"
VARIABLES = {
    "SLACK_WEBHOOK_URL": f"{DEAD_URL}/services/{SECRET}",
    "CRM_MCP_URL": f"{DEAD_URL}/mcp?token={SECRET}",
    "OPENAI_API_KEY": f"sk-{SECRET}",
}
EXAMPLE = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/team.md").read_text(), re.S)[0]


def run(app, *arguments, text=None, **variables):
    environment = {"RUNGUARD_URL": app.url, "RUNGUARD_KEY": app.admin_key, "no_proxy": "*"}
    result = CliRunner().invoke(
        cli.app, arguments, text, environment | VARIABLES | variables, catch_exceptions=False
    )
    assert SECRET not in result.output
    return result


def apply(app, text, *options, **variables):
    result = run(app, "apply", "-", *options, text=text, **variables)
    assert result.exit_code == 0, result.output
    return result.output


def refusal(app, text, *options, **variables):
    before = state(app)
    result = run(app, "apply", "-", *options, text=text, **variables)
    assert result.exit_code == 1
    assert state(app) == before
    return result.stderr


def state(app):
    return [app.admin.get(path).raise_for_status().json() for path in ("/api/config", "/api/audit")]


def policy(app, app_id="shop"):
    return app.admin.get(f"/api/apps/{app_id}/policy").raise_for_status().json()


def shop(*lines):
    """The first of the lines is line 4."""
    return "apps:\n  shop:\n    policy:\n" + "".join(f"      {line}\n" for line in lines)


def test_the_example_is_applied_once_and_its_export_changes_nothing(any_app):
    app = any_app
    app.set_policy(budget={"max_usd": 5, "max_calls": 200})
    before = state(app)
    planned = apply(app, EXAMPLE, "--dry-run").splitlines()
    assert planned[:-1] == [
        "account",
        "  + budget.account_monthly_usd: 5000",
        "  + slack channel on-call",
        "  + provider key openai",
        "app shop",
        "  - budget.max_calls: 200",
        "  ~ budget.max_usd: 5 -> 3",
        "  + mcp_servers.crm.url: ${CRM_MCP_URL}",
        "  + spiral.mode: shadow",
    ]
    assert state(app) == before

    assert apply(app, EXAMPLE).splitlines() == [*planned[:-1], "Applied 7 changes."]
    assert policy(app)["budget"] == {"max_usd": "3"}
    assert app.admin.get("/api/account/policy").json() == {"budget": {"account_monthly_usd": "5000"}}
    applied = state(app)
    assert SECRET not in str(applied)
    assert apply(app, EXAMPLE) == apply(app, run(app, "export").stdout) == "No changes.\n"
    assert state(app) == applied

    channel = app.admin.get("/api/account/channels").json()["channels"][0]
    rotated = {name: value + "2" for name, value in VARIABLES.items()}
    assert apply(app, EXAMPLE, **rotated).splitlines() == [
        "account",
        "  ~ slack channel on-call",
        "  ~ provider key openai",
        "app shop",
        "  ~ mcp_servers.crm.url: (hidden) -> ${CRM_MCP_URL}",
        "Applied 3 changes.",
    ]
    assert apply(app, EXAMPLE, **rotated) == "No changes.\n"
    assert app.admin.get("/api/account/channels").json()["channels"] == [channel]


def test_what_the_file_leaves_out_is_left_alone(app):
    app.set_policy(openai_upstream=DEAD_URL, stop_message="Bye")
    assert apply(app, "apps:\n  shop:\n  123:\n  no: {}\n").count("+ new app") == 2
    assert policy(app) == {"openai_upstream": DEAD_URL, "stop_message": "Bye"}
    assert policy(app, "123") == policy(app, "no") == {}
    assert "write openai_upstream: null" in apply(app, shop("stop_message: Bye"))
    apply(app, shop("openai_upstream: null"))
    assert policy(app) == {}


def test_values_mean_what_they_look_like(app):
    exact = "123456789012.000000000001"
    lines = ["spiral: {mode: off}", "stop_message: no", "budget:", f"  max_usd: {exact}", "  maxCalls: 1e3"]
    apply(app, shop(*lines, "  strict: Yes", "  max_tokens: 010", "  app_daily_usd: ${CAP}"), CAP="0.10\n")
    budget = {"max_usd": exact, "max_calls": 1000, "strict": True, "max_tokens": 10, "app_daily_usd": "0.1"}
    assert policy(app) == {"spiral": {"mode": "off"}, "stop_message": "no", "budget": budget}


def test_anchors_and_merges(app):
    apply(
        app,
        "apps:\n  a: {policy: {budget: &b {max_usd: 1, max_calls: 9}}}\n  b: {policy: {budget: {max_usd: 2, <<: *b}}}",
    )
    assert policy(app, "b") == {"budget": {"max_usd": "2", "max_calls": 9}}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(app, encoding):
    apply(app, shop("stop_message: Café").replace("\n", "\r\n").encode(encoding))
    assert policy(app) == {"stop_message": "Café"}


@pytest.mark.parametrize("text", ["1e3", "nULL", "123", "${HOME} $${X}", "a\r\n\tb\x85", "#: é\n\xa0x"])
def test_an_export_keeps_any_text(app, text):
    app.set_policy(stop_message=text, upstreams={"1.0": {"url": f"{DEAD_URL}/{SECRET}"}})
    for _ in range(2):
        app.admin.post(
            "/api/apps/shop/channels", json={"kind": "webhook", "url": DEAD_URL}
        ).raise_for_status()
    exported = run(app, "export").stdout
    assert yaml.safe_load(exported)["apps"]["shop"]["policy"]["upstreams"] == policy(app)["upstreams"]
    assert apply(app, exported) == "No changes.\n"


def test_every_mistake_is_named_at_once_and_nothing_changes(app):
    text = shop(
        "budget:",
        "  max_ud: 3",
        "  max_calls: many",
        "  account_daily_usd: 5",
        "  prices:",
        "    gpt-4.1: nothing",
        "no_such_plugin: {mode: off}",
        "stop_message: ${UNSET_VARIABLE}",
        "spiral: false",
    )
    text += "  new:\n    polcy: {}\n  shop: {}\n  bad name: {}\naccount:\n  policy: {budget: {max_usd: 1}}\n"
    found = dict(re.findall(r"line (\d+): (.*)", refusal(app, text)))
    expected = {
        "5": "did you mean max_usd?",
        "6": "a whole number",
        "7": "only the account's policy",
        "9": "prices.gpt-4.1",
        "10": "no such setting",
        "11": "UNSET_VARIABLE",
        "12": "{mode: off}",
        "14": "did you mean policy?",
        "15": "duplicate of the key on line 2",
        "16": "letters, digits",
    }
    assert found.keys() == expected.keys()
    assert all(words in found[line] for line, words in expected.items()), found


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 10))
CHANNEL = "account:\n  channels:\n    - kind: slack\n      "
MISTAKES = {
    "tab": ("apps:\n\tshop: {}", 2, "Use spaces"),
    "no-break space": ("apps:\n\xa0\xa0shop: {}", 2, "ordinary spaces"),
    "no-break space after a key": ("apps:\n  shop:\xa0{}", 2, "ordinary spaces"),
    "code fence": ("```yaml\napps: {}\n```", 1, "code fence"),
    "empty": ("# nothing\n", 1, "is empty"),
    "list": ("- shop", 1, "begin with account:"),
    "two documents": ("apps: {}\n---\napps: {}", 3, "second document"),
    "tag": ("apps: !!set {}", 1, "remove the tag"),
    "open quote": (shop('stop_message: "Bye', "spiral: {}"), 4, "Close the quote"),
    "control": ("apps:\n  \x00", 2, "U+0000"),
    "not UTF-8": (shop("stop_message: é!").encode("latin-1"), 4, "UTF-8"),
    "bomb": (BOMB, 6, "fewer aliases"),
    "cycle": ("apps: &a {shop: *a}", 1, "no anchor"),
    "deep": ("apps: " + "[" * 100, 1, "nested"),
    "large": ("#" * (1 << 20) + "#", 1, "1 MiB"),
    "many apps": ("apps:\n" + "".join(f"  a{n}:\n" for n in range(201)), 1, "several files"),
    "thousands": (shop("budget: {max_usd: 1,500}"), 4, "no commas"),
    "no value": (shop(), 3, "no value"),
    "misspelt null": (shop("budget: {max_ud: null}"), 4, "max_usd"),
    "two spellings": (shop("budget:", "  max_usd: 1", "  maxUsd: 2"), 6, "duplicate of max_usd"),
    "number as text": (shop("stop_message: 12"), 4, "in quotes"),
    "bare variable": (shop("budget: {max_usd: ${CAP}}"), 4, '"${NAME}"'),
    "default": (shop("stop_message: ${A:-b}"), 4, "no default"),
    "variable's value": (shop("budget:", "  max_usd: ${OPENAI_API_KEY}"), 5, "max_usd"),
    "secret path": (shop(f"openai_upstream: {DEAD_URL}/{SECRET}/v1"), 4, "environment variable"),
    "secret query": (
        shop("mcp_servers:", f"  a: {{url: '{DEAD_URL}/mcp?k=abc'}}"),
        5,
        "environment variable",
    ),
    "key in a comment": (f"apps: {{}}\n# sk-{SECRET}", 2, "environment variable"),
    "key as a name": (shop(f"sk-{SECRET}: 1"), 4, "environment variable"),
    "provider key": (f"account:\n  provider_keys:\n    openai: {SECRET}", 3, "environment variable"),
    "channel's URL": (f"{CHANNEL}name: a\n      url: {DEAD_URL}/hook", 5, "environment variable"),
    "unnamed channel": (CHANNEL + "url: ${SLACK_WEBHOOK_URL}", 3, "give it a name"),
    "nothing hidden": (CHANNEL + "url: (hidden)", 3, "channel that exists"),
}


@pytest.mark.parametrize(("text", "line", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_with_its_line_and_its_fix(app, text, line, words):
    mistake, last = refusal(app, text).splitlines()
    assert f"line {line}: " in mistake
    assert words in mistake
    assert last == "Nothing was changed."


def test_an_ordinary_url_may_be_written_in_the_file(app):
    url = f"{DEAD_URL}/openai/deployments/gpt-4o/v1beta?api-version=2025-04-01-preview"
    assert f"+ openai_upstream: {url}" in apply(app, shop(f"openai_upstream: {url}"))
    assert apply(app, shop(f"openai_upstream: {url}")) == "No changes.\n"


def test_a_provider_key_follows_only_an_address_that_the_file_gives(app):
    def origin():
        return app.admin.get("/api/account/provider-keys").json()["provider_keys"][0]["origin"]

    keys, other = "account:\n  provider_keys:\n    openai: ${OPENAI_API_KEY}\n", "http://127.0.0.1:9"
    apply(app, keys)
    app.admin.patch("/api/account/policy", json={"openai_upstream": other}).raise_for_status()
    assert apply(app, keys) == "No changes.\n"
    assert origin() == DEAD_URL
    assert "for another address" in apply(app, f"{keys}  policy: {{openai_upstream: '{other}'}}")
    assert origin() == other
    assert "line 3" in refusal(app, keys.replace("openai:", "opnai:"))


def test_a_webhook_keeps_its_signing_secret_when_its_url_changes(server, app):
    def target():
        ((_, sealed),) = server.run(server.services.database.read(list_channels, owner))
        return server.services.keyring.open(sealed, Target)

    owner = Account(server.services.keys.known(app.admin_key).reach.account_id)
    text = "account:\n  channels:\n    - {kind: Webhook, name: siem, url: '${HOOK}'}"
    printed, first = apply(app, text, HOOK=f"{DEAD_URL}/a"), target()
    assert first.secret not in printed
    apply(app, text, HOOK=f"{DEAD_URL}/b")
    assert target() == Target(f"{DEAD_URL}/b", first.secret)


def test_a_change_since_the_reviewed_dry_run_is_caught(app):
    text = shop("stop_message: Mine")
    tag = apply(app, text, "--dry-run").split()[-1]
    app.set_policy(stop_message="Theirs")
    assert "HTTP 412" in refusal(app, text, "--if-match", tag)
    apply(app, text, "--if-match", apply(app, text, "--dry-run").split()[-1])
    assert policy(app) == {"stop_message": "Mine"}


def test_a_change_while_it_runs_is_caught(any_app, monkeypatch):
    def with_a_colleague(*arguments, real=Remote.apply, **options):
        plan = real(*arguments, **options)
        any_app.set_policy(stop_message="Theirs")
        return plan

    monkeypatch.setattr(Remote, "apply", with_a_colleague)
    assert "HTTP 412" in run(any_app, "apply", "-", text=shop("stop_message: Mine")).stderr
    assert policy(any_app) == {"stop_message": "Theirs"}


def test_a_key_of_one_app_reaches_only_that_app(app):
    key = app.admin.post("/api/keys", json={"name": "ci", "role": "admin", "app_id": "shop"}).json()["key"]
    apply(app, "apps: {other: {}}")
    apply(app, shop("stop_message: Bye"), RUNGUARD_KEY=key)
    exported = run(app, "export", RUNGUARD_KEY=key).stdout
    assert yaml.safe_load(exported) == {"apps": {"shop": {"policy": {"stop_message": "Bye"}}}}
    for text in ("account: {policy: {}}", "apps: {other: {}}", "apps: {new: {}}"):
        assert "limited to the app shop" in refusal(app, text, RUNGUARD_KEY=key)


def test_a_wrong_address_or_key_is_named(app):
    assert "Set RUNGUARD_KEY" in refusal(app, EXAMPLE, RUNGUARD_KEY="")
    assert "guard key" in refusal(app, EXAMPLE, RUNGUARD_KEY=app.key)
    assert f"No answer from {DEAD_URL}" in refusal(app, EXAMPLE, RUNGUARD_URL=DEAD_URL)
