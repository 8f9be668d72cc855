"""Opens a copy of a release's frozen stores with today's server."""

import json
import shutil
import time
from decimal import Decimal
from pathlib import Path

from tests.compatibility import dumps
from tests.support.servers import ThreadServer

FROZEN = sorted(facts.parent for facts in (Path(__file__).parent / "stored").glob("*/*/facts.json"))


def name_of(folder):
    return f"{folder.parent.name}-{folder.name}"


def read_facts(folder):
    return json.loads((folder / "facts.json").read_text())


def load_stores(folder, new_stores):
    """Returns the settings that name the copy."""

    def read(name):
        return (folder / name).read_text(encoding="utf-8")

    stores = new_stores(folder.name)
    if folder.name == "sqlite":
        for name in ("runguard", "state"):
            dumps.load_sqlite(stores["data_dir"] / f"{name}.sqlite3", read(f"{name}.sql"))
        shutil.copy(folder / "secret.key", stores["data_dir"])
    else:
        dumps.load_postgres(stores["database_url"], read("postgres.sql"))
        dumps.load_redis(stores["redis_url"], read("redis.jsonl"))
    return stores


def todays_server(stores, facts, upstream, seconds_later=0):
    """Not started yet. Its clock is set first, because what it does at start depends on the time."""
    server = ThreadServer(
        **stores, secret_key=facts["secret_key"], openai_upstream=upstream.url, allow_private_urls=True
    )
    server.clock.advance(facts["frozen_at"] + seconds_later - time.time())
    return server


def refusal(answer):
    assert answer.status_code == 409, answer.text
    return answer.json()


def money(answer, *names):
    return [Decimal(answer.json()["budget"][name]) for name in names]
