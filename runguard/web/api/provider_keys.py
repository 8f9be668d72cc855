"""The providers' keys that the account stores, so that its agents need only a guard key."""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from runguard.accounts.key_cache import Caller
from runguard.accounts.provider_keys import ProviderKey, origin_of, remove_provider_key, store_provider_key
from runguard.accounts.queries import ADMIN_KEY_PREFIX, GUARD_KEY_PREFIX, NAME_RULE, ProviderKeyRow, is_name
from runguard.accounts.reach import Reach
from runguard.keyring import NoKeyError
from runguard.policy import BaseUrl
from runguard.proxy.formats import PROVIDERS
from runguard.proxy.intended_provider import Credentials
from runguard.routing import is_placeholder
from runguard.services import Services
from runguard.web.api.stops import StrictBody
from runguard.web.api.upstream_addresses import account_address, app_addresses, upstream_names
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, invalid, not_found
from runguard.web.lenient import validate


def _bare_key(pasted: str) -> str:
    key = re.sub(r"(?i)^bearer\s+", "", pasted.strip().strip("\"'"))
    if not re.fullmatch(r"[!#-&(-\[\]-~]+", key) or key.startswith("$") or "***" in key:
        raise ValueError("paste the provider's whole key, with no spaces, quotes or line breaks in it")
    if key.startswith((GUARD_KEY_PREFIX, ADMIN_KEY_PREFIX)):
        raise ValueError("this is a RunGuard key. Give the key that the provider issued")
    return key


class NewProviderKey(StrictBody):
    key: Annotated[str, Field(max_length=4096), AfterValidator(_bare_key)]
    url: BaseUrl | None = Field(
        None, description="The only address that the key is sent to. Default: the upstream's present one."
    )


class ProviderKeyInfo(BaseModel):
    upstream: str
    origin: str = Field(description="Of the address that the key was stored for.")
    stored_at: datetime
    is_readable: bool = Field(description="False if this server lacks the secret key that encrypted it.")
    apps_elsewhere: list[str] = Field(
        description="Apps that cannot use it, since their upstream has another address."
    )


class ProviderKeyList(BaseModel):
    provider_keys: list[ProviderKeyInfo]


# The dashboard shares the next three.


def stored_keys(services: Services, reach: Reach) -> list[dict[str, Any]]:
    rows = services.keys.provider_keys(reach.account_id)
    return [_describe(services, reach, rows[name]) for name in sorted(rows)]


async def store(services: Services, caller: Caller, upstream: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Validate and store. Raises ApiError."""
    new, reach = validate(NewProviderKey, fields), caller.reach
    name = _spelt_as_known(upstream, upstream_names(services, reach))
    if not is_name(name):
        raise invalid("upstream", NAME_RULE)
    if new.url and is_placeholder(new.url):
        raise invalid("url", "this is a placeholder. Give the whole URL, or leave it out")
    secret = ProviderKey(new.key, new.url or _present_address(services, reach, name))
    refuse_anothers_key(secret)
    try:
        row = await services.keys.change(
            store_provider_key, services.keyring, caller.acting_at(services.clock()), name, secret
        )
    except NoKeyError as error:
        raise ApiError(503, "secret_key_missing", str(error)) from None
    return _describe(services, reach, row)


async def remove(services: Services, caller: Caller, upstream: str) -> None:
    """Raises ApiError."""
    stored = list(services.keys.provider_keys(caller.reach.account_id))
    if (name := _spelt_as_known(upstream, stored)) not in stored:
        raise not_found("This account stores no key for that upstream.")
    await services.keys.change(remove_provider_key, caller.acting_at(services.clock()), name)


def _spelt_as_known(typed: str, names: list[str]) -> str:
    typed = typed.strip()
    return typed if typed in names else next((name for name in names if name.lower() == typed.lower()), typed)


def _present_address(services: Services, reach: Reach, name: str) -> str:
    """An app's own address counts only where nothing else has the name, since an app's admin can change it."""
    earlier = services.keys.provider_keys(reach.account_id).get(name)
    if url := account_address(services, reach.account_id, name):
        return url
    urls = set(app_addresses(services, reach, name).values())
    if not urls:
        known = ", ".join(upstream_names(services, reach))
        raise invalid(
            "upstream", f"there is none of that name. Use one of {known}, or give its address as url"
        )
    url = min(urls)
    secret = services.provider_keys.open(earlier) if earlier else ProviderKey("", url)
    if secret is None or not all(map(secret.is_for, urls)):
        raise invalid(
            "url", "it is required, since this upstream has had more than one address in the apps' policies"
        )
    return url


def refuse_anothers_key(secret: ProviderKey) -> None:
    issuers = Credentials([(b"authorization", secret.key.encode())], "").issuers
    for provider in PROVIDERS.values():
        if provider.url == origin_of(secret.url) and (others := issuers - {provider.name}):
            raise invalid("key", f"it is a key for {min(others)}, and would be sent to {provider.name}")


def _describe(services: Services, reach: Reach, row: ProviderKeyRow) -> dict[str, Any]:
    secret, addresses = services.provider_keys.open(row), app_addresses(services, reach, row.upstream)
    return {
        "upstream": row.upstream,
        "origin": row.origin,
        "stored_at": row.stored_at,
        "is_readable": secret is not None,
        "apps_elsewhere": [app_id for app_id, url in addresses.items() if secret and not secret.is_for(url)],
    }


async def list_provider_keys(call: ApiCall) -> dict[str, Any]:
    return {"provider_keys": stored_keys(call.services, call.caller.reach)}


async def put_provider_key(call: ApiCall) -> dict[str, Any]:
    return await store(call.services, call.caller, call.path["upstream"], await call.json())


async def delete_provider_key(call: ApiCall) -> None:
    await remove(call.services, call.caller, call.path["upstream"])


_ALL, _ONE = "/api/account/provider-keys", "/api/account/provider-keys/{upstream}"

ENDPOINTS = [
    Endpoint("GET", _ALL, list_provider_keys, "List the stored provider keys", response=ProviderKeyList),
    Endpoint(
        "PUT", _ONE, put_provider_key, "Store a provider's key", body=NewProviderKey, response=ProviderKeyInfo
    ),
    Endpoint("DELETE", _ONE, delete_provider_key, "Remove a provider's key", status=204),
]
