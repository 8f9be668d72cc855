"""LiteLLM's generic guardrail."""

from runguard.web.endpoint import Endpoint

ENDPOINTS: list[Endpoint] = []
