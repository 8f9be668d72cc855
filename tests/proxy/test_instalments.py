"""A stream that stalls pays for its silence, up to its output limit, and keeps its hold."""

import threading
from decimal import Decimal

from tests.proxy.leaving import connected
from tests.proxy.test_money import FLAT, purse
from tests.support.backends import wait_until
from tests.support.upstream import Say


def test_a_stalled_stream_pays_for_its_silence_and_gets_back_what_was_not_reasoning(
    server, proxied, upstream
):
    app, gate = proxied(budget=FLAT), threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    with connected(app, "chat", stream=True, max_tokens=5000) as read_until:
        read_until(b"Done.")
        try:
            server.clock.advance(10)
            wait_until(lambda: purse(app)[0] >= Decimal("1.5"))
            assert sum(purse(app)) == 5
            server.clock.advance(400)
            wait_until(lambda: purse(app) == (5, 0))
        finally:
            gate.set()
        read_until(b"[DONE]")

    assert purse(app) == (Decimal("0.02"), 0)
