"""The official SDK as client and server, in both revisions, over HTTP and over standard input."""

import asyncio
import json
import os
import sys

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.mcp import tools
from tests.mcp.conftest import PATIENT_RUNGUARD, snippets
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL

REVISIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
both_revisions = pytest.mark.parametrize("mode", REVISIONS)


def use(app, url, work, mode="auto", session=None):
    app.set_policy(**json.loads(snippets("json")[0].replace("https://mcp.example.com/mcp", url)))
    headers = {"X-RunGuard-Key": app.key} | ({"X-Session-ID": session} if session else {})

    async def main():
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(f"{app.url}/mcp/shop", http_client=http), mode=mode) as client,
        ):
            assert client.protocol_version == REVISIONS[mode]
            return await work(client)

    return asyncio.run(main())


async def loop_then_pages(client):
    answers = [await client.call_tool("search", {"query": "refund policy"}) for _ in range(4)]
    assert [answer.is_error for answer in answers] == [False, False, False, True]
    assert '"shop/search" has returned the same result 3 times' in answers[3].content[0].text
    assert (await client.call_tool("times_run", {"tool": "search"})).structured_content == {"result": 3}
    for page in range(40):
        answer = await client.call_tool("list_orders", {"page": page})
        assert (answer.is_error, len(answer.content), len(answer.structured_content["orders"])) == (
            False,
            1,
            3,
        )
    return answers


@both_revisions
@pytest.mark.parametrize("session", [None, "chat-1"])
def test_a_loop_is_refused_and_pages_pass(any_app, sdk, mode, session):
    answers = use(any_app, sdk.url, loop_then_pages, mode, session)
    assert sdk.ran == {"search": 3, "list_orders": 40}
    is_warned = answers[2].content[-1].text.startswith("RunGuard: ")
    assert is_warned == (session is not None or mode == "legacy")
    warning = {"runguard_warning": answers[2].content[-1].text} if is_warned else {}
    assert answers[2].structured_content == {"result": "No results."} | warning
    wait_until(any_app.events)
    assert [(trip["tool_name"], trip["halt"]) for trip in any_app.events()] == [("shop/search", False)]


@both_revisions
def test_over_standard_input(app, mode):
    (entry,) = json.loads(snippets("json")[2])["mcpServers"].values()
    assert (entry["command"], entry["args"][-2:]) == ("runguard", ["python", "server.py"])
    ours = {"RUNGUARD_URL": app.url, "RUNGUARD_KEY": app.key}
    assert entry["env"].keys() == ours.keys()
    arguments = [*PATIENT_RUNGUARD, *entry["args"][:-2], sys.executable, tools.__file__]

    async def main():
        server = StdioServerParameters(command=sys.executable, args=arguments, env=os.environ | ours)
        async with Client(server, mode=mode) as client:
            assert client.protocol_version == REVISIONS[mode]
            await loop_then_pages(client)

    asyncio.run(main())


def test_the_pages_http_snippets(app, sdk):
    app.set_policy(mcp_servers={"shop": {"url": sdk.url}})
    (entry,) = json.loads(snippets("json")[1])["mcpServers"].values()
    code = snippets("python")[0]
    assert entry["url"] in code and all(
        f'"{name}": "{value}"' in code for name, value in entry["headers"].items()
    )
    exec(code.replace("http://127.0.0.1:8000", app.url).replace("rg_…", app.key), {})
    assert sdk.ran == {"search": 1}
    assert app.session("chat-42")["runs"][0]["calls"] == 1


@pytest.mark.parametrize("session", [None, "chat-1"])
def test_rounds_of_input_are_one_call(app, sdk, session):
    async def work(client):
        return [(await client.call_tool("book", {"rounds": 4})).is_error for _ in range(4)]

    assert use(app, sdk.url, work, session=session) == [False, False, False, session is not None]
    assert sdk.ran["book"] == (15 if session else 20)


def test_failures_that_only_look_equal_pass(app, sdk):
    async def work(client):
        for n in range(12):
            await client.call_tool("write_file", {"path": "app.py", "text": f"LIMIT = {n}"})
            assert (await client.call_tool("run_tests", {})).content[
                0
            ].text == "Error executing tool run_tests"
        for suite in range(1, 13):
            await client.call_tool("run_tests", {"suite": suite})
        assert sdk.ran["run_tests"] == 24
        for _ in range(5):
            await client.call_tool("run_tests", {"suite": 99})

    use(app, sdk.url, work, session="s")
    assert sdk.ran["run_tests"] in (26, 27)


@pytest.mark.parametrize(("changes", "allowed"), [(True, 6), (False, 3)])
def test_images_are_told_apart(app, sdk, changes, allowed):
    async def work(client):
        return [not (await client.call_tool("screenshot", {"changes": changes})).is_error for _ in range(6)]

    assert sum(use(app, sdk.url, work, session="s")) == allowed


def test_parallel_calls_pass(app, sdk):
    async def work(client):
        return await asyncio.gather(*(client.call_tool("list_orders", {"page": n}) for n in range(40)))

    assert not any(answer.is_error for answer in use(app, sdk.url, work, session="s"))


@both_revisions
def test_progress_arrives_early_and_cancelling_reaches_the_tool(app, sdk, mode):
    async def work(client):
        started = asyncio.Event()

        async def progress(*_):
            started.set()

        waiting = asyncio.create_task(client.call_tool("hang", {}, progress_callback=progress))
        await asyncio.wait_for(started.wait(), 30)
        waiting.cancel()
        await asyncio.to_thread(wait_until, lambda: sdk.ran["cancelled"])

    use(app, sdk.url, work, mode)
    assert sdk.ran["cancelled"] == 1


def test_the_client_shows_why_a_server_is_down(app):
    with pytest.RaisesGroup(
        pytest.RaisesExc(MCPError, match='"shop" cannot be reached'), flatten_subgroups=True
    ):
        use(app, DEAD_URL, loop_then_pages, "legacy")
