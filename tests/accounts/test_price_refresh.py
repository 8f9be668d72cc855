"""The daily refresh of prices, from a mock on loopback."""

import contextlib
import gzip
import json
import logging
import re
import time
from decimal import Decimal

import genai_prices
import pytest
from aiohttp import web
from genai_prices.data import providers

from runguard.accounts.price_refresh import MOST_BYTES
from runguard.checks.budget.fetched_prices import read_price_list
from runguard.checks.budget.price_list import PriceList, put_in_force
from tests.dashboard.visitor import Visitor
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL, ProcessServer, ThreadServer
from tests.support.upstream import Upstream

DAY = 86_400
BUNDLED = Decimal("0.25")  # for 100,000 tokens into gpt-4o


def listing(usd=3, **more):
    models = [
        {"id": name, "match": {"equals": name}, "prices": {"input_mtok": usd, "output_mtok": 4 * usd}} | more
        for name in ("gpt-4o", "gpt-brand-new")
    ]
    provider = {
        "id": "openai",
        "name": "OpenAI",
        "api_pattern": r"https://api\.openai\.com",
        "models": models,
    }
    return {"units": {}, "providers": [provider]}


def cost(app, model="gpt-4o"):
    answer = app.guard(f"s{time.monotonic_ns()}", usage={"model": model, "input_tokens": 100_000})
    return Decimal(answer.json()["budget"]["spent_usd"])


def spend_page(app):
    visitor = Visitor(app.url)
    with contextlib.closing(visitor.http):
        visitor.sign_in(app.admin_key)
        return " ".join(visitor.open("/spend").text.split())


def forget_prices():
    """As a new process has."""
    put_in_force(PriceList([]))


@pytest.fixture(autouse=True)
def bundled_prices_afterwards():
    yield
    forget_prices()


@pytest.fixture
def source():
    with Upstream(lambda request: web.json_response(listing())) as mock:
        yield mock


@contextlib.contextmanager
def refreshed(url, **stores):
    """A server whose first attempt has ended."""
    with ThreadServer(prices_url=url, **stores) as server:
        prices = server.services.prices
        wait_until(lambda: prices.status.fetched_at or prices.status.problem)
        yield server


def later(server, seconds):
    server.clock.advance(seconds)
    server.run(server.services.prices.run())


def test_new_prices_are_fetched_daily_and_outlast_a_restart(stores, source):
    with refreshed(source.url, **stores) as server:
        app = server.new_app()
        assert [cost(app), cost(app, "gpt-brand-new")] == [Decimal("0.3")] * 2
        assert cost(app, "gpt-5") == Decimal("0.125")  # which the fetched list lacks
        source.script = lambda request: web.json_response(listing(4)["providers"])
        later(server, DAY - 600)
        assert (len(source.requests), cost(app)) == (1, Decimal("0.3"))
        assert re.search(r"Prices were refreshed 2[34] ?h\w* ago", spend_page(app))
        later(server, 600)
        wait_until(lambda: cost(app) == Decimal("0.4"))
        assert len(source.requests) == 2
    for url in (DEAD_URL, None):
        forget_prices()
        with ThreadServer(prices_url=url, **stores) as server:
            assert cost(server.new_app()) == Decimal("0.4")


def test_a_server_that_fetches_nothing_follows_one_that_does(tmp_path, source):
    stores = {"data_dir": tmp_path}
    with ProcessServer(**stores) as follower:
        app = follower.new_app()
        assert cost(app) == BUNDLED
        assert "RUNGUARD_PRICES_URL is empty" in spend_page(app)
        with refreshed(source.url, **stores):
            wait_until(lambda: cost(app) == Decimal("0.3"))


def test_of_several_servers_one_fetches(stores, source):
    with refreshed(source.url, **stores) as one, ThreadServer(prices_url=source.url, **stores) as two:
        wait_until(lambda: len(source.requests) == 2)  # each start fetches
        for server in (one, two):
            server.clock.advance(DAY + 60)
        for server in (one, two):
            later(server, 0)
        wait_until(
            lambda: two.services.prices.status.fetched_at.timestamp() > time.time() + DAY or later(two, 0)
        )
        assert len(source.requests) == 3


BAD_ANSWERS = [
    ({"status": 500}, "status 500"),
    ({"status": 302, "headers": {"Location": DEAD_URL}}, "status 302"),
    ({"body": b""}, "not a price list"),
    ({"body": b"<html>Sign in</html>"}, "not a price list"),
    ({"body": b"[" * 100_000}, "not a price list"),
    (
        {"body": gzip.compress(b" " * (MOST_BYTES + 1)), "headers": {"Content-Encoding": "gzip"}},
        "larger than 16 MiB",
    ),
    *(
        ({"text": json.dumps(document)}, problem)
        for document, problem in [
            ({"error": "gone"}, "not a price list"),
            ([1], "not a price list"),
            (listing(float("nan")), "not a price list"),
            (listing(match={"regex": "("}), "not a price list"),
            (listing(prices=[]), "not a price list"),
            ([], "no prices"),
            (listing(0), "no prices"),
            (listing(-3), "below $0"),
            (listing(3_000_000), "above $10,000"),
            (listing(0.000003), "hundredfold"),
        ]
    ),
]


def test_a_bad_list_is_refused_told_and_tried_again_in_an_hour(tmp_path, source, caplog):
    url = source.url.replace("//", "//user:hunter2@")
    with caplog.at_level(logging.WARNING), refreshed(url, data_dir=tmp_path) as server:
        app, prices = server.new_app(), server.services.prices
        server.clock.advance(DAY - 3600)
        for answer, problem in BAD_ANSWERS:
            source.script = lambda request, answer=answer: web.Response(**answer)
            warnings = caplog.text.count("not refreshed")
            later(server, 3600)
            wait_until(lambda warnings=warnings: caplog.text.count("not refreshed") > warnings)
            wait_until(lambda problem=problem: problem in (prices.status.problem or ""))
            assert cost(app) == Decimal("0.3")
        assert "The latest refresh failed: the list changes 1 of 1 known prices" in spend_page(app)
        source.script = lambda request: web.json_response(listing(5))
        later(server, 3600)
        wait_until(lambda: prices.status.problem is None)
        assert cost(app) == Decimal("0.5")
    assert "hunter2" not in caplog.text


def test_an_upgrades_bundled_list_comes_before_an_older_stored_one(tmp_path, source, monkeypatch):
    with monkeypatch.context() as before_the_upgrade:
        before_the_upgrade.setattr(genai_prices, "__version__", "0.3.12")
        with refreshed(source.url, data_dir=tmp_path):
            pass
    forget_prices()
    with refreshed(DEAD_URL, data_dir=tmp_path) as server:
        assert cost(server.new_app()) == BUNDLED
    with ThreadServer(prices_url=source.url, data_dir=tmp_path) as server:
        app = server.new_app()
        wait_until(lambda: cost(app) == Decimal("0.3"))


def test_a_whole_list_is_read_even_with_units_and_fields_that_are_new():
    def plain(value):
        if isinstance(value, Decimal):
            return float(value)
        if hasattr(value, "isoformat"):
            return value.isoformat()
        return {name.rstrip("_"): part for name, part in vars(value).items() if part is not None}

    newer = listing(prices={"input_mtok": 3, "dream_mtok": 1}, mood="good")["providers"][0] | {"id": "newer"}
    prices = read_price_list(json.dumps([*providers, newer], default=plain).encode(), time.time())
    assert prices.find("gpt-brand-new", "newer").info.prices.input_mtok == 3
    assert prices.find("gpt-5", None).info.prices == PriceList([]).find("gpt-5", None).info.prices
