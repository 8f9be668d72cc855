import pytest

from runguard.dashboard.charts import histogram
from tests.dashboard.visitor import Page, policy_of

POLICY = "/apps/shop/policy"


def preview(visitor, page, changes):
    form = page.form("Preview")
    button = next(button for button in form.all("button") if button.text == "Preview")
    return Page(visitor.http.post(button["formaction"], data=form.values() | changes))


def by_id(page, name):
    return next(element for element in page.walk() if element.attributes.get("id") == name)


def three_runs(app):
    for size in (1, 2, 3):
        session_id = f"size-{size}"
        for number in range(size):
            app.guard(session_id, worker=f"worker-{number}", tool_args=f"Write part {number}")
        app.guard(session_id, call_count=10 * size, usage={"cost_usd": size}, context={"tokens": 1000 * size})


@pytest.mark.parametrize(
    ("setting", "value", "line"),
    [
        ("budget.max_usd", "1.5", "limit $1.50"),
        ("budget.max_calls", "15", "limit 15"),
        ("delegation.max_total", "1", "limit 1"),
        ("context.max_tokens", "1500", "limit 1,500"),
    ],
)
def test_a_preview_draws_the_limit_links_to_its_runs_and_stores_nothing(
    any_app, sign_in, setting, value, line
):
    three_runs(any_app)
    admin = sign_in(any_app)
    page = admin.open(POLICY)
    assert "would have stopped none of 3" in by_id(page, "verdict").text
    page = preview(admin, page, {setting: value})
    plot, verdict = by_id(page, f"{setting}-spread"), by_id(page, "verdict")
    assert plot.texts(".limit-name") == [line] and "would have stopped 2 runs of 3" in verdict.text
    for part in (plot, verdict):
        assert admin.open(part.link("2 runs")).texts(".cover") == ["size-3", "size-2"]
    assert policy_of(any_app) == {}
    admin.submit(page, "Save policy")
    assert list(policy_of(any_app)) == [setting.partition(".")[0]]


def test_each_sensitivity_shows_what_it_stops(app, admin):
    app.trip()
    app.guard("healthy", tool_name="read")
    plot = by_id(admin.open(POLICY), "spiral.sensitivity-spread")
    assert "balanced 1" in plot.texts("li")
    assert admin.open(plot.link("1 run")).texts(".cover") == ["s"]


def test_a_preview_says_what_it_leaves_out(app, admin):
    assert "nothing to preview" in admin.open(POLICY).text
    three_runs(app)
    page = admin.open(POLICY)
    capped = preview(admin, page, {"budget.app_daily_usd": "1"})
    assert "Cannot be previewed: budget.app_daily_usd" in by_id(capped, "verdict").text
    shadow = preview(admin, page, {"budget.mode": "shadow", "budget.max_usd": "1.5"})
    assert "stopped none" in by_id(shadow, "verdict").text
    assert "If enforced, would have stopped 2 runs" in by_id(shadow, "budget.max_usd-spread").text
    wrong = preview(admin, page, {"budget.max_usd": "lots"})
    assert "correct budget.max_usd" in by_id(wrong, "verdict").text
    assert by_id(wrong, "budget.max_usd-spread").all(".limit") == []


def test_a_preview_does_not_hide_a_change_made_elsewhere(app, admin):
    page = admin.open(POLICY)
    app.set_policy(budget={"max_calls": 7})
    assert admin.submit(preview(admin, page, {"budget.max_usd": "2"}), "Save policy").status == 409


def test_the_stop_message_is_edited_in_the_form(app, admin):
    admin.submit(admin.open(POLICY), "Save policy", {"stop_message": "Please write to support."})
    admin.post("/apps/shop/stop")
    assert app.guard(tool_name="read").json()["user_message"] == "Please write to support."


@pytest.mark.parametrize("limit", [None, 0, 1e-9, 1, 10, 1e12])
@pytest.mark.parametrize("counts", [[(0, 1e-4, 1)], [(7, 10, 1)], [(1, 2, 9000), (2, 3, 0), (3, 5, 1)]])
def test_a_histogram_stays_in_its_frame_and_shows_a_single_run(counts, limit):
    chart = histogram(counts, str, limit)
    assert sum(shown.count for shown in chart.bins) == sum(count for _, _, count in counts)
    assert all(0 <= b.x < b.x + b.width <= 100.01 and 5 <= b.height <= 100 for b in chart.bins)
    assert len(chart.marks) <= 5 and (limit is None or 0 <= chart.limit[0] < 100)
