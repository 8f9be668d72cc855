"""Agents on the real SDKs, and hand-built conversations, in each of the three formats."""

import itertools
import json

import anthropic
import openai

from tests.support.upstream import ROUTES, Say

FORMATS = list(ROUTES)
MODELS = {"chat": "gpt-4o", "responses": "gpt-4o", "messages": "claude-sonnet-4-5"}
PROVIDER_KEY = "sk-provider-secret"
REFUSED = (openai.RateLimitError, anthropic.RateLimitError)


def looping(request):
    return Say(calls=[("search", {"query": "refund policy"})])


def paging(pages):
    numbers = itertools.count(1)

    def script(request):
        page = next(numbers)
        return Say(calls=[("list_orders", {"page": page})] if page <= pages else [])

    return script


def no_hits(name, args):
    return "The refund policy allows returns within 30 days."


def orders(name, args):
    return json.dumps(
        [{"order": args["page"] * 10 + row, "item": f"item {args['page']}-{row}"} for row in range(3)]
    )


class Agent:
    """A tool loop as people write it, with the SDK's default retries."""

    def __init__(
        self, app, format, stream=False, session="s", system="You are a shop assistant.", chained=False
    ):
        self.format, self.stream, self.system, self.chained = format, stream, system, chained
        self.statuses, self.messages, self.previous = [], [], None
        sdk, client, url = (anthropic, anthropic.Anthropic, app.url)
        if format != "messages":
            sdk, client, url = (openai, openai.OpenAI, f"{app.url}/v1")
        hooks = {"response": [lambda response: self.statuses.append(response.status_code)]}
        self.client = client(
            base_url=url,
            api_key=PROVIDER_KEY,
            default_headers={"X-RunGuard-Key": app.key} | ({"X-Session-ID": session} if session else {}),
            http_client=sdk.DefaultHttpxClient(event_hooks=hooks, trust_env=False, verify=False),
        )

    def run(self, task="What is the refund policy?", tool=no_hits):
        """The final answer."""
        self.messages.append(user(task))
        for _ in range(40):
            text, calls = getattr(self, f"_{self.format}")()
            if not calls:
                return text
            self.messages += results(self.format, [(id, tool(name, args)) for id, name, args in calls])
        raise AssertionError("The agent was never stopped.")

    def say(self, text):
        """One request, with a user message. Returns the answer's text and calls."""
        self.messages.append(user(text))
        return getattr(self, f"_{self.format}")()

    def _chat(self):
        asked = {
            "model": MODELS["chat"],
            "messages": [{"role": "system", "content": self.system}, *self.messages],
        }
        if self.stream:
            with self.client.chat.completions.stream(**asked) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = self.client.chat.completions.create(**asked).choices[0].message
        self.messages.append(message.model_dump(exclude_none=True))
        calls = message.tool_calls or []
        return message.content, [(c.id, c.function.name, json.loads(c.function.arguments)) for c in calls]

    def _responses(self):
        asked = {"model": MODELS["responses"], "instructions": self.system, "input": self.messages}
        if self.previous:
            asked["previous_response_id"] = self.previous
        if self.stream:
            with self.client.responses.stream(**asked) as stream:
                response = stream.get_final_response()
        else:
            response = self.client.responses.create(**asked)
        if self.chained:
            self.previous, self.messages = response.id, []
        else:
            self.messages += [item.model_dump(exclude_none=True, warnings=False) for item in response.output]
        calls = [item for item in response.output if item.type == "function_call"]
        return response.output_text, [(c.call_id, c.name, json.loads(c.arguments)) for c in calls]

    def _messages(self):
        asked = {
            "model": MODELS["messages"],
            "max_tokens": 1024,
            "system": self.system,
            "messages": self.messages,
        }
        messages = self.client.beta.messages if self.chained else self.client.messages
        if self.chained:
            going_on = {"type": "continue", "previous_message_id": self.previous}
            asked["thread"] = going_on if self.previous else {"type": "create"}
        if self.stream:
            with messages.stream(**asked) as stream:
                message = stream.get_final_message()
        else:
            message = messages.create(**asked)
        blocks = [block.model_dump(exclude_none=True, warnings=False) for block in message.content]
        self.messages.append({"role": "assistant", "content": blocks})
        if self.chained:
            self.previous, self.messages = message.id, []
        return blocks[0]["text"], [
            (b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"
        ]


def user(text="What is the refund policy?"):
    return {"role": "user", "content": text}


def calls(format, made):
    """`made` is a list of (id, tool, arguments)."""
    if format == "messages":
        blocks = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in made]
        return [{"role": "assistant", "content": blocks}]
    functions = [(id, {"name": name, "arguments": json.dumps(args)}) for id, name, args in made]
    if format == "responses":
        return [{"type": "function_call", "call_id": id, **function} for id, function in functions]
    tool_calls = [{"id": id, "type": "function", "function": function} for id, function in functions]
    return [{"role": "assistant", "content": None, "tool_calls": tool_calls}]


def results(format, outputs):
    """`outputs` is a list of (id, output)."""
    if format == "messages":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": output} for id, output in outputs]
        return [{"role": "user", "content": blocks}]
    if format == "responses":
        return [{"type": "function_call_output", "call_id": id, "output": output} for id, output in outputs]
    return [{"role": "tool", "tool_call_id": id, "content": output} for id, output in outputs]


def turn(format, id, output="Returns are taken for 30 days.", tool="search", **args):
    """One call and its result."""
    args = args or {"query": "refund policy"}
    return [*calls(format, [(str(id), tool, args)]), *results(format, [(str(id), output)])]


def body(format, messages=None, system=None, **more):
    messages = [user()] if messages is None else messages
    if format == "chat":
        prompt = [{"role": "system", "content": system}] if system else []
        return {"model": MODELS[format], "messages": [*prompt, *messages]} | more
    if format == "responses":
        return (
            {"model": MODELS[format], "input": messages} | ({"instructions": system} if system else {}) | more
        )
    prompt = {"system": system} if system else {}
    return {"model": MODELS[format], "max_tokens": 1024, "messages": messages} | prompt | more


def ask(app, format, messages=None, session="s", headers=None, **more):
    headers = ({"X-Session-ID": session} if session else {}) | (headers or {})
    return app.http.post(ROUTES[format], json=body(format, messages, **more), headers=headers)
