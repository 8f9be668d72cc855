"""The client is also installed without `runguard/__init__.py`, so it has a copy of the version."""

__version__ = "0.1.0"
