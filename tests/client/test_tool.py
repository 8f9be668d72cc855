"""The decorator."""

import asyncio
import dataclasses
import datetime
import functools
import inspect
import json
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import httpx
import pydantic
import pytest

from runguard.client import ConfigurationError, RunGuard, Tripped
from tests.support.servers import DEAD_URL


def calls_until_stopped(call):
    for count in range(10):
        try:
            call()
        except Tripped:
            return count
    return None


def test_a_loop_is_stopped_before_the_tool_runs_and_progress_is_not(guard):
    ran = []

    @guard.tool
    def search(query):
        ran.append(query)
        return "No results."

    @guard.tool
    def next_page():
        return {"items": [f"order {len(ran)}"], "cursor": ran.append(None) or len(ran)}

    with guard.run():
        assert calls_until_stopped(lambda: search("refund")) == len(ran) == 3
    with guard.run():
        assert calls_until_stopped(next_page) is None


async def test_functions_and_methods_keep_their_shape(guard, relay):
    class Shop:
        @guard.tool
        def price(self, item: str, *, currency: str = "EUR") -> int:
            """Look up a price."""
            return 5

        @guard.tool(name="stock_level", omit=["token"])
        async def stock(self, item, token, **filters):
            return 7

        @guard.tool
        @classmethod
        def hours(cls, day):
            return "9 to 5"

    assert str(inspect.signature(Shop().price)) == "(item: str, *, currency: str = 'EUR') -> int"
    assert (Shop.price.__name__, Shop.price.__doc__) == ("price", "Look up a price.")
    assert inspect.iscoroutinefunction(Shop.stock) and not inspect.iscoroutinefunction(Shop.price)
    async with guard.run():
        assert Shop().price("lamp") == Shop().price(item="lamp") == 5
        assert await Shop().stock("lamp", "secret", size="L") == 7
        assert Shop.hours("Monday") == "9 to 5"
    assert relay.sent("tool_name") == ["price", "price", "stock_level", "hours"]
    lamp = {"item": "lamp"}
    assert list(map(json.loads, relay.sent("tool_args"))) == [
        lamp,
        lamp,
        lamp | {"size": "L"},
        {"day": "Monday"},
    ]
    assert [result["output"] for result in relay.results()] == ["5", "5", "7", "9 to 5"]


async def test_other_callables_report_what_they_really_return(guard, relay):
    async def fetch(page):
        return f"page {page}"

    class Fetcher:
        async def __call__(self):
            return "called"

    with guard.run():
        assert await guard.tool(lambda page: fetch(page))(1) == "page 1"
        assert await guard.tool(functools.partial(fetch, 2))() == "page 2"
        assert await guard.tool(Fetcher())() == "called"
        assert list(guard.tool(lambda: (n for n in (1, 2)))()) == [1, 2]
    assert [result["output"] for result in relay.results()] == ["page 1", "page 2", "called"]


async def test_concurrent_tasks_keep_their_own_runs(guard, relay):
    @guard.tool
    async def echo(text):
        await asyncio.sleep(0)
        return text

    async def agent(name):
        with guard.run(name):
            await asyncio.gather(echo(name), echo(name))

    await asyncio.gather(*(agent(f"user-{n}") for n in range(10)))
    reports = [body for body in relay.bodies if "results" in body]
    assert len(reports) == 20 and all(body["results"][0]["output"] == body["session_id"] for body in reports)


def test_threads_enter_the_run_again_and_forgetting_to_is_loud(guard, relay):
    double = guard.tool(lambda n: 2 * n)

    def work(n):
        with run:
            return double(n)

    with guard.run() as run, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(range(0, 16, 2))
    assert set(relay.sent("run_id")) == {run.run_id}
    with pytest.raises(ConfigurationError, match="outside a run"):
        double(1)


def test_misuse_is_named(guard):
    with pytest.raises(ConfigurationError, match="tokn"):
        guard.tool(omit=["tokn"])(lambda token: None)
    with pytest.raises(ConfigurationError, match="takes a function"):
        guard.tool("search")


