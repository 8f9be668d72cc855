"""A stop holds while the database is down."""

from tests.guard.stops.on_call import stop
from tests.support.servers import TestApp, ThreadServer


def test_a_server_that_starts_without_the_database_knows_the_stops(settings, postgres):
    with ThreadServer(**settings) as first:
        app = first.new_app()
        stop(app).raise_for_status()
        postgres.kill()
        assert stop(app, "another").json()["code"] == "database_unavailable"
        with ThreadServer(**settings) as second:
            elsewhere = TestApp(second.url, app.app_id, app.key, app.admin_key)
            assert elsewhere.guard(tool_name="search").json()["reason"] == "stopped"
            elsewhere.close()
