"""Where an upstream's name leads, for the account and for each of its apps."""

import contextlib

from runguard.accounts.policy_urls import SealedUrlError, open_url
from runguard.accounts.reach import Reach
from runguard.policy import Policy
from runguard.proxy.formats import PROVIDERS
from runguard.proxy.upstream import Destination, destination_for
from runguard.routing import is_placeholder
from runguard.services import Services
from runguard.web.errors import invalid


def upstream_names(services: Services, reach: Reach) -> list[str]:
    """The providers first."""
    keys = services.keys
    policies = [keys.account(reach.account_id).policy, *(app.policy for app in keys.apps(reach))]
    named = {name for policy in policies for name in policy.general.upstreams}
    return [*PROVIDERS, *sorted({*named, *services.settings.upstreams} - {*PROVIDERS})]


def account_address(services: Services, account_id: int, name: str) -> str | None:
    """By the account's policy, or else by the server's settings. Raises ApiError."""
    account = services.keys.account(account_id)
    if (destination := destination_of(services, account.policy, name)) is None:
        return None
    if destination.is_trusted or not is_placeholder(destination.url):
        return destination.url
    if (url := open_url(services.keyring, account.row.urls.get(destination.url))) is None:
        raise invalid("url", f"it is required, since this server cannot decrypt {destination.setting}")
    return url


def app_addresses(services: Services, reach: Reach, name: str) -> dict[str, str]:
    """By app id, for the apps that have such an upstream."""
    addresses = {}
    for app in services.keys.apps(reach):
        if found := destination_of(services, app.policy, name):
            with contextlib.suppress(SealedUrlError):
                addresses[app.app_id] = found.url if found.is_trusted else services.urls.open(app, found.url)
    return addresses


def destination_of(services: Services, policy: Policy, name: str) -> Destination | None:
    provider = PROVIDERS.get(name)
    return destination_for(
        services.settings, policy, provider or PROVIDERS["openai"], None if provider else name
    )