def test_exceptions_are_reported_with_their_status_and_raised_unchanged(guard, relay, http_error):
    wrapped = RuntimeError("lookup failed")
    wrapped.__cause__ = http_error(502)
    exit_status = OSError("failed")
    exit_status.code = 500
    for error, status, no_response in [
        (http_error(503), 503, None),
        (wrapped, 502, None),
        (urllib.error.HTTPError("http://shop.invalid", 429, "Slow down", {}, None), 429, None),
        (httpx.ConnectTimeout(""), None, True),
        (ConnectionRefusedError(), None, True),
        (exit_status, None, None),
        (ValueError(), None, None),
        (StopIteration(), None, None),
    ]:

        def fail(error=error):
            raise error

        with guard.run(), pytest.raises(type(error)) as raised:
            guard.tool(fail)()
        result = relay.results()[-1]
        assert raised.value is error and result["error"].startswith(type(error).__name__)
        assert (result.get("status_code"), result.get("http_error")) == (status, no_response)


@pytest.mark.parametrize("answer", [httpx.Response(503, text="Down"), {"status_code": 503}])
def test_a_failing_api_is_cut_off_and_its_last_answer_still_delivered(guard, answer):
    fetch = guard.tool(lambda item: answer)
    with guard.run():
        assert fetch("lamp") is fetch("desk") is answer
        with pytest.raises(Tripped) as raised:
            fetch("chair")
    assert raised.value.decision.reason == "http_failure"


def test_a_streamed_response_is_left_unread(guard, relay):
    with guard.run():
        response = guard.tool(lambda: httpx.Response(200, content=iter([b"body"])))()
    assert response.read() == b"body" and relay.results()[0]["status_code"] == 200


class Broken:
    def __repr__(self):
        raise RuntimeError

    def __getattr__(self, name):
        raise RuntimeError


class Opaque:
    def __init__(self, content):
        self.api_key = content


@dataclasses.dataclass
class Order:
    placed: datetime.date
    tags: set


class Model(pydantic.BaseModel):
    photo: bytes


CYCLE = [{"node": number} for number in range(30)]
for node in CYCLE:
    node["neighbours"] = list(CYCLE)
ODD_VALUES = {
    "template": "{{ user.name }}",
    "n8n template": " ={{ $json }}",
    "object text": "[object Object]",
    "surrogates": {"\ud800": "a\udfffb\x00"},
    "surrogate text": "\\\ud800",
    "nan": [float("nan"), float("inf")],
    "huge int": 10**5000,
    "huge text": "é" * 9_000_000,
    "huge list": list(range(200_000)),
    "cycle": CYCLE,
    "deep": functools.reduce(lambda inner, _: [inner], range(5000), []),
    "deep for the server": functools.reduce(lambda inner, _: [inner], range(200), []),
    "odd keys": {(1, 2): 3, None: 4, "a": 5},
    "bytes": b"\xff\xfe",
    "broken": Broken(),
    "opaque": Opaque("secret"),
    "dataclass": Order(datetime.date(2024, 1, 1), {1, "a"}),
    "pydantic": Model(photo=b"\xff"),
    "class": Model,
    "none": None,
    "empty": "",
}


@pytest.mark.parametrize("name", ODD_VALUES)
def test_odd_values_neither_crash_nor_unguard(guard, relay, caplog, name):
    value = ODD_VALUES[name]
    echo = guard.tool(lambda value: value)
    with guard.run():
        assert echo(value) is value
        assert calls_until_stopped(lambda: echo(value)) == 2
    assert len(relay.results()) == 3 and "not reported" not in caplog.text
    assert "secret" not in json.dumps(relay.bodies)
    assert guard.run().check("echo", value, results={"error": value}).allowed


@pytest.mark.parametrize(
    "name", ["{{tool}}", "undefined", "", " ", "x" * 999, "\ud800", "sys.user_id", "${x}"]
)
def test_a_made_up_tool_name_is_still_guarded(guard, name):
    run = guard.run()
    assert calls_until_stopped(lambda: run.check(name, {}, call_id=name)) == 2


@pytest.mark.parametrize("make", [Opaque, lambda n: f"{'a ' * 90_000}{n}{' z' * 90_000}"])
def test_values_that_are_not_sent_whole_stay_different(guard, relay, make):
    with guard.run():
        for number in range(2):
            guard.tool(make, name="make")(number)
    first, second = relay.results()
    assert first["output"] != second["output"]


def test_a_failed_report_never_costs_the_result(guard, relay, caplog):
    relay.faults += [None, (401, b"")]
    with guard.run():
        assert guard.tool(lambda: "paid for")() == "paid for"
    assert "not reported" in caplog.text


def test_tools_run_while_the_server_is_down(caplog):
    guard = RunGuard(DEAD_URL, "key")
    with guard.run():
        assert calls_until_stopped(guard.tool(lambda: "same")) is None
    assert caplog.text.count("UNGUARDED") == 1
