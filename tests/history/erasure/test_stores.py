"""What one kind of store makes hard, and the command."""

import contextlib
import sqlite3

import pytest

from runguard.db import database
from tests.history.erasure.raw import places_with
from tests.history.erasure.work import erase_customer, new_mark, work
from tests.support.backends import redis_cluster
from tests.support.servers import ThreadServer, run_cli


def leave_in_freed_pages(folder, text):
    """As a release without secure_delete did."""
    for path in folder.glob("*.sqlite3"):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=10)) as db:
            db.execute("PRAGMA secure_delete = OFF")
            db.execute("CREATE TABLE old AS SELECT ? AS text", (text * 50_000,))
            db.execute("DROP TABLE old")


def test_pages_that_were_freed_earlier_are_cleared_too(tmp_path):
    with ThreadServer(data_dir=tmp_path) as server:
        app, mark = server.new_app(), new_mark()
        leave_in_freed_pages(tmp_path, mark)
        assert len(places_with(server, mark)) >= 2
        erase_customer(app, mark)
        assert places_with(server, mark) == []


def test_a_large_file_is_rewritten_only_by_command(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(database, "_MOST_BYTES_REWRITTEN", 1)
    with ThreadServer(data_dir=tmp_path) as server:
        app, mark = server.new_app(), new_mark()
        leave_in_freed_pages(tmp_path, mark)
        erase_customer(app, mark)
        assert "runguard erase traces" in caplog.text
        assert places_with(server, mark) == ["file runguard.sqlite3"]
        assert run_cli("erase", "traces", data_dir=tmp_path).returncode == 0
        assert places_with(server, mark) == []


@pytest.mark.parametrize("trouble", ["a node is down", "a slot is moving"])
def test_a_cluster_that_cannot_be_searched_whole_fails_the_erasure(tmp_path, trouble):
    with (
        redis_cluster("--cluster-require-full-coverage", "no") as nodes,
        ThreadServer(data_dir=tmp_path, redis_url=nodes[0].url) as server,
    ):
        app, mark = server.new_app(), new_mark()
        customer = work(app, mark)
        (owner,) = (node for node in nodes if node.run("KEYS", "rg:{a1}:ledger"))
        if trouble == "a node is down":
            owner.kill()
        else:
            other = next(node for node in nodes if node is not owner)
            slot = owner.run("CLUSTER", "KEYSLOT", "a1")
            owner.run("CLUSTER", "SETSLOT", slot, "MIGRATING", other.run("CLUSTER", "MYID"))
        assert app.admin.delete(f"/api/apps/shop/customers/{customer}").status_code == 503


def test_the_commands_erase_beside_a_running_server(stores):
    with ThreadServer(**stores) as server:
        app, marks = server.new_app(account="default"), [new_mark() for _ in range(3)]
        customer = work(app, marks[0])
        server.run(server.services.setup_status.flush())
        blog = server.new_app("blog", "default")
        blog.trip(customer_id="bo")
        assert blog.events()
        app.trip(marks[1], tool_args=marks[1])
        app.trip(marks[2], tool_args=marks[2])

        erased = run_cli("erase", "customer", customer, "--app", "shop", "--yes", **stores)
        assert erased.stdout.startswith("Erased from shop (sessions: 4, runs: 4, trips: "), erased.stderr
        assert "Not covered: blog." in erased.stdout
        everywhere = run_cli("erase", "customer", "bo", "--all-apps", "--yes", **stores)
        assert everywhere.stdout.splitlines() == [
            "Erased from blog (sessions: 1, runs: 1, trips: 1).",
            "Erased from shop (sessions: 0, runs: 0, trips: 0).",
        ]
        assert run_cli("erase", "session", marks[1], "--yes", **stores).returncode == 0
        assert [bool(places_with(server, mark)) for mark in marks] == [False, False, True]
        assert run_cli("erase", "app", "shop", "--yes", **stores).returncode == 0
        assert places_with(server, marks[2]) == []
        assert app.guard(tool_name="pay").status_code == 401
