"""What Codex's own tools take and return, without the parts that differ between two equal calls."""

import re
from typing import Any

from runguard.coding_agents.shell import clip, pauses
from runguard.common.bodies.lenient_json import as_text, parse_embedded
from runguard.wire import Call, Result

POLLING_TOOLS = ("*:wait", "wait", "wait_agent", "list_agents", "sleep")

_SHELL_TOOLS = ("shell", "shell_command", "exec_command", "local_shell", "container.exec")
_SHELL_FLAGS = ("-c", "-lc", "-Command", "/c")
_DECLINED = re.compile(
    r"(?:Wall time: .*\n)?(?:aborted(?: by user.*)?|(?:exec command|patch) rejected by user)\Z"
)
_HEADING = re.compile(
    r"(?:(?:Exit code|Wall time|Chunk ID|Process|Script|Total|Original)\b.*\n){1,6}Output:\n?"
)
_EXIT_CODE = re.compile(r"(?:Exit code:|exited with code) (-?\d{1,10})")
_RUNNING = re.compile(r"^(?:Process|Script) running.*", re.MULTILINE)


def read_call(tool: str, args: Any, call_id: str) -> Call:
    args = parse_embedded(args)
    waits = False
    if isinstance(args, dict) and tool in _SHELL_TOOLS:
        command = _command(args.get("command", args.get("cmd")))
        waits = pauses(command)
        args = {"command": command} | {name: args[name] for name in ("workdir",) if name in args}
    elif isinstance(args, dict) and tool == "write_stdin":
        waits = not args.get("chars")
        args = {name: args.get(name) for name in ("session_id", "chars")}
    elif isinstance(args, str) and tool == "exec":  # a script that calls the other tools
        waits = "tools.write_stdin(" in args or pauses(args)
    return Call.of(f"{tool}:wait" if waits else tool or "unknown", args, call_id)


def _command(command: Any) -> str:
    if not isinstance(command, list):
        return as_text(command)
    is_script = len(command) > 2 and command[-2] in _SHELL_FLAGS
    return " ".join(map(as_text, command[-1:] if is_script else command))


def worker_of(call: Call) -> str | None:
    if call.tool != "spawn_agent" or not isinstance(call.args, dict):
        return None
    return as_text(call.args.get("agent_type"))[:256] or "default"


def read_output(call: Call, output: str) -> Result:
    """An output has no flag for errors. A command's has its exit code and its timing, as JSON or as a heading."""
    if _DECLINED.match(output):
        return Result(call_id=call.call_id, tool=call.tool, never_ran=True)
    code = 0
    match parse_embedded(output):
        case {"output": str(text), "metadata": {"exit_code": int(code)}}:
            output = text
        case str() if heading := _HEADING.match(output):
            code = int(found[1]) if (found := _EXIT_CODE.search(heading[0])) else 0
            output = "\n".join([*_RUNNING.findall(heading[0]), output[heading.end() :]])
    has_failed = code != 0 and (code != 1 or bool(output.strip()))  # a search that finds nothing exits with 1
    text = f"Exit code {code}\n{output}" if has_failed else output
    return Result.of(clip(text.strip()), has_failed, call.call_id, call.tool)
