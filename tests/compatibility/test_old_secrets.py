"""Secrets that earlier releases stored are masked once, in the database and in live state."""

import contextlib
import json
import time

import pytest
from sqlalchemy import inspect, text

from runguard.db.database import Database
from runguard.settings import Settings
from runguard.wire import kept_name
from tests.compatibility.upgrading import FROZEN, load_stores, name_of, read_facts
from tests.support.servers import TestApp, ThreadServer

ARGUMENTS, SECRET = "refund policy", "Zq9hunter2Se7"  # of one length, which packed state needs
TOOL = f"GET https://bob:{SECRET}@a.example"
_PLANT = [
    "UPDATE events SET detail = detail || ' ' || :secret, tool_name = :tool, search = search || :secret",
    """INSERT INTO trip_counts SELECT DISTINCT account_id, day, app_id, 'planted', :tool, true, 2 FROM trip_counts""",
    """INSERT INTO trip_counts SELECT account_id, day, app_id, reason, replace(tool_name, 'Se7', 'Se8'), shadow, 3
       FROM trip_counts WHERE reason = 'planted'""",
    "INSERT INTO app_activity (app_uid, subject, last_at) SELECT uid, 'field:' || :secret, created_at FROM apps",
    """INSERT INTO rejections (app_uid, at, path, status, code, detail)
       SELECT uid, created_at, '/to/' || :secret, 404, 'not_found', :secret FROM apps""",
]
_MORE_THAN_A_PORTION = """
INSERT INTO notifications (id, app_uid, type, at, incident_id, data)
SELECT :id, uid, 'trip.summary', created_at, 'old', :data FROM apps WHERE app_id = 'shop'
"""


def with_secret(folder, copy):
    copy.mkdir()
    for file in folder.iterdir():
        stored = file.read_text(encoding="utf-8").replace(ARGUMENTS, SECRET)
        stored = stored.replace(ARGUMENTS.encode().hex(), SECRET.encode().hex())
        stored = stored.replace(ARGUMENTS.encode().hex().upper(), SECRET.encode().hex().upper())
        (copy / file.name).write_text(stored, encoding="utf-8")
    return copy


@pytest.mark.parametrize("folder", FROZEN, ids=name_of)
def test_stored_secrets_are_masked(folder, new_stores, tmp_path):
    facts = read_facts(folder)
    stores = load_stores(with_secret(folder, tmp_path / folder.name), new_stores)
    stores |= {"secret_key": facts["secret_key"]}
    with (
        contextlib.closing(Database(Settings(**stores))) as database,
        database.transaction(write=True) as sql,
    ):
        assert SECRET in str(sql.execute(text("SELECT timeline FROM event_details")).all())
        for statement in _PLANT:
            sql.execute(text(statement), {"secret": SECRET, "tool": TOOL})
        if inspect(sql).has_table("runs"):  # 8c31be7 had no runs and no summaries
            sql.execute(text("UPDATE runs SET last_tool = :tool"), {"tool": TOOL})
            data = json.dumps({"tool_name": TOOL})
            sql.execute(text(_MORE_THAN_A_PORTION), [{"id": f"old{n}", "data": data} for n in range(201)])
        sql.execute(text("UPDATE event_details SET evidence = :sent"), {"sent": json.dumps({"q": [SECRET]})})
        stored_trips = set(sql.scalars(text("SELECT id FROM events WHERE app_id = 'shop'")))

    server = ThreadServer(**stores)
    server.clock.advance(facts["frozen_at"] - time.time())
    with (
        server,
        contextlib.closing(TestApp(server.url, "shop", facts["keys"]["shop"], facts["admin_key"])) as app,
    ):
        assert stored_trips <= {event["id"] for event in app.events(q=kept_name(TOOL))}
        live = json.dumps([app.session(name) for name in {event["session_id"] for event in app.events()}])
        assert "[masked]" in live and SECRET not in live
        with server.services.database.transaction() as sql:
            for table in inspect(sql).get_table_names():
                rows = str(sql.execute(text(f"SELECT * FROM {table}")).all())
                assert "zq9hunter" not in rows.lower(), table
            assert set(sql.scalars(text("SELECT trips FROM trip_counts WHERE reason = 'planted'"))) == {5}
