"""Claude Code's hooks, by their published protocol."""

import itertools
import json
import random
import re
from pathlib import Path

import pytest

from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import ThreadServer

PATH = "/api/hooks/claude-code"
PUBLISHED_EVENTS = [
    *("SessionStart", "SessionEnd", "UserPromptSubmit", "Notification", "Stop"),
    *("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure"),
    *("SubagentStart", "SubagentStop", "PreCompact", "PostCompact"),
]
_ids = itertools.count()


class Claude:
    """Posts what Claude Code posts, and keeps every answer that is not a plain pass."""

    def __init__(self, app, **fields):
        self.app = app
        self.fields = {
            "session_id": "s",
            "cwd": "/repo",
            "transcript_path": "/t.jsonl",
            "prompt_id": "p1",
        } | fields
        self.said = []

    def subagent(self, agent_id):
        agent = Claude(self.app, **self.fields | {"agent_id": agent_id, "agent_type": "Explore"})
        agent.said = self.said
        return agent

    def post(self, event, **fields):
        body = {name: value for name, value in (self.fields | fields).items() if value is not None}
        answer = self.app.http.post(PATH, content=json.dumps(body | {"hook_event_name": event}))
        if output := answer.raise_for_status().json():
            self.said.append(output)
        return output

    def begin(self, tool, args):
        call = {"tool_name": tool, "tool_input": args, "tool_use_id": f"toolu_{next(_ids)}"}
        return call, self.post("PreToolUse", **call)

    def end(self, call, response=None, error=None):
        if error:
            return self.post("PostToolUseFailure", **call, error=error)
        return self.post("PostToolUse", **call, tool_response=response, duration_ms=next(_ids))

    def use(self, tool, args, response=None, error=None):
        call, answer = self.begin(tool, args)
        if not is_denied(answer):
            self.end(call, response, error)
        return answer

    def together(self, uses):
        begun = [(self.begin(tool, args)[0], response) for tool, args, response in uses]
        for call, response in begun:
            self.end(call, response)

    def bash(self, command, stdout="", error=None):
        args = {"command": command, "description": f"Step {next(_ids)}"}
        return self.use("Bash", args, {"stdout": stdout, "stderr": "", "interrupted": False}, error)

    def read(self, path, content):
        return self.use(*reading(path, content))

    def edit(self, path, old, new):
        response = {
            "filePath": path,
            "oldString": old,
            "newString": new,
            "originalFile": "…",
            "structuredPatch": [],
        }
        return self.use("Edit", {"file_path": path, "old_string": old, "new_string": new}, response)

    def fetch(self, url, status):
        args = {"url": url, "prompt": "Summarise"}
        return self.use("WebFetch", args, error=f"Request failed with status code {status}")

    def loop(self, times):
        return [self.bash("npm test", error="Exit code 1\nCannot find module 'jest'") for _ in range(times)]

    @property
    def denials(self):
        return [answer for answer in self.said if is_denied(answer) or "continue" in answer]


def reading(path, content):
    return "Read", {"file_path": path}, {"type": "text", "file": {"filePath": path, "content": content}}


def delegating(prompt, reply):
    args = {"description": prompt[:30], "prompt": prompt, "subagent_type": "Explore"}
    return (
        "Agent",
        args,
        {"status": "completed", "content": [{"type": "text", "text": reply}], "totalTokens": 9},
    )


def is_denied(answer):
    return answer.get("hookSpecificOutput", {}).get("permissionDecision") == "deny"


def prose(seed, words=60):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("aeioulnrstdkmp", k=rng.randint(3, 8))) for _ in range(words))


@pytest.fixture
def claude(app):
    return Claude(app)


