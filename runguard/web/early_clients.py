"""The first Python client and the first Flowise node let every degraded answer pass, even a refusal."""

from collections.abc import Mapping

from runguard.wire import Decision

_FIRST_PYTHON_CLIENT = b"runguard-python/0.1.0"


def keep_refusal_binding(decision: Decision, headers: Mapping[bytes, bytes]) -> None:
    """Their refusals say only `local`. The node has no name of its own, but always sends an idempotency key."""
    if decision.degraded and not decision.allowed:
        agent = headers.get(b"user-agent", b"")
        is_first_node = agent.startswith(b"axios/") and b"idempotency-key" in headers
        decision.degraded = not (agent == _FIRST_PYTHON_CLIENT or is_first_node)
