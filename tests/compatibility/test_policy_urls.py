"""Earlier releases stored a policy's URLs in the clear."""

import contextlib
from datetime import UTC, datetime

import pytest
from sqlalchemy import insert, select, update

from runguard.accounts.audit import audit_entries
from runguard.accounts.tables import apps
from runguard.db.database import Database
from runguard.settings import Settings
from tests.accounts.test_policy_urls import all_that_is_stored, read, restore
from tests.compatibility.upgrading import FROZEN, load_stores, name_of, read_facts, todays_server
from tests.support.servers import TestApp
from tests.support.upstream import Upstream


@pytest.mark.parametrize("folder", FROZEN, ids=name_of)
def test_the_migration_encrypts_them_and_cleans_the_history(folder, new_stores):
    facts, stores = read_facts(folder), load_stores(folder, new_stores)
    has_history = folder.parent.name != "8c31be7"
    with Upstream() as upstream:
        old, new = ({"openai_upstream": f"{upstream.url}/hush-{age}"} for age in ("old", "new"))
        new["anthropic_upstream"] = upstream.url
        if has_history:
            new["mcp_servers"] = {"crm": {"url": f"{upstream.url}/hush-crm"}}
        with (
            contextlib.closing(Database(Settings(**stores))) as database,
            database.transaction(write=True) as sql,
        ):
            uid, account_id = sql.execute(
                select(apps.c.uid, apps.c.account_id).filter_by(app_id="shop")
            ).one()
            sql.execute(update(apps).filter_by(uid=uid).values(policy=new))
            entry = {"account_id": account_id, "actor": "", "action": "policy.changed", "kind": "app"}
            entry["at"] = datetime.fromtimestamp(facts["frozen_at"] + 1, UTC)
            for owner in (uid, "a removed app") * has_history:
                for before, after in (({}, old), (old, new)):
                    sql.execute(
                        insert(audit_entries).values(**entry, app_uid=owner, before=before, after=after)
                    )

        with (
            todays_server(stores, facts, upstream, 2) as server,
            contextlib.closing(TestApp(server.url, "shop", facts["keys"]["shop"], facts["admin_key"])) as app,
        ):

            def reached():
                app.http.get("/v1/models", headers={"Authorization": "Bearer sk-test"})
                return upstream.requests[-1].path

            assert "hush" not in all_that_is_stored(server)
            assert read(app)["anthropic_upstream"] == upstream.url
            assert reached() == "/hush-new/v1/models"
            if has_history:
                current, earlier, *_ = read(app, "/history")["versions"]
                assert current["policy"] == read(app)
                restore(app, earlier)
                assert reached() == "/hush-old/v1/models"
