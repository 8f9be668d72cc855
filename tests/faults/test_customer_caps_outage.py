"""A customer's own caps hold without Postgres."""

from tests.support.customers import customer_path, set_caps
from tests.support.servers import TestApp, ThreadServer


def test_they_hold_while_it_is_down_also_on_a_new_server(settings, postgres):
    with ThreadServer(**settings) as first:
        app = first.new_app()
        set_caps(app, "acme", daily_usd=0)
        first.run(first.services.customer_caps.publish())
        postgres.stop()
        assert app.admin.put(customer_path(app, "acme"), json={"daily_usd": 9}).status_code == 503
        assert app.guard("1", customer_id="acme", tool_name="search").status_code == 409
        with ThreadServer(**settings) as second:
            there = TestApp(second.url, app.app_id, app.key, app.admin_key)
            assert there.guard("2", customer_id="acme", tool_name="search").status_code == 409
            assert there.guard("3", customer_id="globex", tool_name="search").status_code == 200
            there.close()