def test_a_loop_is_warned_denied_and_halted_until_the_next_prompt(any_app):
    claude = Claude(any_app)
    first, second, warned, denied, _, halted = claude.loop(6)
    assert first == second == {}
    assert set(warned["hookSpecificOutput"]) == {"hookEventName", "additionalContext"}
    assert (
        list(denied) == ["hookSpecificOutput"]
        and denied["hookSpecificOutput"]["hookEventName"] == "PreToolUse"
    )
    assert "Do not retry" in denied["hookSpecificOutput"]["permissionDecisionReason"]
    assert is_denied(halted) and halted["continue"] is False and "halted" in halted["stopReason"]
    assert claude.bash("ls")["continue"] is False
    assert Claude(any_app, prompt_id="p2").loop(1) == [{}]
    wait_until(any_app.events)
    assert {(event["reason"], event["tool_name"]) for event in any_app.events()} == {("spiral", "Bash")}


def test_without_prompt_ids_each_prompt_is_still_a_run(app, server):
    claude = Claude(app, prompt_id=None)
    assert claude.loop(6)[-1]["continue"] is False
    server.clock.advance(301)  # with no UserPromptSubmit hook, a pause starts the next run
    assert claude.loop(1) == [{}]
    for _ in range(2):
        assert claude.post("UserPromptSubmit", prompt="Try again") == {}
        assert not any(map(is_denied, claude.loop(3)))
        server.clock.advance(301)
        assert is_denied(claude.loop(1)[0])


def test_timings_do_not_hide_a_loop(claude):
    for number in range(4):
        answer = claude.use(
            "Glob", {"pattern": "*.cfg"}, {"durationMs": 7 * number, "numFiles": 0, "filenames": []}
        )
    assert is_denied(answer)


def test_subagents_are_judged_apart(claude):
    agents = [claude, *(claude.subagent(f"a{n}") for n in range(6))]
    for agent in agents * 2:
        assert agent.read("/repo/README.md", prose("readme")) == {}
    assert agents[1].loop(6)[-1]["continue"] is False
    assert claude.loop(1) == agents[2].loop(1) == [{}]


def test_delegation_warns_once_and_is_refused_only_by_a_set_limit(claude, app):
    for number in range(15):
        claude.use(*delegating(prose(number, 20), prose(-number - 1)))
    [warning] = claude.said
    assert 'delegation 4 to "Explore"' in warning["hookSpecificOutput"]["additionalContext"]
    app.set_policy(delegation={"max_total": 15})
    assert is_denied(claude.use(*delegating("One more", "")))


def test_waiting_may_repeat_but_not_for_ever(claude, app, server):
    app.set_policy(spiral={"polling_tools": ["mcp__ci__status"]})
    polls = [
        lambda: claude.use("BashOutput", {"bash_id": "b1"}, {"status": "running", "stdout": ""}),
        lambda: claude.read("/tmp/claude/repo/tasks/b1.output", "Compiling…"),
        lambda: claude.use("mcp__ci__status", {"id": 7}, [{"type": "text", "text": "queued"}]),
        lambda: claude.bash("sleep 30 && gh run view 7", "in_progress"),
    ]
    for poll in polls:
        assert [poll() for _ in range(8)] == [{}] * 8
    server.clock.advance(31 * 60)
    assert is_denied(polls[-1]())


def shell(claude, tool, command):
    args = {"command": command, "description": prose(next(_ids), 1)}
    return claude.use(tool, args, {"stdout": "build 7: 2 of 5 jobs", "stderr": "", "interrupted": False})


@pytest.mark.parametrize(
    ("tool", "command"),
    [
        ("PowerShell", "Start-Sleep -Seconds 30; gh run view 7"),
        ("PowerShell", "gh run view 7; start-sleep 5"),
        ("PowerShell", "sleep -m 500; Get-Content build.log"),
        ("PowerShell", "Sleep $delay; Get-Content build.log"),
        ("PowerShell", "Start-Sleep -Duration (New-TimeSpan -Minutes 1); Get-Job"),
        ("PowerShell", "while (-not (Test-Path out)) { Start-Sleep -s 2 }"),
        ("PowerShell", "[System.Threading.Thread]::Sleep(5000); Get-Job"),
        ("PowerShell", "Get-Job | Wait-Job -Timeout 30"),
        ("PowerShell", "timeout /t 10 /nobreak; Get-Job"),
        ("PowerShell", "ping -n 6 127.0.0.1 > $null; Get-Job"),
        ("Bash", 'powershell.exe -NoProfile -Command "Start-Sleep -Seconds 30; Get-Job"'),
        ("Bash", "pwsh -c 'sleep 30'"),
        ("Bash", 'if true; then sleep "$DELAY"; fi; gh run view 7'),
    ],
)
def test_a_pause_in_either_shell_is_waiting(claude, server, tool, command):
    assert [shell(claude, tool, command) for _ in range(8)] == [{}] * 8
    server.clock.advance(31 * 60)
    assert is_denied(shell(claude, tool, command))


