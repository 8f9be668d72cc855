"""Encrypts the alert channels again, with production's key."""

import contextlib

from cryptography.fernet import InvalidToken

from runguard.alerts import channel_queries as channels
from runguard.alerts.keyring import KEY_FILE, Keyring
from runguard.db.database import Connection
from runguard.move.postgres import count_channels
from runguard.settings import Settings


def reseal(settings: Settings, copy: Connection) -> list[str]:
    """Returns warnings about the channels that production could not open."""
    keyring, opened = Keyring(settings), 0
    for channel_id, sealed in channels.sealed_with(copy, keyring.key_ids()).items():
        with contextlib.suppress(InvalidToken):
            channels.replace_sealed(copy, channel_id, keyring.seal(keyring.open(sealed)))
            opened += 1
    warnings = []
    if unopened := count_channels(copy) - opened:
        warnings.append(
            f"No key here opens {unopened} of the alert channels. If they were made under another "
            "RUNGUARD_SECRET_KEY, add it to the servers' after a comma. Otherwise create them again."
        )
    if opened and settings.secret_key is None:
        warnings.append(
            "RUNGUARD_SECRET_KEY is not set, so only a server with this data folder can send alerts. To change "
            f"that, set it on every server, and start one of them once with this folder's {KEY_FILE}."
        )
    return warnings
