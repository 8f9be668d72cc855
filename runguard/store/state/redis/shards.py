"""Keys are spread over shards. A shard is a `{tag}`, so on a cluster one script may touch all of its keys."""

SHARDS = 64
PREFIXES = [f"rg:{{{shard:02}}}:" for shard in range(SHARDS)]


def place(key: str) -> tuple[int, str]:
    """The shard of a key that ends in hex digits, and that shard's prefix."""
    shard = int(key[-4:], 16) % SHARDS
    return shard, PREFIXES[shard]


def claim_key(key: str, visited_prefix: str, is_cluster: bool) -> str:
    """Where an idempotency key is claimed. On a cluster, a script can reach only the shard that it visits."""
    return f"{visited_prefix if is_cluster else place(key)[1]}c:{key}"
