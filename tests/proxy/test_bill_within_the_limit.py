"""Parallel streams, cancels, retries and a killed server, against a provider that keeps its own bill."""

import asyncio
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import pytest
from aiohttp import web

from tests.proxy.agents import FORMATS, MODELS, ask, user
from tests.proxy.leaving import connected
from tests.proxy.test_nothing_is_free import lapse
from tests.support.backends import wait_until
from tests.support.servers import ProcessServer, ThreadServer
from tests.support.state import spent_today
from tests.support.upstream import Say

LIMIT_USD, LONGEST = 25, 2000
PRICES = {model: {"input_mtok": 0, "output_mtok": 1000} for model in MODELS.values()}


class Job(NamedTuple):
    number: int
    format: str
    fate: str
    streams: bool
    limit: int
    tokens: int

    @property
    def customer(self):
        """Tells the requests whose usage is reported from those that can only be estimated."""
        return "estimated" if self.fate == "killed" or (self.fate == "left" and self.streams) else "reported"

    @property
    def fields(self):
        limit = "max_output_tokens" if self.format == "responses" else "max_tokens"
        headers = {"X-Job": str(self.number), "X-Customer-ID": self.customer}
        return {
            "headers": headers,
            "messages": [user(f"Job {self.number}")],
            "stream": self.streams,
            limit: self.limit,
        }


class Provider:
    def __init__(self, jobs):
        self.jobs, self.bill, self.tries = jobs, Counter(), Counter()
        self.has_left = {job.number: threading.Event() for job in jobs}

    async def __call__(self, request):
        job = self.jobs[int(request.headers["X-Job"])]
        self.tries[job.number] += 1
        if job.fate == "retried" and self.tries[job.number] == 1:
            return web.json_response({"error": {"message": "Overloaded."}}, status=529)
        is_cut = job.streams and job.fate in ("left", "killed")  # after its first word
        self.bill[job.customer] += Decimal(1 if is_cut else job.tokens) / 1000
        await asyncio.sleep(job.tokens / 100_000)
        gate = threading.Event() if is_cut or job.fate == "killed" else self.has_left[job.number]
        is_gated = job.fate in ("left", "killed")
        return Say("word", input_tokens=0, output_tokens=job.tokens, gate=gate if is_gated else None)


def jobs_from(seed):
    draw = random.Random(seed)
    fates = ["killed"] * 4 + draw.choices(["answered", "answered", "retried", "left"], k=16)
    fates += draw.choices(["answered", "retried"], k=80)
    limits = [draw.randint(200, LONGEST // 2 if number < 20 else LONGEST) for number in range(len(fates))]
    return [
        Job(number, draw.choice(FORMATS), fate, draw.random() < 0.5, limit, draw.choice([limit, limit // 7]))
        for number, (fate, limit) in enumerate(zip(fates, limits, strict=True))
    ]


def do(app, job, provider):
    if job.fate == "left":
        with connected(app, job.format, **job.fields) as read_until:
            read_until(b"word") if job.streams else wait_until(lambda: provider.tries[job.number])
        provider.has_left[job.number].set()
    elif ask(app, job.format, session=f"s{job.number % 7}", **job.fields).status_code == 529:
        do(app, job, provider)


@pytest.mark.parametrize("seed", [1, 2])
def test_reported_usage_is_charged_exactly_and_the_bill_passes_the_limit_by_at_most_one_request(
    stores, upstream, seed
):
    jobs = jobs_from(seed)
    provider = upstream.script = Provider(jobs)
    settings = stores | {"openai_upstream": upstream.url, "anthropic_upstream": upstream.url}
    with (
        ThreadServer(**settings) as survivor,
        ProcessServer(**settings) as doomed,
        ThreadPoolExecutor(24) as pool,
    ):
        budget = {"prices": PRICES, "max_usd": "unlimited", "app_daily_usd": LIMIT_USD}
        app = survivor.new_app(budget=budget, spiral={"mode": "off"})
        apps = [app, doomed.same_app(app)]

        lost = [pool.submit(do, apps[1], job, provider) for job in jobs[:4]]
        list(pool.map(lambda job: do(apps[job.number % 2 * (job.fate != "left")], job, provider), jobs[4:20]))
        wait_until(lambda: all(provider.tries[job.number] for job in jobs[:4]))
        wait_until(lambda: spent_today(survivor, app).holds == 4)
        doomed.stop(signal.SIGKILL)
        for request in lost:
            with suppress(Exception):
                request.result()
        lapse(survivor, 601)
        list(pool.map(lambda job: do(app, job, provider), jobs[20:]))

        rows = app.admin.get("/api/usage?group_by=customer_id").json()["rows"]
        charged = {row["customer_id"]: Decimal(row["cost_usd"]) for row in rows}
        assert charged["reported"] == provider.bill["reported"]
        assert charged["estimated"] >= provider.bill["estimated"]
        assert spent_today(survivor, app).holds == 0
        assert provider.bill.total() <= LIMIT_USD + Decimal(LONGEST) / 1000
        assert sum(charged.values()) >= LIMIT_USD, "The traffic must reach the limit."
