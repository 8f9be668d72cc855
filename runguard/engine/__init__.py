"""The one place where decisions are made. It does no I/O and reads no clock."""

from runguard.engine.memory_session import MemorySession

__all__ = ["MemorySession"]
