"""Programs whose pins differ from ours get an environment of their own, under `.cache`."""

import fcntl
import subprocess
import sys


def ensure_environment(home, packages):
    """The `bin` folder of an environment in `home` with these packages, which are installed on first use."""
    home.mkdir(parents=True, exist_ok=True)
    stamp = home / "installed"
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != " ".join(packages):
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, home / "venv"], check=True)
            install = ["pip", "install", "--compile-bytecode", "--python", home / "venv/bin/python"]
            subprocess.run([*uv, *install, *packages], check=True)
            stamp.write_text(" ".join(packages))
    return home / "venv/bin"
