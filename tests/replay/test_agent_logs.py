import json
import random
import re
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from runguard.cli import app
from runguard.replay.files import files_in, read_files
from tests.replay.agent_logs import (
    SONNET,
    ClaudeLog,
    CodexLog,
    agent_spans,
    lines,
    otlp_export,
    span,
    tempo_export,
    trajectory,
)

NO_RULE = "No rule to make target."
DECLINED = "The user doesn't want to proceed with this tool use. The tool use was rejected."
WORDS = "parser lexer cache router schema worker ledger mailer upload search billing session".split()  # noqa: SIM905


class Folder:
    def __init__(self, path):
        self.path = path

    def put(self, **files):
        for name, content in files.items():
            text = content if isinstance(content, str) else lines(getattr(content, "records", content))
            (self.path / f"{name}.jsonl").write_text(text)
        return self

    def runs(self):
        return [run for _, run in read_files(files_in([self.path]))]

    def usages(self):
        return [step.usage for run in self.runs() for _, step in run.steps if step.usage]

    def tokens(self):
        names = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens")
        return tuple(sum(getattr(usage, name) for usage in self.usages()) for name in names)

    def replay(self, *flags):
        result = CliRunner().invoke(app, ["replay", str(self.path), "--json", *flags], catch_exceptions=False)
        result.report = json.loads(result.stdout)
        return result

    def stops(self, *flags):
        result = self.replay(*flags)
        assert result.exit_code == 0, result.stderr
        return [(stop["call"], stop["reason"]) for stop in result.report["stops"]]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def bash(command, output, is_error=False):
    return "Bash", {"command": command}, output, is_error


def claude_tokens(replies):
    return replies * 20_503, replies * 20_000, replies * 500, replies * 100


def test_a_split_reply_counts_once_with_its_final_output(folder):
    log = ClaudeLog().say("Look.").reply(bash("ls", "a.py"), bash("pwd", "/app")).reply()
    log.reply(model="<synthetic>").reply(isApiErrorMessage=True)
    log.records.insert(5, log.records.pop(6))  # a result may come before the reply's last line
    assert folder.put(log=log).tokens() == claude_tokens(2)
    assert {(usage.model, usage.details["cache_write_1h_tokens"]) for usage in folder.usages()} == {
        (SONNET, 200)
    }
    assert [len(step.calls) for _, step in folder.runs()[0].steps if step.calls] == [2]


def test_only_a_persons_prompt_starts_a_run(folder):
    log = ClaudeLog().say("<command-name>/clear</command-name>").say("Look.").reply(bash("ls", "a.py"))
    log.say("A skill's text.", isMeta=True).reply().say("Summary.", isCompactSummary=True).reply()
    log.say("<task-notification>Done</task-notification>").reply()
    log.say([{"type": "text", "text": "[Request interrupted by user]"}]).say("Now test it.").reply()
    assert [run.id for run in folder.put(log=log).runs()] == ["log.jsonl:3", "log.jsonl:18"]


@pytest.mark.parametrize("copied_lines", [4, 7])
def test_a_resumed_session_counts_once(folder, copied_lines):
    first = ClaudeLog().say("Look.").reply(bash("ls", "a.py"))
    resumed = first.records[:copied_lines] + ClaudeLog("s2").say("Go on.").reply().records
    assert folder.put(a=resumed, b=first, c=resumed, empty="").tokens() == claude_tokens(2)


def test_sub_agents_are_runs_of_their_session(folder):
    tasks = [
        ("Task", {"subagent_type": "Explore", "prompt": word}, f"Found the {word}.") for word in WORDS[:5]
    ]
    main = ClaudeLog().say("Explore.").reply(*tasks)
    inline = [ClaudeLog(f"x{n}", isSidechain=True, sessionId="s1").say("Find it.") for n in range(4)]
    for agent in inline:
        agent.reply(bash("ls", "a.py")).reply()
    main.records += [
        record for rows in zip(*(agent.records for agent in inline), strict=True) for record in rows
    ]
    own_file = ClaudeLog(isSidechain=True, agentId="a1").say("Find it.").reply()
    assert folder.put(main=main, agent=own_file).tokens() == claude_tokens(10)
    assert [run.session for run in folder.runs()] == ["s1"] * 6
    assert folder.stops() == []
    assert folder.stops("--policy", '{"delegation": {"max_per_worker": 4}}') == [(5, "delegation")]


