"""Programs whose pins differ from ours get an environment of their own, under `.cache`."""

import fcntl
import os
import subprocess
import sys

# The machine's proxy is for installing packages. No server or client under test may inherit it.
_PROXIES = {name: os.environ.pop(name) for name in list(os.environ) if name.lower().endswith("_proxy")}
# Nor may anything send spans to the machine's collector.
for _name in [name for name in os.environ if name.startswith("OTEL_")]:
    del os.environ[_name]


def installer_environment():
    return os.environ | _PROXIES


def ensure_environment(home, packages):
    """The `bin` folder of an environment in `home` with these packages, which are installed on first use."""
    home.mkdir(parents=True, exist_ok=True)
    stamp = home / "installed"
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != " ".join(packages):
            uv = [sys.executable, "-m", "uv", "--quiet"]
            create = ["venv", "--clear", "--relocatable"]  # it must still work once the checkout has moved
            subprocess.run([*uv, *create, "--python", sys.executable, home / "venv"], check=True)
            install = ["pip", "install", "--compile-bytecode", "--python", home / "venv/bin/python"]
            subprocess.run([*uv, *install, *packages], check=True, env=installer_environment())
            stamp.write_text(" ".join(packages))
    return home / "venv/bin"