@pytest.mark.parametrize(
    "command",
    [
        "Get-ChildItem build",
        "Get-Help Start-Sleep",
        'Select-String "Start-Sleep 5" *.ps1',
        "./sleep5.ps1",
        "sleep5",
        "timeout 30 pytest",
        "ping -n 4 build.example",
    ],
)
def test_a_command_that_does_not_pause_is_no_waiting_whatever_its_caption(claude, command):
    assert [is_denied(shell(claude, "PowerShell", command)) for _ in range(4)] == [False] * 3 + [True]


def test_a_missing_page_is_not_fetched_for_ever_under_new_prompts(claude):
    for n in range(12):
        args = {"url": "https://a.example/gone", "prompt": prose(n, 1)}
        claude.use("WebFetch", args, error="Request failed with status code 404")
    assert claude.denials


def test_a_failing_site_is_cut_off_for_a_minute_and_several_do_not_halt(claude, server):
    for site in ("a", "b", "c", "d"):
        claude.fetch(f"https://{site}.example/{prose(site, 1)}", 503)
        claude.fetch(f"https://{site}.example/", 503)
        claude.read(f"/repo/{site}.py", prose(site))
    assert claude.denials == []
    assert "d.example" in claude.said[-1]["hookSpecificOutput"]["additionalContext"]
    assert is_denied(claude.fetch("https://d.example/docs", 503))
    server.clock.advance(61)
    assert not is_denied(claude.fetch("https://d.example/docs", 503))


def test_rapid_compactions_trip_and_the_ceiling_needs_a_setting(claude, app):
    answers = []
    for number in range(3):
        claude.read(f"/repo/dump{number}.log", prose(number, 14_000))
        claude.read(f"/repo/{number}.py", prose(-number - 1))
        claude.post("PostCompact", trigger="auto", compact_summary=prose("summary"))
        answers.append(claude.bash(f"ls {number}", prose(number + 50)))
    assert answers[:2] == [{}, {}] and "compacted 3 times" in str(answers[2])
    app.set_policy(context={"max_tokens": 50})
    assert "ceiling" in claude.bash("pwd")["hookSpecificOutput"]["permissionDecisionReason"]


TOPICS = [
    "orders",
    "billing",
    "auth",
    "search",
    "email",
    "reports",
    "stock",
    "tax",
    "users",
    "export",
    "audit",
    "cache",
]


