"""What 8c31be7 stored wrongly or not at all is mended once, by a migration or by the conversion of live state."""

import contextlib
import json
import time
from pathlib import Path

import msgspec
import pytest
import redis
from sqlalchemy import text

from runguard.alerts.base import Target
from runguard.checks.spiral.state import ResultNovelty, SpiralState
from runguard.common.ids import scoped_key
from runguard.db.database import Database
from runguard.keyring import Keyring
from runguard.settings import Settings
from tests.compatibility.test_stored_formats import NEXT_STEPS, NOW
from tests.compatibility.upgrading import FROZEN, load_stores, name_of, read_facts, refusal
from tests.support.servers import DEAD_URL, TestApp, ThreadServer

FIRST_RELEASE = [folder for folder in FROZEN if folder.parent.name == "8c31be7"]
SESSION = sorted((Path(__file__).parent / "stored").glob("session-*.json"))[0]
# Disabled, so that the queued trips are not sent to it.
_ADD_CHANNEL = """
INSERT INTO channels (id, app_uid, kind, name, host, key_id, sealed, created_at, free_at, disabled_at)
SELECT :name, uid, 'slack', :name, :host, :key_id, :token, created_at, created_at, created_at
FROM apps WHERE app_id = 'shop'
"""
_NOTE_ACTIVITY = "INSERT INTO app_activity SELECT uid, :subject, :at FROM apps WHERE app_id = 'shop'"


@pytest.mark.parametrize("folder", FIRST_RELEASE, ids=name_of)
def test_the_migration_mends_the_rows(folder, new_stores):
    facts = read_facts(folder)
    stores = load_stores(folder, new_stores) | {"secret_key": facts["secret_key"]}
    own, other = Keyring(Settings(**stores)), Keyring(Settings(**stores | {"secret_key": "x" * 32}))
    doubtful = Target("http://ann:p@127.0.0.1:9/x@127.0.0.1:9/hook")
    channels = {
        "doubtful": ("s3cr3t", own.seal(doubtful)),
        "unreadable": ("s3cr3t", other.seal(doubtful)),
        "plain": ("127.0.0.1", own.seal(Target(DEAD_URL))),
    }
    with (
        contextlib.closing(Database(Settings(**stores))) as database,
        database.transaction(write=True) as sql,
    ):
        for name, (host, sealed) in channels.items():
            sql.execute(text(_ADD_CHANNEL), {"name": name, "host": host, **sealed._asdict()})
        sql.execute(text("UPDATE events SET search = search || ' an old text'"))
        sql.execute(text("DELETE FROM app_activity"))
        for subject, at in {
            "spiral": "01",
            "budget": "02",
            "usage": "03",
            "fallback:m": "04",
            "": "05",
        }.items():
            sql.execute(text(_NOTE_ACTIVITY), {"subject": subject, "at": f"2026-01-{at} 12:00:00"})
        stored_trips = set(sql.scalars(text("SELECT id FROM events WHERE app_id = 'shop'")))

    server = ThreadServer(**stores)
    server.clock.advance(facts["frozen_at"] - time.time())
    with (
        server,
        contextlib.closing(TestApp(server.url, "shop", facts["keys"]["shop"], facts["admin_key"])) as app,
    ):
        listed = app.admin.get("/api/apps/shop/channels").json()["channels"]
        hosts = {channel["name"]: channel["host"] for channel in listed if channel["name"] in channels}
        assert hosts == {"doubtful": "(hidden)", "unreadable": "(hidden)", "plain": "127.0.0.1"}
        assert stored_trips and {event["id"] for event in app.events(q="old")} == stored_trips
        assert {key["role"] for key in app.admin.get("/api/keys").json()["keys"]} == {"admin"}
        with server.services.database.transaction() as sql:
            query = (
                "SELECT subject, last_at FROM app_activity JOIN apps ON uid = app_uid WHERE app_id = 'shop'"
            )
            seen = dict(sql.execute(text(query)).all())
        assert seen["sent:anything"] == seen["budget"]


def with_old_faults(packed):
    """A head or a run, whose hosts have a part of a password, and whose repeats have their old number."""
    holder = msgspec.msgpack.decode(packed)
    states = holder.get("states", {})
    for call in holder.get("waiting", ()):
        call[5] = call[5] and f"s3cr3t@{call[5]}"
    if "http_failure" in states:
        state = msgspec.msgpack.decode(states["http_failure"])
        for circuit in state["circuits"]:
            circuit[1] = circuit[1] and f"s3cr3t@{circuit[1]}"
        states["http_failure"] = msgspec.msgpack.encode(state)
    if "spiral" in states:
        state = msgspec.msgpack.decode(states["spiral"])
        state[0][0][7] = 14
        state[1].append(msgspec.msgpack.encode(state[0][0]))
        states["spiral"] = msgspec.msgpack.encode(state)
    return msgspec.msgpack.encode(holder)


def test_the_conversion_mends_a_live_session(new_stores):
    stored, stores = json.loads(SESSION.read_text()), new_stores("redis+postgres")
    with ThreadServer(**stores) as server:
        made = server.new_app()
        known = server.services.keys.known(made.key).app
    key = scoped_key(known.uid, "chat-42")
    parts = {"h": stored["head"], **stored["runs"]}
    fields = {name: with_old_faults(bytes.fromhex(value)) for name, value in parts.items()}
    assert b"s3cr3t" in b"".join(fields.values())
    with redis.Redis.from_url(stores["redis_url"], protocol=2) as client:
        client.hset(f"rg:{{{int(key[-4:], 16) % 64:02}}}:s:{key}", mapping=fields)

    server = ThreadServer(**stores)
    server.clock.advance(NOW - time.time())
    with server, contextlib.closing(TestApp(server.url, made.app_id, made.key, made.admin_key)) as app:
        session = server.run(server.services.guard.sessions.read(known, "chat-42")).stored
        runs = list(session.all_runs().values())
        assert b"s3cr3t" not in msgspec.msgpack.encode([session.session, runs])
        states = [
            msgspec.msgpack.decode(r.states["spiral"], type=SpiralState) for r in runs if "spiral" in r.states
        ]
        assert {[*state.backwards()][len(state.recent)].novelty for state in states} == {ResultNovelty.REPEAT}
        refused = refusal(app.guard("chat-42", **NEXT_STEPS["http_failure"]))
        assert refused["reason"] == "http_failure" and "s3cr3t" not in json.dumps(refused)
