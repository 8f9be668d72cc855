"""A background response is charged once it is retrieved."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.proxy.test_money import purse
from tests.proxy.test_other_routes import CAPPED, answering, sdk
from tests.support.state import spent_today

QUEUED = {"id": "resp_Ab1", "object": "response", "model": "gpt-5", "status": "queued", "output": []}
DONE = QUEUED | {"status": "completed", "usage": {"input_tokens": 160_000, "output_tokens": 1_000_000}}
PRICE = Decimal("10.20")
WAYS = {
    "get": (lambda client: client.responses.retrieve("resp_Ab1"), DONE),
    "stream": (
        lambda client: list(client.responses.retrieve("resp_Ab1", stream=True, starting_after=3)),
        [
            {"type": "response.in_progress", "response": QUEUED},
            {"type": "response.completed", "response": DONE},
        ],
    ),
    "cancel": (lambda client: client.responses.cancel("resp_Ab1"), DONE | {"status": "cancelled"}),
}


@pytest.fixture
def server(any_server):
    return any_server


@pytest.mark.parametrize("way", WAYS)
def test_it_is_charged_once_to_the_session_that_created_it(server, proxied, upstream, way):
    app, (retrieve, reply) = proxied(budget=CAPPED), WAYS[way]
    upstream.script = answering(QUEUED)
    sdk(app).responses.create(model="gpt-5", input="Research this", background=True)
    sdk(app).responses.retrieve("resp_Ab1")
    assert 0 < purse(app)[0] < 1

    upstream.script = answering(reply)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(retrieve, [sdk(app, session) for session in ("s", "another", None) * 2]))
    assert (purse(app), spent_today(server, app).usd) == ((PRICE, 0), PRICE)
    server.clock.advance(3 * 3600)
    before = spent_today(server, app)
    retrieve(sdk(app))
    assert spent_today(server, app) == before


def test_an_ordinary_stored_response_is_not_charged_again(server, proxied, upstream):
    app, upstream.script = proxied(budget=CAPPED), answering(DONE)
    sdk(app).responses.create(model="gpt-5", input="Hello")
    sdk(app).responses.retrieve("resp_Ab1")
    assert (purse(app), spent_today(server, app).usd) == ((PRICE, 0), PRICE)


def test_an_estimate_that_was_too_high_is_given_back(server, proxied, upstream):
    app, upstream.script = proxied(budget=CAPPED), answering(QUEUED)
    sdk(app).responses.create(model="gpt-5", input="word " * 50_000, background=True)
    upstream.script = answering(DONE | {"usage": {"input_tokens": 8000, "output_tokens": 0}})
    sdk(app, session=None).responses.retrieve("resp_Ab1")
    assert (purse(app)[0], spent_today(server, app).usd) == (Decimal("0.01"), Decimal("0.01"))
