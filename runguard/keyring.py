"""Encrypts the secrets that the database stores."""

import base64
import contextlib
import os
import re
import secrets
from typing import NamedTuple, TypeVar

import msgspec
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from runguard.settings import Settings, SettingsError

KEY_FILE = "secret.key"
_SHORTEST_KEY = 32

T = TypeVar("T")


class Sealed(NamedTuple):
    """Store it in columns named `key_id` and `sealed`, where `db/resealing.py` finds it."""

    key_id: str
    token: str


class NoKeyError(SettingsError):
    def __init__(self) -> None:
        super().__init__(
            "This server has no key to encrypt secrets with, and cannot save one in its data folder. "
            "Set RUNGUARD_SECRET_KEY."
        )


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

    def seal(self, secret: object) -> Sealed:
        """Takes anything that JSON can hold. Raises NoKeyError."""
        if not self.key_ids():
            try:
                self._generate()
            except (SettingsError, OSError):
                raise NoKeyError from None
        key_id = self.key_ids()[0]
        return Sealed(key_id, self._ciphers[key_id].encrypt(msgspec.json.encode(secret)).decode())

    def open(self, sealed: Sealed, kind: type[T]) -> T:
        """The key must be one of `key_ids`. Raises InvalidToken if the text has been changed."""
        return msgspec.json.decode(self._ciphers[sealed.key_id].decrypt(sealed.token), type=kind)

    def _generate(self) -> None:
        # Processes that race each append a line, and all of them then use the first.
        with self._settings.data_file(KEY_FILE).open("ab", buffering=0) as file:
            file.write(f"{secrets.token_hex(32)}\n".encode())
            os.fsync(file.fileno())

    def _add(self, key: str) -> None:
        # The label is part of every stored secret's key, so it cannot change.
        derived = HKDF(SHA256(), 40, None, b"runguard channels").derive(key.encode(errors="surrogateescape"))
        self._ciphers[derived[32:].hex()] = Fernet(base64.urlsafe_b64encode(derived[:32]))