def test_an_ordinary_long_coding_task_passes(claude, app, server):
    claude.post("UserPromptSubmit", prompt="Move every module to the new database layer.")
    for number, topic in enumerate(TOPICS):
        path, test = f"/repo/src/{topic}.py", f"pytest tests/test_{topic}.py -q"
        todos = [
            {"content": f"Migrate {t}", "status": "completed" if n < number else "pending"}
            for n, t in enumerate(TOPICS)
        ]
        claude.use("TodoWrite", {"todos": todos}, {"oldTodos": [], "newTodos": todos})

        tool, args, reply = delegating(
            f"Find every caller of the {topic} module and report back.", prose(topic)
        )
        call, _ = claude.begin(tool, args)
        helper = claude.subagent(f"agent-{number}")
        helper.post("SubagentStart")
        helper.read("/repo/README.md", prose("readme"))
        helper.use("Grep", {"pattern": f"import {topic}"}, {"numFiles": 0, "filenames": []})
        helper.use("Grep", {"pattern": f"from {topic} import"}, {"numFiles": 1, "filenames": [path]})
        helper.read(path, prose(path, 900))
        helper.post("SubagentStop", stop_hook_active=False)
        claude.end(call, reply)

        claude.together(
            [
                reading(name, prose(name, 2500))
                for name in (path, "/repo/src/db.py", f"/repo/tests/{topic}.py")
            ]
        )
        claude.bash("ruff check .", error=f"Exit code 1\n{path}:{number + 3}:1: F401 unused import")
        for attempt in range(4):
            claude.edit(path, f"db.query({prose(attempt, 3)})", f"session.execute({prose(attempt, 3)})")
            failed = f"Exit code 1\nFAILED test_{topic}.py::test_{prose(attempt // 2, 1)} - AssertionError"
            claude.bash(test, error=f"{failed}\n{2 - attempt // 2} failed in 0.{attempt}1s")
        claude.use(
            "Edit",
            {"file_path": path, "old_string": "x", "new_string": "y"},
            error="String not found in file.",
        )
        claude.read(path, prose(path, 2500) + " edited")
        claude.edit(path, "commit()", "flush()")
        claude.bash(test, "12 passed in 0.42s")
        claude.bash("ruff check .", "All checks passed!")
        claude.bash("git status --short", f" M src/{topic}.py")
        claude.bash(f"git commit -qam 'Migrate {topic}'")
        claude.use(
            "Bash",
            {"command": "make build", "run_in_background": True},
            {"stdout": "", "stderr": "", "backgroundTaskId": f"b{number}"},
        )
        for output in ["Building…"] * 5 + ["Done."]:
            server.clock.advance(30)
            claude.read(f"/tmp/claude/repo/tasks/b{number}.output", output)
        if number == 7:
            claude.post("PreCompact", trigger="auto")
            claude.post("PostCompact", trigger="auto", compact_summary=prose("summary", 1500))
            for name in ("/repo/src/db.py", "/repo/README.md", path):
                claude.read(name, prose(name, 2500))
    assert claude.denials == [] and app.events() == []
    assert "ceiling" not in str(claude.said) and str(claude.said).count("delegating") == 1


@pytest.mark.parametrize(
    "uses",
    [
        [
            delegating(f"Review src/{t}.py for bugs, style and missing tests. Report briefly.", prose(t))
            for t in TOPICS
        ],
        [reading(f"/repo/src/app/models/{topic}.py", prose(topic)) for topic in TOPICS],
        [
            ("WebSearch", {"query": query}, {"results": [prose(query)]})
            for query in (
                "sqlalchemy async session migration guide",
                "sqlalchemy async session migration example",
                "migrate sqlalchemy session to async guide",
                "sqlalchemy 2 async session migration guide",
                "async sqlalchemy session migration best practices",
                "sqlalchemy async session migration pitfalls",
            )
        ],
    ],
    ids=["subagents", "reads", "searches"],
)
def test_parallel_calls_pass(claude, uses):
    claude.together(uses)
    assert claude.denials == []


def test_a_repeated_batch_is_stopped(claude):
    batch = [reading(f"/repo/{topic}.py", prose(topic)) for topic in TOPICS[:3]]
    for _ in range(3):
        claude.together(batch)
    assert claude.denials == []
    claude.together(batch)
    assert claude.denials


def test_calls_that_never_get_a_result_are_judged_by_their_arguments(claude):
    assert [is_denied(claude.begin("Bash", {"command": "rm -r build"})[1]) for _ in range(3)] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "value",
    [
        None,
        "",
        "{{ x }}",
        "[object Object]",
        "\ud800\x00",
        float("nan"),
        [1],
        {"file": 3, "content": [4], "code": True},
    ],
)
def test_odd_inputs_and_responses_are_still_guarded(claude, value):
    for tool in ("Bash", "Read", "Agent", "WebFetch"):
        agent = claude.subagent(tool)
        answers = [
            agent.use(tool, {"command": value, "file_path": value, "subagent_type": value}, value)
            for _ in range(4)
        ]
        assert [is_denied(answer) for answer in answers] == [False] * 3 + [True]
    assert claude.use("mcp__odd", value, value) == {}


