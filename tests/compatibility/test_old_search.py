"""Trips that earlier releases stored are found by what their arguments say, and not only by its JSON."""

import contextlib
import json
import time

import pytest
from sqlalchemy import text

from runguard.db.database import Database
from runguard.settings import Settings
from tests.compatibility.upgrading import FROZEN, load_stores, name_of, read_facts
from tests.support.servers import TestApp, ThreadServer

ARGUMENTS = {"path": r"C:\temp\report.txt", "note": 'He said "no"\nto Zoë'}


@pytest.mark.parametrize("folder", FROZEN, ids=name_of)
def test_a_stored_trip_is_found_by_a_windows_path(folder, new_stores):
    facts = read_facts(folder)
    stores = load_stores(folder, new_stores) | {"secret_key": facts["secret_key"]}
    with (
        contextlib.closing(Database(Settings(**stores))) as database,
        database.transaction(write=True) as sql,
    ):
        trips = "SELECT id, CAST(timeline AS text) FROM events JOIN event_details ON id = event_id"
        own = sql.execute(text(f"{trips} WHERE app_id = 'shop' AND reason = 'spiral' ORDER BY id"))
        event_id, timeline = own.first()
        entries = json.loads(timeline)
        entries[-1]["calls"][0]["preview"] = json.dumps(ARGUMENTS)
        change = text("UPDATE event_details SET timeline = :timeline WHERE event_id = :id")
        sql.execute(change, {"timeline": json.dumps(entries), "id": event_id})

    server = ThreadServer(**stores)
    server.clock.advance(facts["frozen_at"] - time.time())
    with (
        server,
        contextlib.closing(TestApp(server.url, "shop", facts["keys"]["shop"], facts["admin_key"])) as app,
    ):
        for query in (ARGUMENTS["path"], '"to zoë"', event_id):
            assert [event["id"] for event in app.events(q=query)] == [event_id], query
