from typing import Literal

import pytest
from pydantic import BaseModel, Field, model_validator

from runguard.accounts.queries import save_policy
from runguard.checks import Check, CheckSettings, Verdict, installed_checks
from runguard.dashboard.policy.form import sections
from tests.dashboard.visitor import policy_of

PATH = "/apps/shop/policy"


def save(admin, changes=()):
    return admin.submit(admin.open(PATH), "Save policy", changes)


def test_the_form_shows_defaults_and_stores_none(app, admin):
    fields = {field.attributes.get("name"): field for field in admin.open(PATH).all("input")}
    assert fields["spiral.threshold"]["placeholder"] == "0.72 (default)"
    assert "Nothing was changed" in save(admin).text
    assert policy_of(app) == {}


def test_an_untouched_form_keeps_every_setting(app, admin):
    app.set_policy(
        store_previews=True,
        openai_upstream="https://llm.example.com/v1",
        spiral={"mode": "enforce", "ignore_tools": ["a, b", "<c>"], "polling_tools": []},
        context={"max_tokens": 80_000, "required": True},
        budget={"max_usd": "0.000001", "max_tokens": 0, "prices": {"m": {"input_mtok": 1, "output_mtok": 2}}},
        http_failure={"ignore_statuses": [404, 410], "cooldown_seconds": 0.5},
    )
    before = policy_of(app)
    assert save(admin).status == 200
    assert policy_of(app) == before


def test_every_kind_of_field_can_be_changed(app, admin):
    app.set_policy(budget={"max_calls": 5}, spiral={"ignore_tools": ["a, b"]})
    changes = {
        "spiral.mode": "shadow",
        "spiral.required": "on",
        "spiral.sensitivity": "eager",
        "spiral.ignore_tools": "a, b\r\nc, d\r\n\r\n",
        "context.max_tokens": " 80000 ",  # the default, typed: integrations now enforce it
        "budget.max_calls": "",
        "budget.max_usd": "0.10",
        "budget.prices": '{"m": {"input_mtok": 0.1, "output_mtok": 2}}',
        "http_failure.ignore_statuses": "404, 410 429",
        "store_previews": "",
    }
    assert save(admin, changes).status == 200
    assert policy_of(app) == {
        "store_previews": False,
        "spiral": {
            "mode": "shadow",
            "required": True,
            "sensitivity": "eager",
            "ignore_tools": ["a, b", "c", "d"],
        },
        "context": {"max_tokens": 80_000},
        "budget": {"max_usd": "0.1", "prices": {"m": {"input_mtok": "0.1", "output_mtok": "2"}}},
        "http_failure": {"ignore_statuses": [404, 410, 429]},
    }


def test_each_wrong_value_is_explained_beside_its_field_and_nothing_typed_is_lost(app, admin):
    wrong = {
        "spiral.threshold": ("7", "It must be less than or equal to 1"),
        "spiral.window": ('"><b>', "It must be a whole number"),
        "budget.max_usd": ("NaN", "It must be a finite number"),
        "budget.app_daily_usd": ("€5", "Give the amount in US dollars"),
        "budget.prices": ('{"m": {"input_mtok": 1}}', "m.output_mtok: Field required"),
        "budget.fallback_price": ("{oops", "This is not valid JSON"),
        "http_failure.ignore_statuses": ("404, 7", "It must be greater than or equal to 100"),
        "openai_upstream": ("llm.example.com", "Give a full URL"),
    }
    typed = {name: text for name, (text, _) in wrong.items()} | {
        "context.mode": "off",
        "budget.max_calls": "9",
    }
    page = save(admin, typed)
    assert page.status == 422 and policy_of(app) == {}
    assert typed.items() <= page.form("Save policy").values().items()
    problems = {field.all("label")[0]["for"]: field.texts(".problem") for field in page.all(".field")}
    assert {name for name, found in problems.items() if found} == wrong.keys()
    for name, (_, problem) in wrong.items():
        assert problems[name][0].startswith(problem)


def test_a_change_made_meanwhile_is_not_overwritten_unasked(app, admin):
    page = admin.open(PATH)
    app.set_policy(budget={"max_usd": 1})
    page = admin.submit(page, "Save policy", {"budget.max_calls": "9"})
    assert page.status == 409 and policy_of(app) == {"budget": {"max_usd": "1"}}
    admin.submit(page, "Save policy")
    assert policy_of(app) == {"budget": {"max_usd": "1", "max_calls": 9}}


def test_the_settings_of_a_plug_in_that_this_server_lacks_are_kept(server, app, admin):
    directory = server.services.keys
    server.run(directory.change(save_policy, directory.known(app.key).app.uid, {"elsewhere": {"limit": 1}}))
    save(admin, {"budget.max_calls": "9"})
    assert directory.known(app.key).app.row.policy == {"elsewhere": {"limit": 1}, "budget": {"max_calls": 9}}


class Hours(BaseModel):
    opens: int = 9


class CurfewSettings(CheckSettings):
    earliest: int = Field(1, description="The first <hour>.")
    latest: int = 5
    level: Literal[1, 2] = 1
    hours: Hours = Hours()
    tools: set[str] = Field(default_factory=set)

    @model_validator(mode="after")
    def _in_order(self):
        if self.earliest > self.latest:
            raise ValueError("earliest must not be after latest")
        return self


class Curfew(Check):
    name = "night_curfew"
    Settings = CurfewSettings
    State = dict

    def applies(self, turn):
        return any(call.tool in ("owl",) for call in turn.step.calls)

    def judge(self, turn, state, settings):
        evidence = {
            "calls": [1, {"number": [1]}],
            "limit": {"odd": [None]},
            "pattern": [],
            "mixed": [{"a": 1}, 2],
        }
        return Verdict("trip", "It is too late.", evidence, {"hour": 23})


@pytest.fixture
def curfew():
    installed_checks()[Curfew.name] = Curfew()
    sections.cache_clear()
    yield
    del installed_checks()[Curfew.name]
    sections.cache_clear()


def test_a_plug_in_gets_a_form_and_a_trip_page(curfew, app, admin):
    assert "The first <hour>." in admin.open(PATH).text
    assert save(admin, {"night_curfew.earliest": "8"}).texts(".problem") == [
        "Earliest must not be after latest"
    ]
    save(
        admin, {"night_curfew.level": "2", "night_curfew.hours": '{"opens": 7}', "night_curfew.tools": "owl"}
    )
    assert policy_of(app) == {"night_curfew": {"level": 2, "hours": {"opens": 7}, "tools": ["owl"]}}

    page = admin.open(f"/trips/{app.guard(tool_name='owl').json()['event_id']}")
    assert page.texts("h1") == ["The Night curfew check tripped"]
    assert admin.open("/sessions", id="s").status == 200
