import gzip
import json

import pytest
from typer.testing import CliRunner

from runguard.cli import app


def trace(outcome, *calls, **labels):
    calls = [{"tool": "search", "args": args, "result": result, "error": None} for args, result in calls]
    return {"outcome": outcome, "calls": calls, **labels}


LOOP = [("refund policy", "Five days.")] * 10
WORK = [(f"order {n}", f"shipped to door {n * 7}") for n in range(1, 16)]
RUNS = [
    trace("limit", *LOOP, id="stuck", source="shop"),
    trace("limit", *WORK[:10], source="shop"),
    trace("success", *WORK, source="shop"),
    trace("success", *LOOP[:4], id="lucky", source="desk"),
    trace("failure", *LOOP, source="desk"),
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def replay(tmp_path):
    """Writes the content to a file, and runs the command on it."""

    def run(content, *flags, name="runs.jsonl"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        result = CliRunner().invoke(app, ["replay", str(tmp_path / name), *flags], catch_exceptions=False)
        result.report = json.loads(result.stdout) if "--json" in flags else None
        return result

    return run


def stops(result):
    assert result.exit_code == 0, result.stderr
    return [stop["call"] for stop in result.report["stops"]]


def test_the_four_scores_overall_and_by_source(replay):
    report = replay(lines(RUNS), "--json").report
    names = ("runs", "stopped", "false_stops", "long_false_stops", "caught", "calls_saved")
    assert [report[name] for name in names] == [5, 3, 50, 0, 50, 35]
    assert [report["sources"]["desk"][name] for name in names] == [2, 2, 100, None, None, None]
    stop = report["stops"][0]
    assert (stop["id"], stop["call"], stop["calls"], stop["reason"]) == ("stuck", 4, 10, "spiral")
    assert stop["evidence"]["pattern"] == "unchanged_result"


def test_the_printed_report_says_which_where_and_why(replay):
    output = replay(lines(RUNS)).stdout
    assert "stuck (limit): stopped at call 4 of 10 by spiral/unchanged_result." in output
    assert "runs.jsonl:5 (failure)" in output
    assert output.splitlines()[-1].split() == ["all", "5", "3", "50.00%", "0.00%", "50.00%", "35.00%"]


def test_recorded_names_stay_text(replay):
    output = replay(lines([trace("limit", *LOOP, id="\x1b[2Jx\ud800", source="[/bold]")])).stdout
    assert "\x1b" not in output
    assert "[/bold]" in output


def test_no_results(replay):
    assert stops(replay(lines(RUNS[:1]), "--json", "--no-results")) == [3]


def test_a_policy_inline_or_from_a_file(replay, tmp_path):
    policy = json.dumps({"spiral": {"max_repeats": 5}})
    (tmp_path / "policy").write_text(policy)
    for given in (policy, str(tmp_path / "policy")):
        assert stops(replay(lines(RUNS[:1]), "--json", "--policy", given)) == [6]


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [('{"spiral": {"windw": 3}}', "spiral.windw"), ("{oops", "not JSON"), ("missing.json", "cannot read")],
)
def test_a_bad_policy_is_named(replay, policy, complaint):
    result = replay(lines(RUNS), "--policy", policy)
    assert result.exit_code == 2
    assert complaint in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(lines(RUNS).encode()),
        json.dumps(RUNS),
        json.dumps(RUNS, indent=2),
        gzip.compress(json.dumps(RUNS, indent=2).encode()),
        "\ufeff" + lines(RUNS).replace("\n", "\r\n\r\n"),
        json.dumps(RUNS, indent=2).encode("utf-16"),
        lines(RUNS).encode("utf-16"),
    ],
    ids=["gzip", "JSON", "indented", "gzipped JSON", "BOM and blank lines", "UTF-16", "UTF-16 lines"],
)
def test_every_container_gives_the_same_answer(replay, content):
    assert stops(replay(content, "--json")) == [4, 4, 4]


def test_folders_are_searched_and_missing_paths_named(tmp_path):
    def run(path):
        return CliRunner().invoke(app, ["replay", str(path), "--json"])

    assert run(tmp_path).exit_code == 2
    assert "no such file" in run(tmp_path / "nowhere").stderr
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "bot.jsonl.gz").write_bytes(gzip.compress(lines([trace(None, *LOOP)]).encode()))
    (tmp_path / "README.md").write_text("not a run")
    assert list(json.loads(run(tmp_path).stdout)["sources"]) == ["bot"]


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ('{"calls": [', "not JSON"),
        ("[" * 5000, "not JSON"),
        ("42", '"calls" or "messages"'),
        ('{"steps": []}', '"calls" or "messages"'),
        ('{"calls": [{"args": 1}]}', "`tool`"),
        ('{"calls": [{"tool": "t", "at": "noon"}]}', "calls[0].at"),
        ('{"calls": [{"tool": "t", "cost_usd": -1}]}', "cost_usd"),
        ('{"calls": [], "outcome": "won"}', "use success, failure, limit"),
        ('{"messages": [{"role": "user"}, 7]}', "message 2"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{}]}]}', "message 1"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_reported_and_the_rest_still_run(replay, bad, complaint, position):
    content = [lines(RUNS[:1])] * 2
    content.insert(position, bad + "\n")
    result = replay("".join(content), "--json")
    assert result.exit_code == 1
    assert f"runs.jsonl:{position + 1}: " in result.stderr
    assert complaint in result.stderr
    assert result.report["runs"] == 2
    assert [problem["line"] for problem in result.report["problems"]] == [position + 1]


