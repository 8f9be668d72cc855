"""The formats that `runguard replay` reads. A file is in the first one that recognises a record near its start."""

from runguard.replay.importers.base import Importer
from runguard.replay.importers.claude_code import ClaudeCodeLogs
from runguard.replay.importers.codex import CodexLogs
from runguard.replay.importers.otlp import Traces
from runguard.replay.importers.runs import Runs
from runguard.replay.importers.swe_agent import Trajectories

IMPORTERS: tuple[type[Importer], ...] = (ClaudeCodeLogs, CodexLogs, Traces, Trajectories, Runs)
