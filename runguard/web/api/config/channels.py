"""A document's alert channels. One is known by its kind and its name, and none is ever deleted."""

import contextlib
from dataclasses import replace
from typing import Any

from cryptography.fernet import InvalidToken

from runguard.accounts.audit import Actor
from runguard.alerts import channel_changes
from runguard.alerts.base import Target
from runguard.alerts.channel_queries import MAX_CHANNELS, SealedChannel, list_channels
from runguard.alerts.kinds import KINDS
from runguard.alerts.owners import Account, Owner
from runguard.alerts.sending.transport import parse_url
from runguard.db.database import Connection
from runguard.keyring import Keyring, Sealed
from runguard.routing import is_placeholder
from runguard.web.api.channels import NewChannel
from runguard.web.api.config.parts import Part
from runguard.web.api.config.plan import HIDDEN, Change, Mistakes, Path, Plan
from runguard.web.errors import ApiError
from runguard.web.lenient import validate

_SECRETS = ("url", "routing_key")


def own_channels(connection: Connection, owner: Owner) -> list[SealedChannel]:
    whose = "account" if isinstance(owner, Account) else "app"
    return [
        (channel, sealed) for channel, sealed in list_channels(connection, owner) if channel.owner == whose
    ]


def exported_channels(connection: Connection, owner: Owner) -> list[dict[str, str]]:
    return [
        {"kind": channel.kind, "name": channel.name}
        | {field.name: HIDDEN for field in KINDS[channel.kind].form}
        for channel, _ in own_channels(connection, owner)
    ]


class ChannelWriter:
    def __init__(
        self,
        connection: Connection,
        keyring: Keyring,
        actor: Actor,
        plan: Plan,
        mistakes: Mistakes,
        part: Part,
    ) -> None:
        self._connection, self._keyring, self._actor = connection, keyring, actor
        self._plan, self._mistakes, self._part = plan, mistakes, part
        self._owner: Owner = part.app or Account(actor.account_id)
        self._unclaimed = own_channels(connection, self._owner)
        self._named: set[tuple[str, str]] = set()

    def write(self) -> None:
        path, sent = (*self._part.path, "channels"), self._part.sent["channels"]
        if not isinstance(sent, list) or len(sent) > MAX_CHANNELS:
            self._mistakes.add(
                path, f"it must be a list of at most {MAX_CHANNELS}, each beginning with - kind:"
            )
            return
        for index, entry in enumerate(sent):
            place = (*path, str(index))
            try:
                self._write(place, self._mistakes.fields(place, entry, list(NewChannel.model_fields)))
            except ApiError as error:
                self._mistakes.add_refusal(place, error)
        self._plan.notes.extend(
            f"{_title(channel.kind, channel.name)} of {self._part.title} is not in the file, and stays."
            for channel, _ in self._unclaimed
        )

    def _write(self, path: Path, fields: dict[str, Any]) -> None:
        kind, name = str(fields.get("kind")).strip().lower(), fields.get("name") or ""
        alike = [stored for stored in self._unclaimed if (stored[0].kind, stored[0].name) == (kind, name)]
        hidden = [is_placeholder(str(fields[secret])) for secret in _SECRETS if secret in fields]
        if any(hidden):
            if alike and all(hidden):
                self._unclaimed.remove(alike[0])
            else:
                fix = "Give each of its secrets as ${NAME}, or leave out those that it does not need"
                self._mistakes.add(
                    path, f"{HIDDEN} only keeps all the secrets of a channel that exists. {fix}"
                )
            return
        new = validate(NewChannel, fields)
        if not name or len(alike) > 1 or (kind, name) in self._named:
            self._mistakes.add(
                path, f"give it a name that no other {kind} channel has, so that it is found again"
            )
            return
        self._named.add((kind, name))
        url = new.url or KINDS[kind].default_url or ""
        host, new_secret = parse_url(url).raw_host or "", KINDS[kind].new_secret
        old = self._open(alike[0][1]) if alike else None
        if new_secret is None:
            target = Target(url, new.routing_key or "")
        elif old is not None:
            target = replace(old, url=url)
        else:
            target = Target(url, new_secret())
            self._plan.notes.append(
                f"{_title(kind, name)} of {self._part.title} gets a signing secret, which is not shown here. "
                "To get one for its receiver, rotate it on the Alerts page."
            )
        arguments = (self._connection, self._actor, self._owner)
        if alike:
            self._unclaimed.remove(alike[0])
            if target == old:
                return
            channel_changes.redirect_channel(*arguments, alike[0][0], host, self._keyring.seal(target))
        elif not channel_changes.create_channel(
            *arguments, kind, name, host, self._keyring.seal(target), self._actor.at
        ):
            self._mistakes.add(
                path, f"{self._part.title} has {MAX_CHANNELS} channels already. Delete one first"
            )
        self._plan.changes.append(
            Change(self._part.app_id, path, _title(kind, name), "change" if alike else "add")
        )

    def _open(self, sealed: Sealed) -> Target | None:
        if sealed.key_id in self._keyring.key_ids():
            with contextlib.suppress(InvalidToken):
                return self._keyring.open(sealed, Target)
        return None


def _title(kind: str, name: str) -> str:
    return f"{kind} channel {name or '(no name)'}"