def test_a_long_healthy_claude_code_session_is_not_stopped(folder):
    log = ClaudeLog().say("Rework every module.")
    for n, word in enumerate(WORDS):
        path = f"/app/{word}.py"
        log.reply(("Read", {"file_path": path}, f"class {word.title()}: pass"), read=900_000)
        log.reply(("Edit", {"file_path": path, "new_string": f"def {word}(): ..."}, f"{path} updated"))
        log.reply(bash("pytest -q", f"test_{word} passed, {n + 1} in all"), read=900_000)
    for _ in range(8):
        log.reply(("BashOutput", {"bash_id": "b1"}, "No new output."))
        log.reply(bash("sleep 20; gh run view", "build"))
    for _ in range(5):
        log.reply(bash("git push", DECLINED, True))
    for record in log.records[2:]:
        record["message"].get("usage", {})["cache_read_input_tokens"] = 900_000
    assert folder.put(log=log).stops() == []
    assert [reason for _, reason in folder.stops("--policy", '{"budget": {"max_usd": 10}}')] == ["budget"]


def test_a_claude_code_loop_is_stopped_though_its_captions_change(folder):
    log = ClaudeLog().say("Build it.")
    for word in WORDS:
        log.reply(("Bash", {"command": "make", "description": word}, NO_RULE, True))
    assert folder.put(log=log).stops() == [(4, "spiral")]


def test_polling_ends_by_the_logs_clock(folder):
    log = ClaudeLog().say("Wait for it.")
    for _ in range(9):
        log.reply(("BashOutput", {"bash_id": "b1"}, "No new output.")).now += 600
    assert folder.put(log=log).stops() == [(4, "spiral")]


def test_a_scheduled_job_may_do_the_same_each_time(folder):
    log = ClaudeLog()
    for _ in range(5):
        log.say("Check the queue.", isMeta=True).reply(bash("queue size", "empty")).reply().now += 600
    assert folder.put(log=log).stops() == []


def shell(command, output, code=0, seconds=0.1):
    return (
        "shell_command",
        {"command": command},
        f"Exit code: {code}\nWall time: {seconds} seconds\nOutput:\n{output}",
    )


@pytest.mark.parametrize("order", ["first", "between", "last"])
def test_codex_counts_each_reply_once_beside_its_calls(folder, order):
    log = CodexLog(order=order).say("Look.").reply(shell("ls", "a.py"), shell("pwd", "/app"))
    log.tell("<turn_aborted>Stopped.</turn_aborted>").reply(shell("cat a.py", "pass"), read=11_000).reply(
        read=12_000
    )
    log.model, log.info = "gpt-5", None  # resumed, so the total restarts
    log.say("Go on.").reply(read=40_000).reply(read=41_000)
    assert folder.put(log=log).tokens() == (114_000, 109_000, 0, 250)
    told = [
        [(step.usage.model, len(step.calls)) for _, step in run.steps if step.usage] for run in folder.runs()
    ]
    assert told == [[("gpt-5-codex", 2), ("gpt-5-codex", 1), ("gpt-5-codex", 0)], [("gpt-5", 0)] * 2]


def test_codex_totals_survive_a_lost_event_and_a_review(folder):
    log = CodexLog().say("Look.").reply().reply(read=11_000)
    log.records.pop()
    log.count(12_000)
    main, log.info = log.info, None
    log.count(2000).count(3000).info = main
    log.reply(read=13_000)
    assert folder.put(log=log).tokens() == (51_000, 45_000, 0, 300)


@pytest.mark.parametrize("fork_name", ["a", "z"])
def test_a_codex_fork_counts_once_and_a_lookalike_by_itself(folder, fork_name):
    parent = CodexLog().say("Look.").reply(shell("ls", "a.py")).reply()
    fork = CodexLog("c2", forked_from_id="c1")
    fork.records += parent.records
    fork.info = parent.info
    folder.put(
        parent=parent, other=CodexLog("c3").say("Look.").reply(), **{fork_name: fork.say("On.").reply()}
    )
    assert folder.tokens() == (40_000, 36_000, 0, 200)
    assert sum(run.calls for run in folder.runs()) == 1


