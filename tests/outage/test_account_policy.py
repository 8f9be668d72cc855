"""The account's policy is part of the copy that serves while the database is down."""

from tests.accounts.test_account_policy import set_account
from tests.outage.support import bought


def test_a_server_that_starts_meanwhile_knows_what_apps_inherit(site):
    app, _ = site.new_app()
    set_account(app, budget={"app_daily_usd": 3})
    assert bought([app], 1) == 1
    with site.without(site.postgres), site.new_server(app) as newcomer:
        assert bought([newcomer], 4) == 2
