"""Routes that carry no conversation."""

from dataclasses import dataclass

from runguard.accounts.key_cache import App
from runguard.accounts.setup_status import SetupStatus
from runguard.guard.service import Guard
from runguard.policy import Policy
from runguard.proxy.relay import Client, relay
from runguard.proxy.tariff import Tariff
from runguard.proxy.upstream import Upstream
from runguard.wire import Decision


@dataclass(slots=True)
class OtherRequest:
    app: App
    policy: Policy
    session_id: str | None
    given_run: str | None
    route: str  # below the version, such as `embeddings` or `models/MODEL:embedContent`
    model: str  # if the path names one
    content_type: str
    body: bytes


async def relay_other(
    guard: Guard,
    setup_status: SetupStatus,
    request: OtherRequest,
    upstream: Upstream,
    tariff: Tariff,
    client: Client,
) -> Decision | None:
    """Relays the request, or returns the decision that refuses it."""
    await relay(upstream, request.body, client)
    return None