def test_codex_usage_records_add_the_compaction_that_totals_lack(folder):
    log = CodexLog().say("Look.")
    log.add("token_usage_record", response_id="r1", usage={"input_tokens": 5000, "output_tokens": 50}).count(
        5000
    )
    log.add("token_usage_record", response_id="r2", usage={"input_tokens": 6000, "output_tokens": 700})
    assert folder.put(log=log).tokens() == (11_000, 0, 0, 750)


def test_codex_turns_without_events_are_told_by_their_messages(folder):
    log = (
        CodexLog()
        .tell("Look.")
        .reply()
        .tell("# AGENTS.md instructions for /app")
        .reply()
        .tell("More.")
        .reply()
    )
    assert len(folder.put(log=log).runs()) == 2


@pytest.mark.parametrize(
    "output",
    [
        lambda n: shell("make", NO_RULE, 2, n)[2],
        lambda n: json.dumps({"output": NO_RULE, "metadata": {"exit_code": 2, "duration_seconds": n}}),
        lambda n: (
            f"Chunk ID: {WORDS[n]}\nWall time: {n} seconds\nProcess exited with code 2\nOutput:\n{NO_RULE}"
        ),
    ],
    ids=["heading", "JSON", "chunk"],
)
def test_a_codex_loop_is_stopped_though_its_timings_change(folder, output):
    log = CodexLog().say("Build it.")
    for n in range(8):
        log.reply(("shell", {"command": ["bash", "-lc", "make"], "timeout_ms": 1000 * n}, output(n)))
    assert folder.put(log=log).stops() == [(4, "spiral")]
    results = {(each.text, each.error) for _, step in folder.runs()[0].steps for each in step.results}
    assert results == {("Exit code 2\nNo rule to make target.", True)}


def test_a_long_healthy_codex_session_is_not_stopped(folder):
    log = CodexLog().say("Rework every module.")
    for n, word in enumerate(WORDS):
        log.reply(
            shell(f"rg old_{word}", "", 1),
            shell(f"cat {word}.py", f"class {word.title()}: pass"),
            read=200_000,
        )
        patch = f"*** Begin Patch\n*** Update File: {word}.py\n+def {word}(): ...\n*** End Patch"
        log.reply(("apply_patch", patch, f"Success. Updated the following files:\nM {word}.py"), read=200_000)
        log.reply(shell("pytest -q", f"test_{word} passed, {n + 1} in all"), read=200_000)
    for _ in range(10):
        running = "Chunk ID: 1\nWall time: 5 seconds\nProcess running with session ID 7\nOutput:\n"
        log.reply(("write_stdin", {"session_id": 7, "chars": ""}, running))
        log.reply(("wait_agent", {"ids": ["a"]}, '{"timed_out": true}'))
        log.reply(("shell", {"command": ["bash", "-lc", "sleep 5; cat log"]}, "build"))
    for _ in range(5):
        log.reply(("shell_command", {"command": "git push"}, "exec command rejected by user"))
    assert folder.put(log=log).stops() == []


@pytest.mark.parametrize("left_out", ["nothing", "history", "trajectory"])
@pytest.mark.parametrize("function_calling", [True, False])
def test_swe_agent(folder, function_calling, left_out):
    stuck = trajectory([("make", NO_RULE)] * 8, "submitted (exit_cost)", function_calling)
    healthy = trajectory([("scroll_down", f"class {word}") for word in WORDS], "submitted", function_calling)
    for name, record in {"stuck": stuck, "healthy": healthy}.items():
        record.pop(left_out, None)
        (folder.path / f"{name}.traj").write_text(json.dumps(record, indent=2))
    assert [(run.id, run.outcome, run.calls) for run in folder.runs()] == [
        ("healthy.traj", None, 12),
        ("stuck.traj", "limit", 8),
    ]
    assert folder.stops() == [(4, "spiral")]
    assert folder.tokens() == (140_002, 0, 0, 1994)
    assert sum(usage.cost_usd for usage in folder.usages()) == Decimal("0.74")
    assert {usage.model for usage in folder.usages()} == {"gpt-4o"}


