"""State in Redis or Redis Cluster."""
