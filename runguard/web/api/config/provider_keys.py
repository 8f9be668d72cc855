"""A document's provider keys. One that is stored already, for the same address, is no change."""

from typing import Any

from runguard.accounts.audit import Actor
from runguard.accounts.provider_keys import (
    ProviderKey,
    open_provider_key,
    store_provider_key,
    stored_provider_keys,
)
from runguard.accounts.queries import NAME_RULE, is_name
from runguard.db.database import Connection
from runguard.policy import Policy, PolicyError
from runguard.proxy.formats import PROVIDERS
from runguard.routing import is_placeholder
from runguard.services import Services
from runguard.web.api.config.parts import Part
from runguard.web.api.config.plan import HIDDEN, MOST_MISTAKES, Change, Mistakes, Path, Plan
from runguard.web.api.provider_keys import NewProviderKey, refuse_anothers_key
from runguard.web.api.upstream_addresses import account_address, destination_of
from runguard.web.errors import ApiError, invalid
from runguard.web.lenient import snake_case, validate


class ProviderKeyWriter:
    def __init__(
        self,
        connection: Connection,
        services: Services,
        actor: Actor,
        plan: Plan,
        mistakes: Mistakes,
        part: Part,
    ) -> None:
        self._connection, self._services, self._actor = connection, services, actor
        self._plan, self._mistakes, self._part = plan, mistakes, part
        self._stored = stored_provider_keys(connection, actor.account_id)

    def write(self) -> None:
        path, names = ("account", "provider_keys"), set()
        for typed, sent in self._mistakes.members(
            path, self._part.sent["provider_keys"], "openai: ${NAME}"
        ).items():
            name = typed.lower() if typed.lower() in PROVIDERS else typed
            if not is_name(name) or name in names:
                self._mistakes.add(
                    (*path, typed), "it is a duplicate. Keep one" if name in names else NAME_RULE
                )
                continue
            names.add(name)
            try:
                self._write((*path, typed), name, sent if isinstance(sent, dict) else {"key": sent})
            except ApiError as error:
                self._mistakes.add_refusal((*path, typed), error)
            if len(self._mistakes) >= MOST_MISTAKES:
                break

    def _write(self, path: Path, name: str, sent: dict[str, Any]) -> None:
        row, keyring = self._stored.get(name), self._services.keyring
        if is_placeholder(str(sent.get("key"))):
            if row is None or len(sent) > 1:
                raise invalid("key", f"{HIDDEN} only keeps a stored key as it is. Give the key as ${{NAME}}")
            return
        new = validate(NewProviderKey, self._mistakes.fields(path, sent, ("key", "url")))
        old = open_provider_key(keyring, row) if row else None
        # A key follows only an address that the file gives, and never one that somebody set on the server.
        url = new.url or self._address_in_file(name) or (old.url if old else None)
        if url is None and row is None:
            url = account_address(self._services, self._actor.account_id, name)
        if url is None or is_placeholder(url):
            fix = "Check the upstream's name, add it to the account's upstreams, or give key and url below the name"
            raise invalid("url", f"the address that this key is for is not known. {fix}")
        if old and old.key == new.key and old.is_for(url):
            return
        refuse_anothers_key(secret := ProviderKey(new.key, url))
        store_provider_key(self._connection, keyring, self._actor, name, secret)
        is_moved = old is not None and not old.is_for(url)
        title = f"provider key {name}{', for another address' if is_moved else ''}"
        self._plan.changes.append(Change(None, path, title, "change" if row else "add"))

    def _address_in_file(self, name: str) -> str | None:
        setting = f"{name}_upstream" if name in PROVIDERS else "upstreams"
        policy = self._part.sent.get("policy")
        sent = policy.items() if isinstance(policy, dict) else ()
        named = {snake_case(key): value for key, value in sent if snake_case(key) == setting}
        try:
            found = destination_of(self._services, Policy(named), name) if named else None
        except PolicyError:  # it is among the policy's mistakes
            return None
        return None if found is None or is_placeholder(found.url) else found.url
