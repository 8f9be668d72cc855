"""The policy's form and history, with secret URLs."""

from tests.accounts.test_policy_urls import routing
from tests.dashboard.test_policy import PATH, save
from tests.dashboard.visitor import policy_of
from tests.support.servers import DEAD_URL


def test_a_url_typed_into_the_form_is_hidden_and_kept(app, admin):
    saved = save(
        admin,
        {"openai_upstream": f"{DEAD_URL}/hush", "mcp_servers": f'{{"a": {{"url": "{DEAD_URL}/hush"}}}}'},
    )
    before = policy_of(app)
    assert before["openai_upstream"].startswith(f"{DEAD_URL}/(hidden-") and "hush" not in saved.text
    save(admin, {"proxy_warnings": "on"})
    assert policy_of(app) == before | {"proxy_warnings": True}
    for path in (f"{PATH}.json", f"{PATH}/history", "/audit", "/audit.csv"):
        text = admin.http.get(path).text
        assert before["openai_upstream"] in text and "hush" not in text


def test_an_emptied_field_removes_its_setting_and_a_missing_one_does_not(app, admin):
    app.set_policy(**routing(DEAD_URL))
    before = policy_of(app)
    fields = admin.open(PATH).form("Save policy").values()
    sent = {name: text for name, text in fields.items() if name not in before}
    admin.http.post(PATH, data=sent | {"upstreams": ""})
    del before["upstreams"]
    assert policy_of(app) == before


def test_an_edited_placeholder_is_refused_at_its_field(app, admin):
    app.set_policy(**routing(DEAD_URL))
    before = policy_of(app)
    page = save(admin, {"openai_upstream": before["openai_upstream"].replace("127.0.0.1", "localhost")})
    assert page.status == 422 and "This placeholder stands for no URL" in page.text
    assert policy_of(app) == before
