"""An app's alert channels."""

from runguard.web.endpoint import Endpoint

ENDPOINTS: list[Endpoint] = []
