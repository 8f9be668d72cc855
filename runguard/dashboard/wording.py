"""Display names of the built-in checks and settings. A plug-in's are derived from their identifiers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from runguard.checks.spiral.rules.chat import CHAT_TURN
from runguard.common.limits import LIMITS


class About(NamedTuple):
    title: str
    purpose: str
    needs: str  # the input without which it is skipped
    caveat: str = ""


_CHECKS = {
    "spiral": About(
        "Spiral",
        "Stops loops: calls that repeat and bring nothing new.",
        "Send `tool_name` and `tool_args`, and `results` if you can.",
    ),
    "delegation": About(
        "Delegation",
        "Stops a supervisor that keeps handing out work.",
        "Send `worker` with each delegation.",
        "Where an integration finds delegations by itself, a limit only warns until you fill it in.",
    ),
    "budget": About("Budget", "Caps money, tokens and calls.", "Send `usage` after each model call."),
    "context": About(
        "Context",
        "Stops a context that outgrows its ceiling or is compacted again and again.",
        "Send `context` with its `tokens` or `messages`.",
        "The proxy, the hooks and the adapters only warn at Max tokens until you fill it in.",
    ),
    "http_failure": About(
        "HTTP failure",
        "Stops calls to a service that keeps failing.",
        "Send `results` with a `status_code` or an `http_error`.",
    ),
}
_LOOPS_WITHOUT_TOOLS = {
    CHAT_TURN: "Both sides of a chat kept repeating themselves",
    "model request": "The same request kept getting an empty answer",  # as earlier releases stored it
}
_REPEATED_RUNS = {
    "failed": "One task kept ending on the same error",
    "refused": "One task kept being stopped and started again",
    "abandoned": "One task kept starting over without an answer",
    "cut_off": "The same request kept being cut off at the output limit",
    "empty": "The same request kept getting an empty answer",
    "idle": "The agent was told to go on, and nothing changed",
    "fed_itself": "The agent kept answering its own message",
}
_PATTERNS = {
    "identical_calls": "kept getting the same call",
    "similar_calls": "kept getting nearly the same call",
    "rephrasing": "kept getting one question in other words",
    "cycle": "was part of a cycle",
    "unchanged_result": "kept returning the same result",
    "same_answer": "gave the same answer to every variation",
    "dead_end": "kept meeting the same dead end",
    "nothing_new": "kept bringing back text that the run had seen",
    "little_new": "kept returning nearly the same result",
    "waiting": "is being polled while it waits",
    "too_many_polls": "was polled too often with no change",
    "only_pictures_change": "kept being called while only the picture changed",
    "polling": "was polled too long with no change",
}
_LIMITS = {
    ("budget", "max_usd"): "The session reached its budget",
    **{
        ("budget", setting): f"The {scope.name} reached {scope.possessive} {period.adjective} budget"
        for setting, (scope, period) in LIMITS.items()
    },
    ("budget", "max_tokens"): "The session used up its tokens",
    ("budget", "max_calls"): "The run made too many tool calls",
    ("context", "max_tokens"): "The context reached its ceiling",
    ("context", "max_compactions"): "The context was compacted again and again",
    ("delegation", "max_total"): "The run delegated too often",
    ("delegation", "max_per_worker"): "One worker was asked too often",
    ("delegation", "max_minutes"): "The run delegated for too long",
}
_NAME_CHARACTERS = 60
_SPELLINGS = {
    "usd": "USD",
    "openai": "OpenAI",
    "anthropic": "Anthropic",
    "url": "URL",
    "http": "HTTP",
    "mcp": "MCP",
}


def about(check: str) -> About:
    return _CHECKS.get(check) or About(setting_title(check), "", "No request has held input for it.")


def check_title(check: str) -> str:
    return about(check).title


def setting_title(name: str) -> str:
    title = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    return title[:1].upper() + title[1:]


def quoted(name: str) -> str:
    return f"“{name if len(name) <= _NAME_CHARACTERS else name[:_NAME_CHARACTERS] + '…'}”"


def headline(event: Mapping[str, Any]) -> str:
    """Why a trip happened, in a line."""
    check, evidence = event["reason"], event["evidence"]
    tool = quoted(event["tool_name"]) if event["tool_name"] else "A tool"
    if check == "spiral" and evidence.get("pattern") == "repeated_runs":
        return _REPEATED_RUNS[evidence["ending"]]
    if check == "spiral" and event["tool_name"] in _LOOPS_WITHOUT_TOOLS:
        return _LOOPS_WITHOUT_TOOLS[event["tool_name"]]
    if check == "spiral" and evidence.get("pattern") == "collapsed_output":
        return "The model's answer collapsed into repetition"
    if check == "spiral":
        return f"{tool} {_PATTERNS.get(evidence.get('pattern'), 'was called in a loop')}"
    if check == "http_failure":
        return f"{tool} kept failing" + (f" at {evidence['host']}" if evidence.get("host") else "")
    if check == "budget" and "reserve_usd" in evidence:
        return "The budget had no room for the next step"
    return _LIMITS.get((check, str(evidence.get("limit"))), f"The {check_title(check)} check tripped")