@pytest.mark.parametrize("layout", ["OTLP", "Tempo", "the collector's files"])
def test_traces(folder, layout):
    spans = [*agent_spans(1, ["Five days."] * 6), *agent_spans(2, WORDS[:2]), span(3, 1, http__method="GET")]
    random.Random(1).shuffle(spans)
    if layout == "the collector's files":
        exports = [{"resourceLogs": []}, *(otlp_export([each]) for each in spans)]
        folder.put(first=exports[:15], second=exports[10:])
    else:
        folder.put(trace=json.dumps((otlp_export if layout == "OTLP" else tempo_export)(spans), indent=1))
    assert sorted(run.calls for run in folder.runs()) == [2, 6]
    assert folder.tokens() == (8000, 0, 0, 160)
    assert folder.stops() == [(4, "spiral")]


def test_a_trace_that_was_let_go_still_counts_once(folder, monkeypatch):
    monkeypatch.setattr("runguard.replay.importers.otlp._SPANS_HELD", 5)
    exports = [otlp_export(agent_spans(trace, WORDS[:2])) for trace in (1, 2, 3, 1)]
    assert folder.put(spans=exports).tokens() == (6000, 0, 0, 120)


@pytest.mark.parametrize(
    ("response_id", "tokens"), [("chatcmpl-B9MBs8CjcvOU2jLn", 1000), ("chatcmpl-1", 2000)]
)
def test_an_answer_in_two_traces_counts_once_if_its_id_is_unique(folder, response_id, tokens):
    call = {"gen_ai__request__model": "gpt-4o", "gen_ai__usage__input_tokens": 1000}
    spans = [span(trace, 1, **call, gen_ai__response__id=response_id) for trace in (1, 2)]
    assert folder.put(spans=[otlp_export(spans)]).tokens() == (tokens, 0, 0, 0)


def test_counts_that_were_saved_as_text(folder):
    logs = ClaudeLog().reply().records, CodexLog().reply().records, [trajectory([("ls", "a.py")])]
    for name, records in zip("abc", logs, strict=True):
        folder.put(**{name: re.sub(r'": ([\d.]+)', r'": "\1"', lines(records))})
    assert folder.tokens() == (20_503 + 10_000 + 70_001, 29_000, 500, 100 + 50 + 997)


def test_an_early_codex_log_has_bare_items(folder):
    log = CodexLog().tell("Build it.")
    for _ in range(5):
        log.reply(shell("make", NO_RULE, 2))
    items = [record["payload"] for record in log.records if record["type"] == "response_item"]
    assert folder.put(log=[{"id": "c1"}, {"record_type": "state"}, *items]).stops() == [(4, "spiral")]


def test_a_document_may_be_larger_than_a_request(folder):
    record = trajectory([("ls", "a.py")]) | {"padding": [[0]] * 400_000}
    assert folder.put(large=[record]).tokens() == (70_001, 0, 0, 997)


def test_a_log_that_is_still_being_written(folder):
    text = lines(ClaudeLog().say("Look.").reply().reply().records)
    result = folder.put(log=text + '{"type": "assistant", "mess').replay()
    assert (result.exit_code, result.report["runs"]) == (0, 1)
    assert result.stderr.endswith("log.jsonl:7: the last line is cut short, and is left out\n")


@pytest.mark.parametrize(
    "content", ['{"level": "info"}\n' * 3000, "a,b\n" * 3000, json.dumps([{"a": 1}] * 3000)]
)
def test_an_unknown_file_gets_one_message_with_the_formats(folder, content):
    result = folder.put(log=content).replay()
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert all(name in result.stderr for name in ("Claude Code", "Codex", "OTLP", "SWE-agent", "Anthropic"))


def test_other_files_do_not_drown_the_result(folder):
    folder.put(**{f"todo{n}": [[{"content": "Test it", "status": "pending"}]] for n in range(40)})
    result = folder.put(
        log=ClaudeLog().say("Look.").reply(), none=[[]], job=[{"steps": [{"run": "make"}]}]
    ).replay()
    assert (result.exit_code, result.report["runs"], result.stderr.count("\n")) == (0, 1, 1)
    assert "40 more" in result.stderr


def test_one_kind_of_problem_is_not_repeated(folder):
    result = folder.put(log=lines(ClaudeLog().say("Look.").reply().records) + "oops\n" * 3000).replay()
    assert (result.exit_code, result.report["runs"], result.stderr.count("\n")) == (1, 1, 6)
    assert "2,994 later problems" in result.stderr
