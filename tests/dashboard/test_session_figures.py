def test_delegations_count_as_allowed(app, admin):
    for worker in ("writer", "critic", "editor"):
        app.guard(worker=worker)
    assert "3 delegations allowed and 0 refusals" in admin.open("/sessions", id="s").text
    app.guard(tool_name="read")
    assert "1 call and 3 delegations allowed" in admin.open("/sessions", id="s").text


def test_the_budget_is_the_one_that_the_request_set(any_app, sign_in):
    for _ in range(2):
        any_app.guard(usage={"cost_usd": "0.25"}, overrides={"budget": {"max_usd": 1}})
    page = sign_in(any_app).open("/sessions", id="s")
    assert "of $1.00" in page.texts(".stats")[0] and page.stats["Left"] == "$0.50"
    assert page.texts(".limit-key") == ["limit $1.00"]
    assert any_app.session()["checks"]["budget"]["max_usd"] == "1"