def test_a_broken_document_is_reported_once_with_its_line(replay):
    result = replay('[\n  {"calls": []},\n\n  {"calls": oops}\n]\n', name="runs.json")
    assert result.stderr.count("\n") == 1
    assert "runs.json:4: not JSON" in result.stderr


def test_a_cut_archive_is_reported(replay):
    result = replay(gzip.compress(lines(RUNS).encode())[:-20])
    assert result.exit_code == 1
    assert "cannot be read" in result.stderr


def test_times_bound_declared_polling(replay):
    calls = [{"tool": "status", "args": {}, "result": "pending", "at": 1.8e9 + n * 600} for n in range(9)]
    policy = '{"spiral": {"polling_tools": ["status"]}}'
    assert stops(replay(lines([{"calls": calls}]), "--json", "--policy", policy)) == [5]


@pytest.mark.parametrize(
    ("record", "call", "reason"),
    [
        ({"calls": [{"tool": "t", "args_hash": "9f"}] * 5}, 3, "spiral"),
        ({"calls": [{"tool": "t", "args": {}, "batch": n // 4} for n in range(16)]}, 9, "spiral"),
        ({"calls": [{"tool": "t", "worker": "research"}] * 5}, 4, "delegation"),
        ({"calls": [{"tool": "t", "http_error": True}] * 5}, 3, "http_failure"),
        ({"calls": [{"tool": "t", "context_tokens": 90_000}]}, 1, "context"),
        ({"calls": [{"tool": "t", "cost_usd": "6"}], "after": {"cost_usd": "4"}}, 2, "budget"),
    ],
)
def test_what_an_exported_trip_can_carry(replay, record, call, reason):
    (stop,) = replay(lines([record]), "--json").report["stops"]
    assert (stop["call"], stop["reason"]) == (call, reason)


def chat(outputs):
    call = {"id": "c", "type": "function", "function": {"name": "search", "arguments": '{"q": "refunds"}'}}
    for output in outputs:
        yield {"role": "assistant", "content": None, "tool_calls": [call]}
        yield {"role": "tool", "tool_call_id": "c", "content": output}


def responses(outputs):
    for n, output in enumerate(outputs):
        yield {"type": "function_call", "call_id": f"c{n}", "name": "search", "arguments": '{"q": "refunds"}'}
        yield {"type": "function_call_output", "call_id": f"c{n}", "output": output}


def anthropic(outputs):
    for n, output in enumerate(outputs):
        use = {"type": "tool_use", "id": f"c{n}", "name": "search", "input": {"q": "refunds"}}
        result = {
            "type": "tool_result",
            "tool_use_id": f"c{n}",
            "content": [{"type": "text", "text": output}],
        }
        yield {"role": "assistant", "content": [{"type": "text", "text": "Let me look."}, use]}
        yield {"role": "user", "content": [result]}


ASK = {"role": "user", "content": "How do refunds work?"}


@pytest.mark.parametrize("turns", [chat, responses, anthropic])
@pytest.mark.parametrize(
    "written",
    [json.dumps, lines, lambda log: json.dumps({"messages": log}, indent=1), lambda log: json.dumps([log])],
    ids=["a list", "a message a line", "a request", "a list of logs"],
)
def test_message_logs(replay, turns, written):
    assert stops(replay(written([ASK, *turns(["Five days."] * 6)]), "--json")) == [4]
    assert stops(replay(written([ASK, *turns(f"{n}% done" for n in range(6))]), "--json")) == []


@pytest.mark.parametrize("turns", [chat, responses, anthropic])
def test_each_user_message_starts_a_new_run(replay, turns):
    assert stops(replay(json.dumps([ASK, *turns(["Five days."] * 2)] * 5), "--json")) == []


def test_parallel_calls_in_a_log_are_one_attempt(replay):
    assistant, _ = chat(["x"])
    item, _ = responses(["x"])
    for log in ([ASK, assistant | {"tool_calls": assistant["tool_calls"] * 6}], [ASK, *[item] * 6]):
        assert stops(replay(json.dumps(log), "--json")) == []


@pytest.mark.parametrize(
    ("step", "field"),
    [
        ({"reserve_usd": "-1"}, "reserve_usd"),
        ({"calls": [{"name": "search"}]}, "name"),
        ({"overrides": {"budget": {"max_usd": "lots"}}}, "overrides.budget.max_usd"),
    ],
)
def test_a_bad_step_of_an_export_is_named_and_the_rest_still_run(replay, step, field):
    result = replay(lines([RUNS[0], {"steps": [step]}]), "--json")
    [problem] = result.report["problems"]
    assert (result.exit_code, result.report["runs"], problem["line"]) == (1, 1, 2)
    assert field in problem["problem"]


def test_a_run_with_steps_of_its_own_is_still_read_by_its_calls(replay):
    assert stops(replay(lines([RUNS[0] | {"steps": 10}]), "--json")) == [4]
