"""Headers that the proxy and the hooks both read."""

FLOW_HEADER = "X-RunGuard-Flow"
AGENT_SESSION_HEADERS = ("x-claude-code-session-id", "session-id")  # Claude Code's and Codex's own
