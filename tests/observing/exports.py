"""Spans as OTLP's JSON, and what RunGuard has made of them."""

import json
import os
import time
import uuid

from tests.support.customers import spend_by_customer

PRICES = {"mine": {"input_mtok": 1_000_000, "output_mtok": 0}}  # a token costs a dollar
ROOMY = {"prices": PRICES, "max_usd": 10_000, "app_daily_usd": 10_000, "customer_daily_usd": 10_000}


class Agent:
    """Makes the spans of one trace, a second apart."""

    def __init__(self, began=None):
        self.trace_id, self.root_id = uuid.uuid4().hex, os.urandom(8).hex()
        self.began = self.now = time.time() - 40 if began is None else began

    def span(self, attributes, **fields):
        start, self.now = self.now, self.now + 1
        return {
            "traceId": self.trace_id,
            "spanId": os.urandom(8).hex(),
            "parentSpanId": self.root_id,
            "name": "span",
            "startTimeUnixNano": str(int(start * 1e9)),
            "endTimeUnixNano": str(int((self.now - 0.01) * 1e9)),
            "attributes": [
                {"key": key, "value": {"intValue" if type(value) is int else "stringValue": value}}
                for key, value in attributes.items()
                if value is not None
            ],
        } | fields

    def chat(self, usd=1, response_id=None, model="mine", **more):
        names = {"operation.name": "chat", "request.model": model, "response.id": response_id}
        names |= {"usage.input_tokens": usd, "usage.output_tokens": 1}
        return self.span({f"gen_ai.{name}": value for name, value in names.items()} | more)

    def tool(self, name="search", args="refund policy", result="Nothing found.", **fields):
        names = {"operation.name": "execute_tool", "tool.name": name}
        names |= {"tool.call.arguments": json.dumps({"q": args}), "tool.call.result": result}
        return self.span({f"gen_ai.{name}": value for name, value in names.items()}, **fields)

    def loop(self, rounds):
        return [span for _ in range(rounds) for span in (self.chat(), self.tool())]

    def root(self, conversation=None, user=None):
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 999}
        attributes |= {"gen_ai.conversation.id": conversation, "user.id": user}
        began = str(int(self.began * 1e9))
        return self.span(attributes, spanId=self.root_id, parentSpanId="", startTimeUnixNano=began)


def export(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def send(app, *spans, **options):
    answer = app.http.post("/v1/traces", json=export(spans), **options)
    assert (answer.status_code, answer.json()) == (200, {})


def runs(app):
    return app.admin.get("/api/runs", params={"limit": 200}).raise_for_status().json()["runs"]


def bill(app):
    return sum(spend_by_customer(app).values())
