"""Ids that RunGuard makes, and keys for ids that users chose."""

import random

from xxhash import xxh3_128_hexdigest


def new_id() -> str:
    """Unique, and no secret."""
    return random.getrandbits(96).to_bytes(12).hex()


def scoped_key(scope: str, name: str) -> str:
    """The scope, such as an app's uid, and a hash of the name."""
    return f"{scope}:{xxh3_128_hexdigest(name.encode('utf-8', 'surrogatepass'))}"
