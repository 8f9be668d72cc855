"""An answer costs the same whether the proxy reads it, or the Vercel AI SDK's adapter or the Flowise node."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.backends import ROOT, require_program
from tests.support.priced_answers import ANSWERS, SECRET, answers_at, provider_of

CLIENT = ROOT / "clients/typescript"
NODE = ROOT / "deploy/flowise/node/messages.js"
_PACKAGES = {"chat/completions": "openai", "responses": "openai", "messages": "anthropic"}


def node(*arguments, **variables):
    command = [require_program("node"), *arguments]
    return subprocess.check_output(command, cwd=CLIENT, env=os.environ | variables, text=True)


def spent(app, session_id):
    return app.guard(session_id, call_count=0).json()["budget"]["spent_usd"]


@pytest.mark.skipif(not (CLIENT / "node_modules/ai").exists(), reason="needs the client's node_modules")
def test_the_vercel_ai_sdk(app, relay):
    names = [
        name
        for name, answer in ANSWERS.items()
        if (CLIENT / "node_modules/@ai-sdk" / _PACKAGES.get(answer.route, "google")).exists()
    ]
    with ExitStack() as stack:
        providers = {name: stack.enter_context(provider_of(ANSWERS[name])) for name in names}
        answers = {name: one.answer._asdict() | {"url": one.url} for name, one in providers.items()}
        script = Path(__file__).with_name("priced_answers.mjs")
        node(script, json.dumps(answers), RUNGUARD_URL=relay.url, RUNGUARD_KEY=app.key)
    due = {f"{name}, {way}": ANSWERS[name].due for name in names for way in ("whole", "streamed")}
    assert {session: spent(app, session) for session in due} == due
    reports = relay.sent("usage")
    assert SECRET not in json.dumps(reports)
    assert [usage["response_id"] for usage in reports[1::2]] == [
        one.response_id for one in providers.values()
    ]


def test_the_flowise_node(app):
    """LangChain's JavaScript models put the provider's fields into `response_metadata`."""
    names = answers_at("chat/completions", "responses", "messages")
    calls = []
    for answer in map(ANSWERS.get, names):
        stated = answer.fields["usage"]
        read, wrote = (
            stated.get(a) or stated[b]
            for a, b in (("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens"))
        )
        if "iterations" in stated:  # as from a stream
            stated = {"iterations": stated["iterations"]}
        reply = {
            "id": "run-01a2cb41-e259",
            "content": SECRET,
            "usage_metadata": {"input_tokens": read, "output_tokens": wrote},
            "response_metadata": answer.fields | {"usage": stated},
        }
        llm = {"id": ["langchain", "ChatGroq" if answer.host else "ChatOpenAI"]}
        calls.append([{"generations": [[{"message": reply}]]}, answer.model, llm])
    script = f"""
        const {{ providerOf, usageOf }} = require({json.dumps(str(NODE))})
        const report = ([output, model, llm]) => usageOf(output, model, {{ provider: providerOf(llm) }})
        console.log(JSON.stringify({json.dumps(calls)}.map(report)))"""
    printed = node("-e", script)
    assert SECRET not in printed and "run-" not in printed
    for name, usage in zip(names, json.loads(printed), strict=True):
        assert app.guard(name, usage=usage).json()["budget"]["spent_usd"] == ANSWERS[name].due, name
