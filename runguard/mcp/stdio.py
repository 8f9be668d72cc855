"""Carries lines between an MCP client on standard input and output, and the server that it would have started.

One thread reads each side. A third checks the calls in their order, so other messages never wait for a check.
"""

import contextlib
import os
import queue
import re
import subprocess
import threading
from collections.abc import Iterator
from typing import Any

from runguard.mcp import requests
from runguard.mcp.frames import LINE_END, Frame, Frames
from runguard.mcp.remote_gate import RemoteGate, SetupError
from runguard.mcp.requests import MAX_REQUEST_BYTES, Message, MessageError
from runguard.mcp.results import CANCELLED, read_response
from runguard.mcp.warnings import OutputSchemas, with_warnings

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_CHUNK_BYTES = 1 << 16
_GRACE_SECONDS = 5
_LAST_CALLS_SECONDS = 60
_PROTOCOL = re.compile(rb'\s*(?:\[\s*)?\{\s*"')


class StdioRelay:
    def __init__(self, gate: RemoteGate, child: subprocess.Popen[bytes]) -> None:
        assert child.stdin and child.stdout
        self._gate, self._child = gate, child
        self._child_input, self._child_output = child.stdin, child.stdout
        self._to_check: queue.Queue[tuple[Message, bytes] | None] = queue.Queue(256)
        # Calls by their id as text, since some servers answer 7 with "7".
        self._unchecked: dict[str, Message] = {}
        self._running: dict[str, dict[str, Any]] = {}  # with their rulings
        self._listing: set[str] = set()  # requests for the list of tools
        self._schemas = OutputSchemas()
        self._child_lock = threading.Lock()  # also keeps a cancellation from overtaking its call
        self._client_lock = threading.Lock()

    def run(self) -> int:
        """Until the server exits. Returns its exit code."""
        threads = [
            threading.Thread(target=job, daemon=True)
            for job in (self._read_server, self._read_client, self._check_calls)
        ]
        for thread in threads:
            thread.start()
        code = self._child.wait()
        threads[0].join(_GRACE_SECONDS)  # a process that the server started may keep the pipe open
        return code if code >= 0 else 128 - code

    def _read_client(self) -> None:
        try:
            for line in _client_lines():
                try:
                    self._take(line)
                except MessageError as error:
                    self._answer(requests.error_response(error.request_id, error.code, str(error)))
        finally:
            self._to_check.put(None)

    def _take(self, line: bytes | None) -> None:
        if line is None:
            problem = f"The message is larger than {MAX_REQUEST_BYTES >> 20} MiB."
            raise MessageError(requests.INVALID_REQUEST, problem)
        if not line.strip():
            return
        message = requests.read_message(line)
        line = line[:-2].replace(b"\r", b" ") + line[-2:]  # some servers would end a line there
        if message.call:
            if (name := str(message.id)) in self._unchecked or name in self._running:
                raise MessageError(requests.INVALID_REQUEST, "id: a running call has it.", message.id)
            self._unchecked[name] = message
            self._to_check.put((message, line))
            return
        if message.method == "tools/list":
            self._listing.add(str(message.id))
        ruling = None
        with self._child_lock:
            if message.cancels is not None:
                if self._unchecked.pop(str(message.cancels), None):
                    return  # neither the call nor its cancellation reaches the server
                ruling = self._running.pop(str(message.cancels), None)
            _write(self._child_input.fileno(), line)
        self._report_cancelled(ruling)

    def _check_calls(self) -> None:
        try:
            for message, line in iter(self._to_check.get, None):
                if self._unchecked.get(str(message.id)) is message:
                    self._check(message, line)
        finally:
            self._end_server()

    def _check(self, message: Message, line: bytes) -> None:
        assert message.call
        name, ruling, answer = str(message.id), {}, None
        try:
            ruling = self._gate.check(message.call)
            if "refusal" in ruling:
                answer = requests.refusal(message, ruling["refusal"])
        except SetupError as error:
            answer = requests.error_response(message.id, requests.INTERNAL_ERROR, str(error))
        with self._child_lock:
            if is_wanted := self._unchecked.get(name) is message:
                del self._unchecked[name]
                if answer is None:
                    self._running[name] = ruling | {"tool": message.call.tool}
                    _write(self._child_input.fileno(), line)
        if not is_wanted:
            self._report_cancelled(ruling)
        elif answer is not None:
            self._answer(answer)

    def _report_cancelled(self, ruling: dict[str, Any] | None) -> None:
        if ruling and "ticket" in ruling:
            self._gate.report(ruling["ticket"], CANCELLED)

    def _end_server(self) -> None:
        """The client has closed its end. A server that stays is ended, after some time to finish its calls."""
        with self._child_lock:
            self._child_input.close()
        for _ in range(_LAST_CALLS_SECONDS // _GRACE_SECONDS):
            if self._exits_soon() or not self._running:
                break
        self._child.terminate()
        if not self._exits_soon():
            self._child.kill()

    def _exits_soon(self) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(_GRACE_SECONDS)
        return self._child.returncode is not None

    def _read_server(self) -> None:
        frames = self._server_frames()
        for frame in frames:
            if frame.is_whole and not _PROTOCOL.match(frame.data):
                _write(_STDERR, frame.data)  # a stray print
                continue
            data = self._reported(frame)
            with self._client_lock:  # for all the pieces of a large message
                _write(_STDOUT, data)
                while not frame.is_last:
                    frame = next(frames)
                    _write(_STDOUT, self._reported(frame))

    def _server_frames(self) -> Iterator[Frame]:
        frames = Frames(LINE_END)
        while chunk := os.read(self._child_output.fileno(), _CHUNK_BYTES):
            yield from frames.feed(chunk)
        yield frames.finish()

    def _reported(self, frame: Frame) -> bytes:
        """Report any result in the frame, and return the bytes to pass on."""
        is_awaited = frame.is_whole and (self._running or self._listing)
        response = read_response(frame.data) if is_awaited else frame.response
        if response is not None and str(response.id) in self._listing:
            self._listing.remove(str(response.id))
            self._schemas.learn(response)
        if response is None or not (ruling := self._running.pop(str(response.id), None)):
            return frame.data
        if "ticket" in ruling:
            self._gate.report(ruling["ticket"], response.tool_result())
        if frame.is_whole and ruling.get("warnings"):
            is_open = self._schemas.is_open(ruling["tool"])
            return with_warnings(frame.data, ruling["warnings"], is_open).rstrip() + b"\n"
        return frame.data

    def _answer(self, response: bytes) -> None:
        with self._client_lock:
            _write(_STDOUT, response + b"\n")


def _client_lines() -> Iterator[bytes | None]:
    """None stands for a line that is too long."""
    # Not sys.stdin, whose lock would still be held when the interpreter exits.
    with open(_STDIN, "rb", _CHUNK_BYTES, closefd=False) as source:
        while line := source.readline(MAX_REQUEST_BYTES):
            if line.endswith(b"\n") or len(line) < MAX_REQUEST_BYTES:
                yield line
                continue
            while line and not line.endswith(b"\n"):
                line = source.readline(_CHUNK_BYTES)
            yield None


def _write(descriptor: int, data: bytes) -> None:
    """Ignore write errors. A closed peer is detected by the end of its output, or by its exit."""
    rest = memoryview(data)
    with contextlib.suppress(OSError):
        while rest:
            rest = rest[os.write(descriptor, rest) :]
