"""What Claude Code's own tools take and return, without the parts that differ between two equal calls."""

import re
from typing import Any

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
_RESULT_CHARACTERS = 100_000
_COMMAND_CHARACTERS = 16_000  # a longer command is writing a file, and searching it all would be slow
# Either shell can start the other, so both are searched for every way to pause.
_PAUSES = re.compile(
    r"""
    (?: ^ | [;&|({\n] | \b(?:do|then|else)\b                    # where a command starts
      | \b(?:powershell|pwsh|cmd|bash|sh)(?:\.exe)?             # or is handed to another shell
        (?:[ ]{1,4}(?:[-/]{1,2}\w{1,20}|bypass)){0,6}[ ]{1,4}["']?
    ) [ \t]{0,32}
    (?: (?:start-)?sleep (?:[ ]{1,8}-[a-z]{1,12}[: ])? [ ]{0,8} (?<![a-z]) ["']? (?:\.?\d|\$)
      | start-sleep \b(?![-\w"'|])
      | sleep [ ]{1,8} (?:-[a-z]{1,12}[ ]{1,8})? \(
      | wait-(?:job|process|event) \b(?![-\w"'])
      | \[(?:system\.)?threading\.(?:thread\]::sleep|tasks\.task\]::delay)\(
      | timeout(?:\.exe)? [ ]{1,8} (?:/{1,2}nobreak[ ]{1,8})? /{1,2}t\b
      | ping(?:\.exe)? [ ]{1,8} (?:-n[ ]\d{1,5}[ ](?:127\.0\.0\.1|localhost)|(?:127\.0\.0\.1|localhost)[ ]-n)\b
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TASK_OUTPUT = re.compile(r"[/\\]tasks[/\\][\w-]+\.output\b")
_STATUS_IN_ERROR = re.compile(r"\b(?:status code|HTTP) ([45]\d\d)\b")
# Claude itself does not read these, and a timing would make every result look new.
_UNREAD_FIELDS = frozenset({"durationMs", "durationSeconds", "originalFile", "gitDiff", "timestamp"})


def read_call(tool: str, args: Any, call_id: str | None) -> Call:
    if isinstance(args, dict) and tool in _SHELL_TOOLS:
        command = as_text(args.get("command"))
        if _PAUSES.search(command, 0, _COMMAND_CHARACTERS) or _TASK_OUTPUT.search(command):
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
    return Result.of(_clip(as_text(response)), None, call.call_id, call.tool, status)


def read_failure(call: Call, error: Any) -> Result:
    text = _clip(as_text(error))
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


def _clip(text: str) -> str:
    if len(text) <= _RESULT_CHARACTERS:
        return text
    half = _RESULT_CHARACTERS // 2
    return f"{text[:half]} … {digest(text):x} … {text[-half:]}"
