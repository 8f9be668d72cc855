"""A live session and the replay of its export agree, or the export says why they may not."""

import json
import random
from collections import Counter
from contextlib import closing

import pytest

from runguard.replay.export import CAVEATS
from tests.dashboard.visitor import Visitor
from tests.replay.exports import replayed

SESSIONS = 40
QUERIES = ["refund policy for damaged items", "damaged items refund policy", "order 17", 17, "17", True, None]
OUTPUTS = ["No results.", "", "Returns are free.", {"rows": [1, 2]}, "Still running"]
POLICIES = [
    {},
    {"budget": {"max_usd": 3, "max_tokens": 9000, "hold_seconds": 100}},
    {"budget": {"max_calls": 9}, "context": {"max_compactions": 0}, "spiral": {"mode": "shadow"}},
    {"http_failure": {"cooldown_seconds": 50}, "delegation": {"max_total": 3, "max_minutes": 2}},
]
OVERRIDES = [
    {"budget": {"max_usd": 1}},
    {"spiral": {"sensitivity": "eager"}},
    {"context": {"max_tokens": 30_000}},
    {"delegation": {"max_per_worker": 1}},
    {"budget": {"max_usd": 99}},
]


def requests(rng, holds, spoil):
    """Each session has a few habits, so that it loops, overspends or fails in a way of its own."""
    names = "runs batch worker counts results failures cost tokens holds context only overrides hash"
    habits = set(rng.sample(names.split(), 5))
    queries, overrides = rng.sample(QUERIES, rng.randint(1, 3)), rng.choice(OVERRIDES)

    def has(habit, chance=0.6):
        return habit in habits and rng.random() < chance

    def call():
        args = rng.choice(queries)
        if has("failures"):
            args = {"url": f"https://{rng.choice('ab')}.example/{rng.randrange(3)}"}
        given = {"tool_args_hash": str(args)} if has("hash") else {"tool_args": spoil(args)}
        return {"tool_name": rng.choice(["search", "search", "writer"]), **given}

    for turn in range(rng.randint(6, 18)):
        body = {"run_id": rng.choice(["a", "b"])} if has("runs", 0.9) else {}
        if has("batch"):
            body["tool_calls"] = [call() | {"call_id": f"{turn}-{n}"} for n in range(2)]
        elif has("worker"):
            body |= {
                "worker": rng.choice(["writer", "critic"]),
                **rng.choice([call(), {"tool_args": "Go"}, {}]),
            }
        elif rng.random() < 0.8:
            body |= call()
        if has("counts", 0.2):
            per_worker = {"writer": rng.randrange(5), "critic": rng.randrange(3)}
            body |= rng.choice([{"call_count": turn * 50}, {"delegation_data": {"per_worker": per_worker}}])
        if has("failures"):
            body["results"] = [{"status_code": rng.choice([503, 503, 404, 200])}]
        elif has("results", 0.9):
            named = rng.choice([{}, {}, {"call_id": f"{turn - 1}-1"}, {"tool_name": "search"}])
            body["results"] = [{"output": spoil(rng.choice(OUTPUTS)), "error": rng.random() < 0.2, **named}]
        if has("tokens"):
            body["usage"] = {"model": "gpt-4o", "input_tokens": rng.randrange(4000), "output_tokens": 50}
        elif has("cost") or (holds and has("holds", 0.3)):
            body["usage"] = {"cost_usd": rng.choice(["0", "0.4", "1.5"])}
        if "usage" in body and holds:
            body["usage"]["hold_id"] = rng.choice(holds)
        if has("holds"):
            body["reserve_usd"] = rng.choice(["0.5", "2", "4"])
        if has("context", 0.9):
            tokens = rng.choice([5000, 40_000, 70_000, 90_000])
            body["context"] = {"tokens": tokens, "agent": rng.choice("xy"), "automatic": rng.random() < 0.6}
        if has("only", 0.4):
            body["guard_types"] = rng.sample(["spiral", "budget", "context", "delegation", "http_failure"], 2)
        if has("overrides", 0.8):
            body["overrides"] = overrides
        yield body


def live_trips(server, app, seed, spoil):
    """Each trip's id, with the number of the call that it refused and the refusal."""
    rng, holds, trips = random.Random(seed), [], {}
    for body in requests(rng, holds, spoil):
        # No sum of these is within seconds of a time limit, so the real clock's drift decides nothing.
        server.clock.advance(rng.choice([0, 0, 0, 0, 0, 70, 350]))
        response = app.guard(f"s{seed}", **body)
        assert response.status_code in (200, 409), response.text
        answer = response.json()
        holds += [answer["hold_id"]] if "hold_id" in answer else []
        if not answer["allowed"]:
            trips.setdefault(answer["event_id"], answer)
    return trips


def replays(server, tmp_path, seeds, spoil=lambda value: value, **settings):
    """Each live trip, with its line in the timeline and the report of its replay."""
    for index, policy in enumerate(POLICIES):
        app = server.new_app(**policy, **settings)
        admin = Visitor(app.url)
        admin.sign_in(app.admin_key)
        with closing(admin.http):
            for seed in seeds[index :: len(POLICIES)]:
                for event_id, answer in live_trips(server, app, seed, spoil).items():
                    timeline = app.session(f"s{seed}")["timeline"]
                    [line] = [line for line in timeline if line["decision_id"] == answer["decision_id"]]
                    yield seed, answer, line, replayed(admin, f"/trips/{event_id}/replay.jsonl", tmp_path)
                session = f"/sessions/replay.jsonl?app_id={app.app_id}&id=s{seed}"
                yield seed, None, None, replayed(admin, session, tmp_path)


def assert_same_trip(seed, answer, line, report):
    [stop] = report["stops"]
    assert (stop["reason"], stop["detail"]) == (answer["reason"], answer["detail"]), seed
    assert stop["evidence"] == answer["evidence"], seed
    first = line.get("calls", [{}])[0]
    assert (stop["tool"], stop["call"]) == (first.get("tool"), first.get("number", stop["call"])), seed


def test_with_whole_previews_every_trip_is_replayed_exactly_and_needs_no_caveat(server, tmp_path):
    reasons = Counter()
    for seed, answer, line, report in replays(server, tmp_path, range(2 * SESSIONS)):
        [export] = report["exports"]
        assert (export["difference"], export["caveats"]) == (None, []), seed
        if answer:
            assert_same_trip(seed, answer, line, report)
            reasons[answer["reason"]] += 1
    assert len(reasons) == 5 and min(reasons.values()) >= 5, reasons


@pytest.mark.parametrize(
    ("gap", "spoil", "settings"),
    [
        ("clipped", lambda value: f"{'and so on ' * 40}{json.dumps(value)}", {}),
        ("masked", lambda value: {"q": value, "token": f"secret {value}"}, {}),
        ("absent", lambda value: value, {"store_previews": False}),
    ],
)
def test_with_lossy_previews_a_trip_is_replayed_or_the_export_names_the_loss(
    server, tmp_path, gap, spoil, settings
):
    agreed = Counter()
    for seed, answer, _, report in replays(server, tmp_path, range(SESSIONS // 2), spoil, **settings):
        [export] = report["exports"]
        if export["difference"]:
            found, cause = export["caveats"]
            assert export["difference"] in found and cause == CAVEATS[gap], seed
        else:
            assert export["caveats"] in ([], [CAVEATS[gap]]), seed
            assert not answer or report["stops"][0]["reason"] == answer["reason"], seed
        agreed[export["difference"] is None] += 1
    assert agreed[True] > agreed[False], agreed
