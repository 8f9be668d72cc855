"""Times `runguard move` on a large data folder, and watches its memory: `python -m benchmarks.move [TRIPS]`."""

import contextlib
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.backends import LocalPostgres, LocalRedis, new_database
from tests.support.servers import ThreadServer, environment

_STEPS_BEFORE_THE_LOOP = 10
_TRIPS_FOR_EACH_SESSION = 10
_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
_NEW_ID = "printf('%032x', n)"


def _multiply(database: sqlite3.Connection, table: str, total: int, **changed: str) -> None:
    columns = [changed.get(row[1], row[1]) for row in database.execute(f"PRAGMA table_info({table})")]
    copies = f"SELECT {', '.join(columns)} FROM {table}, numbers"
    database.execute(f"{_NUMBERS.format(count=total - 1)} INSERT INTO {table} {copies}")
    database.commit()


def fill(folder: Path, trips: int) -> None:
    """One real session that ends in a trip, multiplied."""
    with ThreadServer(data_dir=folder) as server:
        app = server.new_app()
        for step in range(_STEPS_BEFORE_THE_LOOP):
            app.guard(
                tool_name=f"tool_{step}", tool_args={"query": f"order {step}"}, usage={"cost_usd": 0.01}
            )
        app.trip()
        app.events()
        app.admin.get("/api/usage").raise_for_status()
    with contextlib.closing(sqlite3.connect(folder / "runguard.sqlite3")) as database:
        _multiply(database, "events", trips, id=_NEW_ID, search=f"{_NEW_ID} || search")
        _multiply(database, "event_details", trips, event_id=_NEW_ID)
        _multiply(database, "runs", trips, id=_NEW_ID)
    sessions = trips // _TRIPS_FOR_EACH_SESSION
    with contextlib.closing(sqlite3.connect(folder / "state.sqlite3")) as state:
        state.execute("DELETE FROM state_records WHERE account = 0")
        for table in ("state_records", "state_parts"):
            _multiply(state, table, sessions, key="key || n")
        _multiply(state, "state_ledger", sessions, name="name || n", revision="revision - n * 100")


def main(trips: int) -> None:
    with tempfile.TemporaryDirectory() as name, LocalPostgres() as postgres, LocalRedis() as redis:
        folder = Path(name)
        fill(folder, trips)
        size = sum(path.stat().st_size for path in folder.iterdir())
        variables = environment(data_dir=folder, database_url=new_database(postgres.url), redis_url=redis.url)
        started, peak = time.monotonic(), 0
        with psutil.Popen([sys.executable, "-m", "runguard", "move"], env=variables) as move:
            while move.poll() is None:
                peak = max(peak, move.memory_info().rss)
                time.sleep(0.05)
        if move.returncode:
            raise subprocess.CalledProcessError(move.returncode, "runguard move")
        seconds = time.monotonic() - started
    print(
        f"\n{trips:,} trips, {size / 1e6:,.0f} MB of files: {seconds:.0f} s, at most {peak / 1e6:.0f} MB of memory"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
