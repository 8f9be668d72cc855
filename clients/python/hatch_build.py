"""Builds the client's distribution from the source that it shares with the server's.

It leaves out `runguard/__init__.py`. On its own the client then lies in a namespace package, and beside the
server it replaces none of the server's own files.
"""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

HERE = Path(__file__).resolve().parent
# A source archive, known by its PKG-INFO, carries its own copy of what a checkout has two folders up.
ROOT = HERE if (HERE / "PKG-INFO").exists() else HERE.parents[1]
CLIENT = "runguard/client"


class ReadVersion(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["version"] = runpy.run_path(str(ROOT / CLIENT / "_version.py"))["__version__"]


class IncludeSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["force_include"][str(ROOT / CLIENT)] = CLIENT
        if self.target_name == "wheel":
            build_data["extra_metadata"][str(ROOT / "LICENSE")] = "LICENSE"
        else:
            build_data["force_include"][str(ROOT / "LICENSE")] = "LICENSE"
