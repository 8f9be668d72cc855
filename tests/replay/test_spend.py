"""What a replay says was spent, and what it says a stop would have saved."""

import json
from datetime import UTC, datetime

from typer.testing import CliRunner

from runguard.cli import app
from runguard.policy import Policy
from runguard.replay.recording import Recording
from runguard.replay.report import as_report, print_report
from runguard.replay.scoring import Player
from runguard.wire import Call, Result, Step, Usage

NOON = datetime(2025, 9, 1, 12, tzinfo=UTC).timestamp()


def work(count, usd="1"):
    return [
        {"tool": "read", "args": f"order {n}", "result": f"door {n * 7}", "cost_usd": usd}
        for n in range(count)
    ]


def loop(count, usd="1"):
    return [{"tool": "search", "args": "refunds", "result": "Five days.", "cost_usd": usd}] * count


def replay(folder, runs, *flags):
    (folder / "runs.jsonl").write_text("".join(json.dumps(run) + "\n" for run in runs))
    return CliRunner().invoke(app, ["replay", str(folder), *flags], catch_exceptions=False)


def recording(usages, at=NOON, session=None):
    steps = [
        (
            at + n,
            Step(
                "run", [Call.of("read", f"order {n}")], results=[Result(f"door {n}")] * bool(n), usage=usage
            ),
        )
        for n, usage in enumerate(usages)
    ]
    return Recording(f"at {at - NOON:g}", "log", None, steps, session=session)


def played(*recordings):
    player = Player(Policy())
    return [player.play(each) for each in recordings]


def test_totals_cover_the_whole_log_and_each_saved_dollar_counts_once(tmp_path):
    runs = [
        {"id": "healthy", "calls": work(3, "0.1")},
        {"id": "stuck", "calls": loop(9)},
        {"id": "long", "calls": work(14)},
        {"id": "long, then stuck", "calls": work(12) + loop(20)},
        {"id": "free", "calls": [{"tool": "read"}]},
    ]
    spend = json.loads(replay(tmp_path, runs, "--json").stdout)["spend"]
    assert spend["cost_usd"] == "55.3"
    assert (spend["loops"], spend["limits"]) == (
        {"runs": 2, "saved_usd": "21"},
        {"runs": 2, "saved_usd": "10"},
    )
    assert [run["id"] for run in spend["runs"]] == ["long, then stuck", "long", "stuck", "healthy"]
    assert spend["runs"][0]["limit"] == {"call": 10, "reason": "budget", "saved_usd": "6"}
    assert spend["runs"][0]["loop"] == {"call": 16, "reason": "spiral", "saved_usd": "16"}

    printed = replay(tmp_path, runs).stdout
    assert "Loops: 2 runs would have been stopped, saving up to $21.00 (38% of the spend)." in printed
    assert "Limits: 2 runs would have been stopped, with $10.00 (18% of the spend) still to spend." in printed
    assert "list prices" in printed and "No usage is recorded for 1 run." in printed
    assert "caught" not in printed


def test_tokens_are_priced_by_model_at_the_time_of_the_call(capsys):
    claude = Usage(None, "claude-sonnet-4-5", 10_000, 100, cached_input_tokens=6000, cache_write_tokens=3000)
    o3, unknown = Usage(None, "o3", 100_000), Usage(None, "house-model", 1000, 100)
    before_the_price_cut = datetime(2025, 5, 1, tzinfo=UTC).timestamp()
    runs = played(recording([claude, claude, o3, unknown]), recording([o3], before_the_price_cut))
    models = as_report(runs, [])["spend"]["models"]
    assert models["claude-sonnet-4-5"] == {
        "input_tokens": 20_000,
        "cached_input_tokens": 12_000,
        "cache_write_tokens": 6000,
        "output_tokens": 200,
        "cost_usd": "0.0351",
        "estimated": False,
    }
    assert models["o3"]["cost_usd"] == "1.2"
    assert (models["house-model"]["cost_usd"], models["house-model"]["estimated"]) == ("0.0075", True)
    print_report(runs)
    assert "house-model (estimated)" in capsys.readouterr().out


def test_the_runs_of_a_session_share_its_budget_in_order_of_time():
    six_dollars = [Usage(None, "o3", 500_000)] * 6
    first, second, other, earlier = played(
        recording(six_dollars, session="a"),
        recording(six_dollars, NOON + 60, session="a"),
        recording(six_dollars, NOON + 120, session="b"),
        recording(six_dollars, NOON - 60, session="a"),
    )
    assert (second.stop.call, second.stop.reason, second.saved_usd) == (4, "budget", 2)
    assert first.stop is other.stop is earlier.stop is None


def test_a_task_that_fails_run_after_run_is_a_loop_only_at_close_real_times(tmp_path):
    def stopped(times):
        calls = [{"tool": "deploy", "args": {"app": "shop"}, "error": "No such cluster."}]
        runs = [{"calls": [calls[0] | {"at": at}], "after": {}} for at in times]
        stops = json.loads(replay(tmp_path, runs, "--json").stdout)["stops"]
        return {stop["evidence"]["pattern"] for stop in stops}

    assert stopped([NOON + 30 * n for n in range(20)]) == {"repeated_runs"}
    assert not stopped([NOON + 86_400 * n for n in range(20)])
    assert not stopped([NOON - 86_400 * n for n in range(20)])
    assert not stopped([None] * 20)


def test_the_printed_report_is_short_however_many_runs_there_are(tmp_path):
    printed = replay(tmp_path, [{"calls": loop(5)}] * 200).stdout
    assert printed.count("… and 190 more") == 2
    assert len(printed.splitlines()) < 45


def test_the_page_is_not_written_over_a_log_or_into_nowhere(tmp_path):
    runs = [{"calls": loop(5)}]
    for name, complaint in (("runs.jsonl", "is not a page"), ("gone/page.html", "no folder")):
        result = replay(tmp_path, runs, "--html", str(tmp_path / name))
        assert result.exit_code == 2 and complaint in result.stderr
    assert json.loads((tmp_path / "runs.jsonl").read_text()) == runs[0]