def test_a_huge_response_is_accepted(claude):
    assert (
        claude.use("Read", {"file_path": "/a.pdf"}, {"type": "pdf", "file": {"base64": "QUJD" * 3_000_000}})
        == {}
    )
    claude.bash("cat big.log", "line\n" * 2_000_000)
    assert claude.said == []


def test_other_events_and_interrupts_pass(claude, app):
    for event in ("Stop", "SessionEnd", "PermissionRequest", "SomethingNew"):
        assert claude.post(event, session_id=None, tool_input=5) == {}
    call, _ = claude.begin("Bash", {"command": "make"})
    assert claude.post("PostToolUseFailure", **call, error="Interrupted", is_interrupt=True) == {}


def test_wiring_mistakes_are_errors_that_name_the_field(app):
    assert app.http.post(PATH, json={}, headers={"X-RunGuard-Key": ""}).status_code == 401
    assert app.admin.post(PATH, json={}).status_code == 403
    for body, field in [
        ({"session_id": "s"}, "hook_event_name"),
        ({"hook_event_name": "PreToolUse"}, "session_id"),
    ]:
        answer = app.http.post(PATH, json=body)
        assert answer.status_code == 422 and answer.json()["detail"].startswith(field)


def test_shadow_mode_says_nothing(claude, app):
    app.set_policy(spiral={"mode": "shadow"})
    assert claude.loop(8) == [{}] * 8
    wait_until(app.events)


def test_a_store_outage_follows_the_policy(tmp_path):
    with LocalRedis() as redis, ThreadServer(data_dir=tmp_path, redis_url=redis.url) as server:
        claude = Claude(app := server.new_app(on_store_failure="allow"))
        redis.kill()
        assert "unguarded" in claude.post("UserPromptSubmit", prompt="Hello")["systemMessage"]
        assert claude.loop(1) == [{}]
        app.set_policy(on_store_failure="deny")
        assert is_denied(claude.loop(1)[0])


def test_the_documented_settings_name_every_event_that_is_read(app):
    def is_read(event):
        """An event that RunGuard reads must name its session. Any other is passed unseen."""
        return app.http.post(PATH, json={"hook_event_name": event}).status_code == 422

    page = (Path(__file__).parents[3] / "docs/integrations/claude-code.md").read_text()
    hooks = json.loads(re.search(r"```json\n(.*?)```", page, re.S)[1])["hooks"]
    assert set(hooks) == set(filter(is_read, PUBLISHED_EVENTS))
    assert all(entry[0]["hooks"][0]["url"].endswith(PATH) for entry in hooks.values())


def prompted(app, source, number, has_ids=True):
    claude = Claude(app, prompt_id=f"p{number}" if has_ids else None)
    claude.post("UserPromptSubmit", prompt="Go on.", source=source if number else "user")
    return claude


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("source", ["system", "poll_event", "loop_wakeup", "schedule_wakeup"])
def test_a_loop_is_followed_through_prompts_that_claude_code_gives_itself(app, source, has_ids):
    answers = [answer for n in range(3) for answer in prompted(app, source, n, has_ids).loop(2)]
    assert [is_denied(answer) for answer in answers] == [False] * 3 + [True] * 3
    assert prompted(app, "user", 3, has_ids).loop(1) == [{}]


@pytest.mark.parametrize("source", ["user", "sdk", None, {"new": "kind"}])
def test_any_other_prompt_starts_a_run(app, source):
    assert not any(is_denied(answer) for n in range(3) for answer in prompted(app, source, n).loop(2))


def test_a_scheduled_job_that_succeeds_is_no_loop(app):
    assert [prompted(app, "schedule_wakeup", n).bash("git status", "clean") for n in range(6)] == [{}] * 6


def test_a_wake_up_after_a_pause_starts_a_run(server, app):
    assert is_denied(prompted(app, "user", 0).loop(4)[-1])
    server.clock.advance(301)
    assert prompted(app, "loop_wakeup", 1).loop(1) == [{}]
