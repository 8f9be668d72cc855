"""The metadata with every table in it, for code that goes through them all."""

from importlib import import_module
from pkgutil import iter_modules

import runguard.store
from runguard.store import customer_caps  # noqa: F401  (it has tables of its own)
from runguard.store.tables import metadata

__all__ = ["metadata"]

for _module in iter_modules(runguard.store.__path__):
    if _module.name.endswith("_tables"):
        import_module(f"runguard.store.{_module.name}")
