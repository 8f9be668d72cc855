"""A stream that stalls visits the store only to pay or to renew its hold."""

import threading

from runguard.proxy.billing import ConversationBill
from tests.proxy.agents import body
from tests.support.backends import wait_until
from tests.support.upstream import ROUTES, Say


def test_a_stalled_stream_pays_once_and_then_only_renews_its_hold(server, app, upstream, monkeypatch):
    guard, instalments, looks = server.services.guard, [], []
    decide, pay = guard.decide, ConversationBill.pay_instalment

    async def noting(request):
        if request.step.is_instalment:
            instalments.append(request.step.usage.cost_usd)
        return await decide(request)

    async def looking(*arguments):
        began = server.clock()
        refusal = await pay(*arguments)
        looks.append(began)
        return refusal

    def after(seconds):
        server.clock.advance(seconds)
        now = server.clock()
        wait_until(lambda: looks[-1] > now, 10)
        return [cost > 0 for cost in instalments]

    monkeypatch.setattr(guard, "decide", noting)
    monkeypatch.setattr(ConversationBill, "pay_instalment", looking)
    gate = threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    asked = {"json": body("chat", stream=True), "headers": {"X-Session-ID": "s"}}
    with app.http.stream("POST", ROUTES["chat"], **asked):
        try:
            wait_until(lambda: len(looks) > 1, 10)
            assert [after(3), after(3), after(300)] == [[True], [True], [True, False]]
        finally:
            gate.set()
