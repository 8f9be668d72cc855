"""The model proxy's routes."""

from runguard.web.endpoint import Endpoint

ENDPOINTS: list[Endpoint] = []
