"""The history routes with a million events against a hundred thousand.

The events are written in bulk, over 29 days, 5 apps and 37 tools, with words from a skewed vocabulary.
"""

import itertools
from urllib.parse import urlencode

import psycopg

from benchmarks.speed.load import Contestant, alternate, median, ratio
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.text import vocabulary
from benchmarks.speed.traffic import http_request
from runguard.db.paging import write_cursor

_SIZES = {"small": 100_000, "large": 1_000_000}
# Each event quotes five words. The cube makes some words common and most of them rare, as in real text.
_FILL = """
INSERT INTO events (id, at, account_id, app_id, session_id, run_id, decision_id, reason, tool_name,
                    shadow, halt, retryable, detail, search)
SELECT id, now() - (%(size)s - n) * interval '29 days' / %(size)s, %(account)s, app, session, 'run', decision, reason,
       tool, false, false, false, detail,
       lower(concat_ws(E'\\n', id, decision, app, session, reason, tool, detail, quoted))
FROM (
    SELECT n, md5(n::text) AS id, left(md5('d' || n), 24) AS decision, 'app-' || n %% 5 AS app,
           left(md5('s' || n), 16) AS session, 'tool_' || n %% 37 AS tool,
           (ARRAY['spiral', 'spiral', 'budget', 'http_failure', 'delegation', 'context'])[1 + n %% 6] AS reason,
           'This is call 3 in a row to "tool_' || n %% 37 || '" with the same arguments. Do not retry.' AS detail,
           (SELECT string_agg(word, ' ') FROM (
               SELECT 1 + floor(%(words)s * random() ^ 3)::int AS rank FROM generate_series(n, n + 4)
           ) AS drawn JOIN vocabulary USING (rank)) AS quoted
    FROM generate_series(1, %(size)s) AS n
) AS made
"""
_ROLL_UP = """
INSERT INTO trip_counts
SELECT account_id, at::date, app_id, reason, tool_name, shadow, count(*) FROM events GROUP BY 1, 2, 3, 4, 5, 6
"""


def measure(rig: Rig) -> Figures:
    words = vocabulary()
    pages: dict[str, dict[str, Contestant]] = {}
    for size_name, size in _SIZES.items():
        server = rig.runguard(rig.redis())
        headers = {"X-RunGuard-Key": server.new_app().admin_key}
        deep = _fill(server.settings["database_url"], size)
        queries = {
            "first page": [{}],
            "deep page": [{"cursor": deep}],
            "common word": [{"q": word} for word in words[:10]],
            "middling word": [{"q": word} for word in words[300:310]],
            "rare word": [{"q": word} for word in words[-10:]],
            "absent word": [
                {"q": word} for word in ("refund", "invoice", "weather", "kubernetes", "北京天气")
            ],
        }
        paths = {
            name: [f"/api/events?{urlencode(query)}" for query in group] for name, group in queries.items()
        }
        for name, group in (paths | {"overview": ["/api/stats"]}).items():
            requests = itertools.cycle([http_request(path, headers) for path in group])
            pages.setdefault(name, {})[size_name] = Contestant(server.port, requests.__next__)

    growth = {}
    for name, sizes in pages.items():
        alternate(sizes, 1, 1, requests=10)
        slices = alternate(sizes, rig.rounds, 1, requests=10)
        growth[name] = ratio(slices["large"], slices["small"], "latency_ms")
        for size_name, size in _SIZES.items():
            show(f"{name}, {size:,} events", median(slices[size_name], "latency_ms"), "ms")
    depths = alternate(
        {name: pages[name]["large"] for name in ("deep page", "first page")}, rig.rounds, 1, requests=20
    )
    return {
        "deep_page_vs_first": ratio(depths["deep page"], depths["first page"], "latency_ms"),
        "search_1m_vs_100k": max(value for name, value in growth.items() if name.endswith("word")),
        "overview_1m_vs_100k": growth["overview"],
    }


def _fill(url: str, size: int) -> str:
    """Write the events in bulk, and return a cursor nine tenths of the way down."""
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("SET maintenance_work_mem = '1GB'; SET timezone = 'UTC'; SELECT setseed(0.5)")
        db.execute("CREATE TEMP TABLE vocabulary (word text, rank int PRIMARY KEY)")
        db.execute("INSERT INTO vocabulary SELECT * FROM unnest(%s::text[]) WITH ORDINALITY", [vocabulary()])
        db.execute("ANALYZE vocabulary")
        listed = "SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 'events' AND indexname != 'events_pkey'"
        indexes = db.execute(listed).fetchall()
        for name, _ in indexes:
            db.execute(f"DROP INDEX {name}")
        ((account,),) = db.execute("SELECT max(id) FROM accounts")
        psycopg.ClientCursor(db).execute(
            _FILL, {"size": size, "account": account, "words": len(vocabulary())}
        )
        for _, definition in indexes:
            db.execute(definition)
        db.execute(_ROLL_UP)
        db.execute("VACUUM ANALYZE")
        ((at, event_id),) = db.execute(
            "SELECT at, id FROM events ORDER BY at OFFSET %s LIMIT 1", [size // 10]
        )
    return write_cursor((at, event_id))
