"""A program from npm, installed in the ignored cache with its own Node 24 and kept on loopback."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

HERE = Path(__file__).parent


class NpmProgram:
    def __init__(self, name, version, compiles=""):
        self.package, self.compiles = f"{name}@{version}", compiles
        self.folder = HERE.parents[2] / ".cache" / name
        self.node = [self.folder / "node/bin/node", "--require", HERE / "offline.js"]

    def install(self):
        print(f"\nInstalling {self.package} in .cache/{self.folder.name}; the first time takes minutes.")
        subprocess.run(["sh", HERE / "install.sh", self.folder, self.package, self.compiles], check=True)

    @contextmanager
    def serving(self, script, environment, home, ready_url):
        """Runs `script start` until the block ends, and yields the path of its log."""
        log = home / "output.log"
        environment = {
            "PATH": f"{self.node[0].parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": home,
            **environment,
        }
        with log.open("w") as output:
            process = subprocess.Popen(
                [*self.node, f"node_modules/{script}", "start"],
                cwd=self.folder,
                env={name: str(value) for name, value in environment.items()},
                stdout=output,
                stderr=output,
            )
        try:
            deadline = time.monotonic() + 600
            while not _answers(ready_url):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(1)
            yield log
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()
            process.wait()


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).is_success
    return False
