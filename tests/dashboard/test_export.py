import json

import pytest
from typer.testing import CliRunner

from runguard.cli import app as cli
from tests.dashboard import stories


def page_of(admin, refusal):
    return admin.open(f"/trips/{refusal['event_id']}")


@pytest.mark.parametrize("previews", [True, False])
@pytest.mark.parametrize(
    "story",
    [
        stories.identical_calls,
        stories.rephrasing,
        stories.unchanged_result,
        stories.long_texts,
        stories.loop_after_work_that_looks_alike,
        stories.loop_after_masked_paging,
        stories.hashed_arguments,
        stories.parallel_calls,
        stories.delegations,
        stories.spent_budget,
        stories.large_context,
        stories.failing_service,
    ],
)
def test_replaying_the_export_reproduces_the_trip(app, admin, tmp_path, story, previews):
    app.set_policy(store_previews=previews)
    refusal = story(app)
    page = page_of(admin, refusal)
    run, policy = tmp_path / "trip.jsonl", tmp_path / "policy.json"
    run.write_bytes(admin.http.get(page.link("Export for replay")).content)
    policy.write_bytes(admin.http.get(page.link("the app's policy")).content)
    report = json.loads(
        CliRunner().invoke(cli, ["replay", str(run), "--policy", str(policy), "--json"]).stdout
    )
    assert (json.loads(run.read_bytes())["outcome"], report["problems"]) == (None, [])
    if story is stories.rephrasing and not previews:
        assert report["stops"] == []  # digests keep equality, and no wording
    else:
        [stop] = report["stops"]
        assert (stop["id"], stop["reason"]) == (refusal["event_id"], refusal["reason"])
        assert stop["evidence"].get("calls") == refusal["evidence"].get("calls")
        assert not previews or stop["detail"] == refusal["detail"]
