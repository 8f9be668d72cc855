"""`on_store_failure: local`: deciding from memory while the state store is away, and writing that back."""
