"""Routes that carry no conversation."""
