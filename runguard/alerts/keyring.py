"""Encrypts what a channel must keep secret."""

import base64
import contextlib
import os
import re
import secrets

import msgspec
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from runguard.alerts.base import Target
from runguard.alerts.channel_queries import Sealed
from runguard.settings import Settings

KEY_FILE = "secret.key"
UNKNOWN_KEY_MESSAGE = (
    "This server lacks the secret key that the channel was encrypted with, so its alerts wait for a server that "
    "has it. Set the same RUNGUARD_SECRET_KEY on every server, or create the channel again."
)
_SHORTEST_KEY = 32


class Keyring:
    """The keys of RUNGUARD_SECRET_KEY, then the generated one. The first encrypts, and all decrypt."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ciphers: dict[str, Fernet] = {}
        self._has_read_file = False
        if settings.secret_key is not None:
            setting = settings.secret_key.get_secret_value().strip()
            keys = [key.strip() for key in setting.split(",")]
            # If a part is too short to be a key, the setting is one key that contains a comma.
            for key in keys if min(map(len, keys)) >= _SHORTEST_KEY else [setting]:
                self._add(key)

    def key_ids(self) -> list[str]:
        if not self._has_read_file:  # another process may generate the key at any time
            with contextlib.suppress(OSError):
                path = self._settings.data_dir.expanduser() / KEY_FILE
                if whole_key := re.search(r"[0-9a-f]{64}", path.read_text(errors="replace")):
                    self._add(whole_key[0])
                    self._has_read_file = True
        return list(self._ciphers)

    def seal(self, target: Target) -> Sealed:
        """Raises SettingsError or OSError if a key is needed and cannot be saved."""
        if not self.key_ids():
            self._generate()
        key_id = self.key_ids()[0]
        return Sealed(key_id, self._ciphers[key_id].encrypt(msgspec.json.encode(target)).decode())

    def open(self, sealed: Sealed) -> Target:
        """The key must be one of `key_ids`. Raises InvalidToken if the text has been changed."""
        return msgspec.json.decode(self._ciphers[sealed.key_id].decrypt(sealed.token), type=Target)

    def _generate(self) -> None:
        # Processes that race each append a line, and all of them then use the first.
        with self._settings.data_file(KEY_FILE).open("ab", buffering=0) as file:
            file.write(f"{secrets.token_hex(32)}\n".encode())
            os.fsync(file.fileno())

    def _add(self, key: str) -> None:
        derived = HKDF(SHA256(), 40, None, b"runguard channels").derive(key.encode(errors="surrogateescape"))
        self._ciphers[derived[32:].hex()] = Fernet(base64.urlsafe_b64encode(derived[:32]))
