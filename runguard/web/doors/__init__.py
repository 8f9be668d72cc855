"""The ways in for agents. Each is a `Door` with its `ENDPOINTS`, from which its routes and schema follow."""

from runguard.web.doors import claude_code, guard, litellm, mcp, otlp, proxy

ENDPOINTS = [
    endpoint for door in (guard, otlp, proxy, claude_code, litellm, mcp) for endpoint in door.ENDPOINTS
]
