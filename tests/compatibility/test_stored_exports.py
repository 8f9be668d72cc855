"""A trip that a release stored can still be exported and replayed."""

from contextlib import closing

from runguard.replay.export import CAVEATS
from tests.compatibility import test_stored_releases as stored
from tests.dashboard.visitor import Visitor
from tests.replay.exports import replayed

folder, facts, alerts = stored.folder, stored.facts, stored.alerts
upstream, upgraded = stored.upstream, stored.upgraded


def test_a_stored_trip_is_replayed_and_says_if_it_lacks_details(upgraded, folder, facts, tmp_path):
    is_older = folder.parent.name == "8c31be7"
    admin = Visitor(upgraded.url)
    with closing(admin.http):
        admin.sign_in(facts["admin_key"])
        event_id = facts["trips"]["refused"]
        assert (CAVEATS["older"] in admin.open(f"/trips/{event_id}").texts(".caveat")) == is_older
        report = replayed(admin, f"/trips/{event_id}/replay.jsonl", tmp_path)
    assert (CAVEATS["older"] in report["exports"][0]["caveats"]) == is_older
    assert [stop["reason"] for stop in report["stops"]] == ["spiral"]
