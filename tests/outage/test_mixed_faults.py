"""Whatever fails, in whatever order, every dollar is counted once in the end."""

import contextlib
import random
from collections import Counter
from decimal import Decimal

import pytest

from tests.faults.support import at_once
from tests.outage.support import CAPS, becomes, charge, money_left
from tests.support.customers import spend_by_customer

CUSTOMERS = {f"session-{n}": f"customer-{n % 3}" for n in range(6)}  # by session
FAULTS = ["none", "frozen", "redis down", "postgres down", "both down", "emptied", "rolled back"]


class Traffic:
    """Charges, holds, settlements and repeats, each through either server."""

    def __init__(self, apps, chance):
        self.spent = Counter()  # by session
        self._apps, self._chance = apps, chance
        self._holds, self._repeatable = [], []

    def send(self, steps):
        at_once(lambda step: step(), [self._plan() for _ in range(steps)], 4)
        self._holds.sort()  # their threads end in any order

    def settle_all(self):
        while self._holds:
            self._charge(*self._holds.pop()[1:])(self._apps[0])

    def _plan(self):
        chance = self._chance
        app, session = chance.choice(self._apps), chance.choice(list(CUSTOMERS))
        match chance.choice(["charge", "with a key", "hold", "settle", "repeat"]):
            case "hold":
                place = chance.random()
                return lambda: self._holds.append((place, session, self._hold(app, session)))
            case "settle" if self._holds:
                step = self._charge(*self._holds.pop()[1:])
            case "repeat" if self._repeatable:
                step = chance.choice(self._repeatable)
            case "with a key":
                step = self._charge(session, key=f"key-{chance.random()}")
            case _:
                step = self._charge(session)
        return lambda: step(app)

    def _hold(self, app, session):
        answer = app.guard(session, reserve_usd="0.5", customer_id=CUSTOMERS[session])
        return answer.raise_for_status().json()["hold_id"]

    def _charge(self, session, hold_id=None, key=None):
        usd = Decimal(self._chance.randrange(1, 10**11)).scaleb(-12)
        self.spent[session] += usd

        def step(app):
            names = {"session_id": session, "customer_id": CUSTOMERS[session]}
            charge(app, f"{usd:f}", hold_id, key, **names).raise_for_status()

        if hold_id or key:
            self._repeatable.append(step)
        return step


@pytest.mark.parametrize("seed", [1])
def test_reports_caps_and_sessions_end_with_the_exact_total(impatient_site, seed):
    site, chance = impatient_site, random.Random(seed)
    apps = site.new_app(budget=CAPS)
    traffic, snapshots = Traffic(apps, chance), [site.snapshot()]
    outages = {
        "frozen": lambda: site.frozen(site.redis),
        "redis down": lambda: site.without(site.redis, redis_keeps_data=chance.random() < 0.5),
        "postgres down": lambda: site.without(site.postgres),
        "both down": lambda: site.without(site.postgres, site.redis),
    }

    for fault in chance.sample(FAULTS * 2, 2 * len(FAULTS)):
        with outages.get(fault, contextlib.nullcontext)():
            traffic.send(12)
            if fault == "emptied" or (fault == "postgres down" and chance.random() < 0.5):
                site.redis.run("FLUSHALL")
            elif fault == "rolled back":
                site.restart_redis(chance.choice(snapshots))
            traffic.send(12)
        snapshots.append(site.snapshot())
    traffic.settle_all()

    by_customer = Counter()
    for session, usd in traffic.spent.items():
        by_customer[CUSTOMERS[session]] += usd
    left = {
        session: [100 - usd for usd in (traffic.spent[session], traffic.spent.total(), by_customer[customer])]
        for session, customer in CUSTOMERS.items()
    }
    for app in apps:
        becomes(lambda app=app: spend_by_customer(app), dict(by_customer))
        becomes(lambda app=app: {each[0]: money_left(app, *each) for each in CUSTOMERS.items()}, left)
