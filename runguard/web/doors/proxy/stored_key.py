"""Whether a request that brings only a guard key may go out with the account's stored key."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from runguard.accounts.key_cache import App
from runguard.accounts.provider_keys import ProviderKey
from runguard.common.forwarding import RawHeaders
from runguard.proxy.formats import MESSAGES, PROVIDERS
from runguard.proxy.formats.base import object_of
from runguard.proxy.relay import Client
from runguard.proxy.stored_keys import credentials, inference, owners
from runguard.proxy.stored_keys.masking import KeyMask
from runguard.proxy.upstream import Destination, destination_for
from runguard.services import Services
from runguard.web.doors.proxy.paths import ProxyPath
from runguard.web.errors import ApiError

_OWN_KEY = "send a provider key of your own, as RUNGUARD_KEY:PROVIDER_KEY"


@dataclass(slots=True)
class StoredKeyUse:
    services: Services
    app: App
    upstream: str
    secret: ProviderKey
    method: str
    path: ProxyPath

    def sign(self, received: RawHeaders, headers: RawHeaders, query: str) -> tuple[RawHeaders, str]:
        """The headers and the query to send. `received` still has the guard key where the client put it."""
        path, secret, sent = self.path, self.secret, {name for name, _ in received}
        is_named = path.upstream is not None
        key_header = credentials.key_header(
            secret.key, path.key_dialect, path.root, secret.url, sent, is_named
        )
        return [*credentials.passed_headers(headers), key_header], credentials.passed_query(query)

    async def admit(self, field: Callable[[str], Any], client: Client) -> Client:
        """Keeps the request to its own app's stored responses. Returns the client to answer. Raises ApiError."""
        guard, method, route = self.services.guard, self.method, self.path.whole_route
        if field("conversation"):
            detail = (
                "conversation: the stored key is shared by all apps, so it opens no conversation that the provider "
                f"keeps. Use previous_response_id, or {_OWN_KEY}."
            )
            raise ApiError(403, "own_key_required", detail)
        thread = object_of(field("thread")) if self.path.shape is MESSAGES else {}
        named = (
            None if inference.is_inference(method, route) else inference.response_in(method, route),
            *map(field, ("previous_response_id", "previous_interaction_id", "previousInteractionId")),
            thread.get("previous_message_id"),
        )
        for response_id in filter(None, named):
            if not await owners.owns(guard, self.app, self.upstream, str(response_id)):
                detail = (
                    "This app has made no response of that id with the stored key in the last 30 days. "
                    f"To reach any other, {_OWN_KEY}."
                )
                raise ApiError(403, "own_key_required", detail)
        is_kept = field("store") is not False or field("background") is True
        client = client._replace(send=KeyMask(self.secret.key, client.send))
        if thread or (is_kept and inference.creates_response(method, route)):
            return client._replace(note_id=partial(owners.note_owner, guard, self.app, self.upstream))
        return client


def stored_key_for(
    services: Services, app: App, method: str, path: ProxyPath, destination: Destination
) -> StoredKeyUse | None:
    """None if the account has no key for this upstream. Raises ApiError."""
    name = path.upstream or (path.provider or path.dialect).name
    if (row := services.keys.provider_keys(app.account_id).get(name)) is None:
        return None
    if (secret := services.provider_keys.open(row)) is None:
        detail = (
            f"This server cannot decrypt the stored key for {name}, so the request was sent nowhere. Set the same "
            "RUNGUARD_SECRET_KEY on every server, or store the key again."
        )
        raise ApiError(503, "secret_key_missing", detail)
    if not secret.is_for(destination.url):
        detail = (
            f"The key for {name} was stored for another address than the one in {destination.setting}, so the "
            f"request was sent nowhere. Put the address back, store the key again for the new one, or {_OWN_KEY}."
        )
        raise ApiError(403, "stored_for_another_address", detail)
    route = path.whole_route
    if not inference.is_inference(method, route) and not inference.response_in(method, route):
        detail = (
            "The stored provider key is used only for inference, and not for files, batches, fine-tuning, "
            f"administration or stored data. For this route, {_OWN_KEY}."
        )
        raise ApiError(403, "own_key_required", detail)
    if destination.is_free:  # the account pays, so an app cannot overrule what its upstream costs
        shared = destination_for(services.settings, app.account.policy, path.dialect, name)
        destination.is_free = shared.is_free if shared else name not in PROVIDERS
    return StoredKeyUse(services, app, name, secret, method, path)
