"""Encrypts the stored secrets again, with production's key."""

from runguard.db.database import Connection
from runguard.db.resealing import count_sealed, reseal
from runguard.keyring import KEY_FILE, Keyring
from runguard.settings import Settings

_NAMES = {
    "channels": "alert channels",
    "policy_urls": "policies' URLs",
    "account_policy_urls": "account policies' URLs",
    "provider_keys": "providers' keys",
}


def reseal_copy(settings: Settings, copy: Connection) -> list[str]:
    """Returns warnings about the secrets that production could not open."""
    keyring = Keyring(settings)
    opened = reseal(copy, keyring, keyring.key_ids())
    warnings = [
        f"No key here opens {count} of the {_NAMES.get(table, table)}. If they were made under another "
        "RUNGUARD_SECRET_KEY, add it to the servers' after a comma. Otherwise enter them again."
        for table, count in (count_sealed(copy) - opened).items()
    ]
    if opened.total() and settings.secret_key is None:
        warnings.append(
            "RUNGUARD_SECRET_KEY is not set, so only a server with this data folder can send alerts or use the "
            "policies' URLs and providers' keys. To change that, set it on every server, and start one of them "
            f"once with this folder's {KEY_FILE}."
        )
    return warnings
