"""Live state: sessions, counters, holds and halts. `failover.Stores` chooses where a commit goes."""
