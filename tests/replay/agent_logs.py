"""Model-written logs in the formats of Claude Code, Codex and SWE-agent."""

import json

from runguard.common.times import iso

START = 1_790_000_000
SONNET = "claude-sonnet-4-5-20250929"


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


class ClaudeLog:
    def __init__(self, session="s1", **fields):
        self.records = [{"type": "file-history-snapshot", "snapshot": {}, "isSnapshotUpdate": False}]
        self.fields = {"sessionId": session, "isSidechain": False, "cwd": "/app", **fields}
        self.name, self.now, self.parent = fields.get("agentId", session), START, None

    def add(self, kind, message, **fields):
        self.now += 2
        uuid = f"{self.name}-{len(self.records)}"
        own = {"type": kind, "uuid": uuid, "parentUuid": self.parent, "timestamp": iso(self.now)}
        self.records.append(self.fields | own | {"message": {"role": kind, **message}} | fields)
        self.parent = uuid
        return self

    def say(self, text, **fields):
        return self.add("user", {"content": text}, **fields)

    def reply(self, *calls, read=20_000, model=SONNET, **fields):
        """Each call is (tool, input, result, is_error?). It reads `read` + 503 tokens, and writes 100."""
        reply_id = f"msg_{self.name}_{len(self.records)}"
        uses = [
            {"type": "tool_use", "id": f"{reply_id}_{n}", "name": call[0], "input": call[1]}
            for n, call in enumerate(calls)
        ]
        blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "On it."}, *uses]
        for block in blocks:
            usage = {
                "input_tokens": 3,
                "cache_read_input_tokens": read,
                "cache_creation_input_tokens": 500,
                "cache_creation": {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 200},
                "output_tokens": 100 if block is blocks[-1] else 2,
            }
            message = {"id": reply_id, "model": model, "content": [block], "usage": usage}
            self.add("assistant", message, **fields)
        for use, (_, _, text, *error) in zip(uses, calls, strict=True):
            result = {
                "type": "tool_result",
                "tool_use_id": use["id"],
                "content": text,
                "is_error": any(error),
            }
            self.add("user", {"content": [result]})
        return self


class CodexLog:
    """`order` is where a reply's count of tokens stands, which differs between versions."""

    def __init__(self, session="c1", order="first", **meta):
        self.records, self.now, self.order, self.name = [], START, order, session
        self.model, self.info = "gpt-5-codex", None
        self.add("session_meta", id=session, cwd="/app", **meta)
        self.tell("<environment_context>\n<cwd>/app</cwd>\n</environment_context>")

    def add(self, kind, **payload):
        self.now += 1
        self.records.append({"timestamp": iso(self.now), "type": kind, "payload": payload})
        return self

    def tell(self, text):
        content = [{"type": "input_text", "text": text}]
        return self.add("response_item", type="message", role="user", content=content)

    def say(self, text):
        return self.tell(text).add("event_msg", type="user_message", message=text)

    def count(self, read):
        last = {"input_tokens": read, "cached_input_tokens": read - 1000, "output_tokens": 50}
        before = self.info["total_token_usage"] if self.info else {}
        total = {name: count + before.get(name, 0) for name, count in last.items()}
        self.info = {"total_token_usage": total, "last_token_usage": last}
        return self.add("event_msg", type="token_count", info=self.info)

    def reply(self, *calls, read=10_000):
        """Each call is (tool, arguments, output). It writes 50 tokens, and all but 1,000 of `read` are cached."""
        self.add("turn_context", model=self.model).add("event_msg", type="token_count", info=self.info)
        ids = [f"call_{self.name}_{len(self.records)}_{n}" for n in range(len(calls))]
        if self.order == "first":
            self.count(read)
        for call_id, (tool, args, _) in zip(ids, calls, strict=True):
            custom = {"type": "custom_tool_call", "input": args}
            item = (
                custom if isinstance(args, str) else {"type": "function_call", "arguments": json.dumps(args)}
            )
            self.add("response_item", name=tool, call_id=call_id, **item)
        if self.order == "between":
            self.count(read)
        for call_id, (_, args, output) in zip(ids, calls, strict=True):
            kind = "custom_tool_call_output" if isinstance(args, str) else "function_call_output"
            self.add("response_item", type=kind, call_id=call_id, output=output)
        return self.count(read) if self.order == "last" else self


def trajectory(steps, exit_status="submitted", function_calling=True):
    """Each step is (command, observation)."""
    history = [{"role": "system", "content": "You fix bugs."}, {"role": "user", "content": "Fix the parser."}]
    history += [{"role": "assistant", "content": "", "action": "ls", "is_demo": True}] * 5
    for command, observation in steps:
        asked = {"role": "assistant", "content": "Next.", "action": command}
        answered = {"role": "user", "content": observation}
        if function_calling:
            function = {"name": "bash", "arguments": json.dumps({"command": command})}
            asked["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
            answered |= {"role": "tool", "tool_call_ids": ["call_1"]}
        history += [asked, answered]
    stats = {"total_cost": 9.5, "instance_cost": 0.37, "tokens_sent": 70_001, "tokens_received": 997}
    return {
        "environment": "main",
        "trajectory": [{"action": command, "observation": seen} for command, seen in steps],
        "history": history,
        "info": {"exit_status": exit_status, "model_stats": stats},
        "replay_config": json.dumps({"agent": {"model": {"name": "gpt-4o"}}}),
    }


def span(trace, number, parent=None, seconds=(0, 1), **attributes):
    """Underscores in pairs stand for the dots in an attribute's name."""
    values = [
        {
            "key": name.replace("__", "."),
            "value": {"intValue" if type(value) is int else "stringValue": value},
        }
        for name, value in attributes.items()
    ]
    start, end = (int((START + second) * 10**9) for second in seconds)
    ids = {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
    }
    return ids | {"name": "span", "startTimeUnixNano": start, "endTimeUnixNano": end, "attributes": values}


def agent_spans(trace, results):
    """Each model call reads 1,000 tokens and writes 20, and is two nested spans that both say so."""
    spans = [span(trace, 1, None, (0, 1000), http__method="POST")]
    usage = {"gen_ai__usage__input_tokens": 1000, "gen_ai__usage__output_tokens": 20}
    model = {"gen_ai__operation__name": "chat", "gen_ai__request__model": "gpt-4o", **usage}
    tool = {"gen_ai__operation__name": "execute_tool", "gen_ai__tool__name": "search"}
    for n, result in enumerate(results, 1):
        at, told = (
            10 * n,
            {"gen_ai__tool__call__arguments": '{"q": "refunds"}', "gen_ai__tool__call__result": result},
        )
        spans += [
            span(trace, at, 1, (at, at + 4), **model),
            span(trace, at + 1, at, (at + 1, at + 3), **model),
            span(trace, at + 2, 1, (at + 5, at + 6), **tool, **told),
        ]
    return spans


def otlp_export(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def tempo_export(spans):
    return {"batches": [{"instrumentationLibrarySpans": [{"spans": [each]}]} for each in spans]}
