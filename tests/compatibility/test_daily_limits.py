"""An app from a release with no default limit gets the greater of $100 and five times its costliest day."""

import contextlib

import pytest
from sqlalchemy import text

from runguard.db.database import Database
from runguard.settings import Settings
from tests.compatibility.upgrading import FROZEN, load_stores, name_of, read_facts
from tests.support.servers import TestApp, ThreadServer

_ADD_SPEND = """
INSERT INTO spend_totals (app_uid, day, model, cost_dollars, cost_picos, fallback_dollars, fallback_picos,
                          input_tokens, output_tokens)
SELECT uid, '{}', '{}', {}, {}, 0, 0, 0, 0 FROM apps WHERE app_id IN ('shop', 'capped')
"""
_SPEND = [
    ("2026-01-01", "a", 30, 750 * 10**9),
    ("2026-01-01", "b", 20, 500 * 10**9),
    ("2026-01-02", "a", 40, 0),
]


@pytest.mark.parametrize("folder", FROZEN, ids=name_of)
def test_only_an_app_with_no_limit_and_a_costly_day_gets_more_than_the_default(folder, new_stores):
    facts = read_facts(folder)
    stores = load_stores(folder, new_stores) | {"secret_key": facts["secret_key"]}
    has_spend = folder.parent.name == "7f39144"  # 8c31be7 kept none, and later releases have the default
    if has_spend:
        with (
            contextlib.closing(Database(Settings(**stores))) as database,
            database.transaction(write=True) as sql,
        ):
            for row in _SPEND:
                sql.execute(text(_ADD_SPEND.format(*row)))

    with (
        ThreadServer(**stores) as server,
        contextlib.closing(TestApp(server.url, "shop", facts["keys"]["shop"], facts["admin_key"])) as app,
    ):

        def read(path):
            return app.admin.get(path).raise_for_status().json()

        limit = "256.25" if has_spend else "100"
        assert read("/api/apps/shop/policy?effective=true")["budget"]["app_daily_usd"] == limit
        assert read("/api/apps/shop/policy")["budget"]["max_usd"] == "5"
        assert read("/api/apps/capped/policy")["budget"]["app_daily_usd"] == "8"
        entries = read("/api/audit?action=policy.limit_added")["entries"]
        assert [(entry["app_id"], entry["actor"]) for entry in entries] == has_spend * [
            ("shop", "upgrade: 5 times the costliest day ($51.25)")
        ]
        if has_spend:
            assert read("/api/apps/shop/policy/history")["versions"][0]["actor"] == entries[0]["actor"]
