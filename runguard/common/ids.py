"""Ids that RunGuard makes, and keys for ids that users chose."""

import os

from xxhash import xxh3_128_hexdigest


def new_id() -> str:
    return os.urandom(12).hex()  # not `random`, which a plug-in may seed


def key_label(name: str | None, key_id: str) -> str:
    """A key for people. Its name alone would not do, since another key may have it too."""
    return f"{name} ({key_id})" if name else key_id


def scoped_key(scope: str, name: str) -> str:
    """The scope, such as an app's uid, and a hash of the name."""
    return f"{scope}:{xxh3_128_hexdigest(name.encode('utf-8', 'surrogatepass'))}"
