"""Claude Code's HTTP hooks."""

from runguard.web.endpoint import Endpoint

ENDPOINTS: list[Endpoint] = []
