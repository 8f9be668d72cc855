"""What Claude Code's own tools take and return, without the parts that differ between two equal calls."""

import re
from typing import Any

from runguard.coding_agents.shell import clip, pauses
from runguard.common.attachments import stand_in
from runguard.common.bodies.lenient_json import as_text
from runguard.wire import Call, Result, digest

POLLING_TOOLS = (
    "Bash:wait",
    "PowerShell:wait",
    "Read:wait",
    "BashOutput",
    "TaskOutput",
    "TaskList",
    "ReadNotifications",
)

_SHELL_TOOLS = ("Bash", "PowerShell")
_SUBAGENT_TOOLS = ("Agent", "Task")
_TASK_OUTPUT = re.compile(r"[/\\]tasks[/\\][\w-]+\.output\b")
_STATUS_IN_ERROR = re.compile(r"\b(?:status code|HTTP) ([45]\d\d)\b")
# Claude itself does not read these, and a timing would make every result look new.
_UNREAD_FIELDS = frozenset({"durationMs", "durationSeconds", "originalFile", "gitDiff", "timestamp"})


def read_call(tool: str, args: Any, call_id: str | None) -> Call:
    if isinstance(args, dict) and tool in _SHELL_TOOLS:
        command = as_text(args.get("command"))
        if pauses(command) or _TASK_OUTPUT.search(command):
            tool += ":wait"
        args = {"command": command}  # the description is a caption, worded anew each time
    elif isinstance(args, dict) and tool == "Read" and _TASK_OUTPUT.search(as_text(args.get("file_path"))):
        tool = "Read:wait"
    return Call.of(tool, args, call_id)


def worker_of(call: Call) -> str | None:
    if call.tool not in _SUBAGENT_TOOLS or not isinstance(call.args, dict):
        return None
    return as_text(call.args.get("subagent_type"))[:256] or "general-purpose"


def read_response(call: Call, response: Any) -> Result:
    status = None
    if isinstance(response, dict):
        if call.tool == "WebFetch" and type(response.get("code")) is int and 100 <= response["code"] <= 599:
            status = response["code"]
        response = _as_claude_reads_it(call.tool, response)
    return Result.of(clip(as_text(response)), None, call.call_id, call.tool, status)


def read_failure(call: Call, error: Any) -> Result:
    text = clip(as_text(error))
    found = _STATUS_IN_ERROR.search(text, 0, 200) if call.tool == "WebFetch" else None
    return Result.of(text, True, call.call_id, call.tool, int(found[1]) if found else None)


def _as_claude_reads_it(tool: str, response: dict[str, Any]) -> Any:
    match tool.removesuffix(":wait"), response:
        case "Bash" | "PowerShell", {"stdout": str(out), "stderr": str(err)} if not response.get(
            "backgroundTaskId"
        ):
            return f"{out}\n{err}".strip()
        case "Read", {"file": {"content": str(content)}}:
            return content
        case "Read", {"file": {"base64": str(data)}}:
            return stand_in(digest(data))
        case "Edit" | "Write", {"filePath": str(path)}:
            return f"The file {path} has been updated."
        case "WebFetch", {"result": str(text)}:
            return text
        case name, {"content": list(content)} if name in _SUBAGENT_TOOLS:
            return "\n".join(as_text(part.get("text")) for part in content if isinstance(part, dict))
    return {name: value for name, value in response.items() if name not in _UNREAD_FIELDS}
