"""Several worker processes on one socket. A dead worker is replaced, and none outlives its parent."""

import logging
import multiprocessing
import signal
import sys
import threading
from socket import socket

from uvicorn import Config
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from runguard.common import metrics

log = logging.getLogger(__name__)


def supervise(config: Config, listener: socket) -> None:
    supervisor = _Supervisor(config, [listener])
    with metrics.shared_by_workers():
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        sys.exit(STARTUP_FAILURE)


def follow_parent() -> None:
    """In a worker: finish what is in flight and exit if the parent is killed, which frees the port."""

    def wait(parent: multiprocessing.process.BaseProcess) -> None:
        parent.join()
        log.error("The parent process has died, so this worker stops.")
        metrics.remove_shared_files()
        signal.raise_signal(signal.SIGTERM)

    if (parent := multiprocessing.parent_process()) is not None:
        threading.Thread(target=wait, args=[parent], daemon=True).start()


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        before = list(self.processes)
        super().keep_subprocess_alive()
        for process in before:
            if process not in self.processes:
                log.error("Worker %s has died (status %s) and is replaced.", process.pid, process.exitcode)

    def terminate_all(self) -> None:
        # While the parent holds the socket, new connections would hang in its queue instead of being refused.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()
