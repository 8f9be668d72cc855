"""A loopback stand-in for OpenAI, whose replies a test scripts, and for a catalogue API that can fail."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
GIVE_UP_AFTER = 40  # An unguarded Agentflow agent would never end.


def looping(n, request):
    return [("calculator", {"input": "6 * 7"})]


def looping_in_parallel(n, request):
    return [("calculator", {"input": "6 * 7"}), ("calculator", {"input": "100 / 8"})]


def healthy(n, request):
    """Six steps of real work, then an answer made of the results that reached the model."""
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if len(results) < 6:
        return [("calculator", {"input": f"{len(results) + 2} * 111"})]
    return f"The products are {', '.join(results)}."


HEALTHY_ANSWER = "The products are 222, 333, 444, 555, 666, 777."


class ScriptedModel(ThreadingHTTPServer):
    """`script(n, request)` answers the nth call with text, or with a list of (tool, arguments)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.play(lambda n, request: "Hello.")
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def play(self, script, api_statuses=()):
        self.script, self.api_statuses = script, list(api_statuses)
        self.calls = self.api_calls = 0


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.api_calls += 1
        status = self.server.api_statuses.pop(0) if self.server.api_statuses else 200
        self._send(status, "application/json", json.dumps({"items": ["kettle"] if status == 200 else []}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls += 1
        n = self.server.calls
        reply = "Never stopped." if n > GIVE_UP_AFTER else self.server.script(n, request)
        if isinstance(reply, str):
            message, finish = {"content": reply}, "stop"
            deltas = [{"content": reply[i : i + 5]} for i in range(0, len(reply), 5)]
        else:
            calls = [
                {
                    "index": i,
                    "id": f"call_{i}",  # Reused in every reply, as some providers do.
                    "type": "function",
                    "function": {"name": tool, "arguments": json.dumps(arguments)},
                }
                for i, (tool, arguments) in enumerate(reply)
            ]
            message, finish = {"content": None, "tool_calls": calls}, "tool_calls"
            deltas = [{"tool_calls": [call]} for call in calls]

        head = {"id": f"chatcmpl-{n}", "model": request["model"]}
        if not request.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
            self._send(200, "application/json", json.dumps({**head, "choices": [choice], "usage": USAGE}))
            return
        chunks = [{"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        if request.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": USAGE})
        events = [json.dumps({**head, **chunk}) for chunk in chunks] + ["[DONE]"]
        self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def _send(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass
