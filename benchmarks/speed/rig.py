"""Starts what the benchmark needs, and ends it."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tests.support.backends import ROOT, LocalPostgres, LocalRedis, free_port, new_database, wait_until
from tests.support.servers import ProcessServer

Figures = dict[str, float]


class Rig(ExitStack):
    def __init__(self, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds
        self._postgres: LocalPostgres | None = None

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="runguard-bench-")))

    def redis(self) -> LocalRedis:
        return self.enter_context(LocalRedis())

    def runguard(self, redis: LocalRedis | None, **settings: Any) -> ProcessServer:
        """One worker: on that Redis and a new Postgres database, or else on SQLite."""
        if redis is not None:
            self._postgres = self._postgres or self.enter_context(LocalPostgres("-c", "shared_buffers=1GB"))
            settings |= {"redis_url": redis.url, "database_url": new_database(self._postgres.url)}
        return self.enter_context(
            ProcessServer(data_dir=self.folder(), store_timeout_seconds=None, **settings)
        )

    def uvicorn(self, app: str, *options: str, **environment: str) -> tuple[int, int]:
        command = [sys.executable, "-m", "uvicorn", app, "--no-access-log", "--log-level", "error", *options]
        return self.program(command, os.environ | environment)

    def program(self, command: Sequence[str | Path], environment: Mapping[str, str]) -> tuple[int, int]:
        """The port and the process id of a server that takes --host and --port."""
        port = free_port()
        command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(command, env=environment, cwd=ROOT, stdout=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.kill)

        def listens() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} has exited.")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens, 300, str(command[0]))
        return port, process.pid


def show(label: str, value: float, unit: str = "") -> None:
    print(f"  {label:<62}{value:>10,.{0 if value >= 100 else 2}f} {unit}", flush=True)
