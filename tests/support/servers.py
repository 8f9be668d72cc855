"""A real RunGuard on loopback: in a thread with a clock that tests move, or as a process of its own."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict

import httpx
import uvicorn

from runguard.accounts import queries as accounts
from runguard.app import create_app
from runguard.db.database import Database
from runguard.services import Services
from runguard.settings import Settings
from tests.support import own_env  # noqa: F401 (it hides the machine's proxy)
from tests.support.backends import free_port, wait_until

# Whatever a test forgets to mock leads to a port of our own that accepts nothing.
_CLOSED = socket.socket()
_CLOSED.bind(("127.0.0.1", 0))
DEAD_URL = f"http://127.0.0.1:{_CLOSED.getsockname()[1]}"
# On a busy machine a healthy store can miss the real timeout, and then an answer is degraded. A test that
# silences a store waits for IMPATIENT instead.
PATIENT, IMPATIENT = {"store_timeout_seconds": 45}, {"store_timeout_seconds": 1.5}
_NO_INTERNET = {f"{provider}_upstream": DEAD_URL for provider in ("openai", "anthropic", "gemini")}
_NO_INTERNET["prices_url"] = ""
os.environ["RUNGUARD_PRICES_URL"] = ""  # for the tests that build their own Settings


class Clock:
    """Real time, plus what tests have added."""

    def __init__(self):
        self.offset = 0

    def __call__(self):
        return time.time() + self.offset

    def advance(self, seconds):
        self.offset += seconds


class TestApp:
    """One app with its keys. `http` sends the guard key, which reads nothing, and `admin` the admin key."""

    __test__ = False

    def __init__(self, url, app_id, key, admin_key):
        self.url, self.app_id, self.key, self.admin_key = url, app_id, key, admin_key
        self.http = _client(url, key)
        self.admin = _client(url, admin_key)

    def guard(self, session_id="s", **body):
        return self.http.post("/api/guard", json={"session_id": session_id, **body})

    def set_policy(self, **policy):
        self.admin.put(f"/api/apps/{self.app_id}/policy", json=policy).raise_for_status()

    def events(self, **filters):
        filters = {"app_id": self.app_id} | filters
        return self.admin.get("/api/events", params=filters).raise_for_status().json()["events"]

    def session(self, session_id="s"):
        answer = self.admin.get(f"/api/sessions/{session_id}", params={"app_id": self.app_id})
        return answer.raise_for_status().json()

    def trip(self, session_id="s", tool_name="search", tool_args="refund policy", **body):
        """Repeat one call until it is refused, and return that answer."""
        answers = [self.guard(session_id, tool_name=tool_name, tool_args=tool_args, **body) for _ in range(3)]
        assert [answer.status_code for answer in answers] == [200, 200, 409]
        return answers[-1].json()

    def close(self):
        self.http.close()
        self.admin.close()


class _PoolPerThread(httpx.BaseTransport):
    """A shared pool can take another thread's answer for a disconnect, and close that connection under it."""

    def __init__(self):
        limits = httpx.Limits(max_connections=None, keepalive_expiry=60)
        self._pools = defaultdict(lambda: httpx.HTTPTransport(verify=False, trust_env=False, limits=limits))

    def handle_request(self, request):
        return self._pools[threading.get_ident()].handle_request(request)

    def close(self):
        for pool in list(self._pools.values()):
            pool.close()


def _client(url, key):
    return httpx.Client(
        base_url=url,
        headers={"X-RunGuard-Key": key},
        timeout=60,
        trust_env=False,
        transport=_PoolPerThread(),
    )


class ThreadServer:
    """`settings` are the fields of runguard.settings.Settings; give at least `data_dir`."""

    def __init__(self, **settings):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.clock = Clock()
        defaults = {"redis_url": None, "database_url": None, "public_url": self.url}
        self.settings = Settings(**defaults | _NO_INTERNET | PATIENT | settings)
        self.services = Services(self.settings, self.clock)
        self._apps = []

    def __enter__(self):
        config = uvicorn.Config(
            create_app(self.services),
            log_config=None,
            lifespan="on",
            timeout_graceful_shutdown=2,
            timeout_keep_alive=75,
        )
        self._server = uvicorn.Server(config)

        async def serve():
            self._loop = asyncio.get_running_loop()
            await self._server.serve([self._listener])

        def run():
            with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
                runner.run(serve())

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started or not self._thread.is_alive(), what="the server")
        assert self._server.started
        return self

    def __exit__(self, *_):
        self.close_apps()
        self._server.should_exit = True
        self._thread.join(60)

    def run(self, coroutine):
        """Run a coroutine on the server's own event loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def new_app(self, app_id="shop", account=None, **policy):
        """An app, in a new account unless one is named."""

        def create(connection):
            now = self.clock()
            account_id = accounts.ensure_account(connection, account or uuid.uuid4().hex, now)
            accounts.create_app(connection, account_id, app_id, now)
            return account_id, accounts.create_key(connection, account_id, None, now)[0]

        account_id, admin_key = self.run(self.services.keys.change(create))
        if policy:  # before the guard key, so that another server which knows the key knows the policy
            with _client(self.url, admin_key) as admin:
                admin.put(f"/api/apps/{app_id}/policy", json=policy).raise_for_status()
        key, _ = self.run(self.services.keys.change(accounts.create_key, account_id, app_id, self.clock()))
        self._apps.append(TestApp(self.url, app_id, key, admin_key))
        return self._apps[-1]

    def close_apps(self):
        while self._apps:
            self._apps.pop().close()


def environment(**settings):
    """The environment for a `runguard` process with these settings and no others."""
    inherited = {
        name: value for name, value in os.environ.items() if "RUNGUARD" not in name and "BREAKER" not in name
    }
    settings = _NO_INTERNET | PATIENT | settings
    return inherited | {
        ("" if "breaker" in name else "RUNGUARD_") + name.upper(): str(value)
        for name, value in settings.items()
        if value is not None
    }


def run_cli(*arguments, **settings):
    command = [sys.executable, "-m", "runguard", *map(str, arguments)]
    return subprocess.run(command, env=environment(**settings), capture_output=True, text=True, timeout=120)


class ProcessServer:
    """`runguard serve` as a user runs it. `settings` become its environment; give at least `data_dir`."""

    def __init__(self, *arguments, program=(sys.executable, "-m", "runguard"), **settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = settings
        self._command = [*program, "serve", "--port", str(self.port), *arguments]
        os.makedirs(settings["data_dir"], exist_ok=True)
        self._output = os.path.join(settings["data_dir"], f"server-{self.port}")
        self._apps = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        for app in self._apps:
            app.close()
        self.stop(signal.SIGKILL)

    def start(self):
        with open(f"{self._output}.out", "ab") as stdout, open(f"{self._output}.err", "ab") as stderr:
            self.process = subprocess.Popen(
                self._command,
                env=environment(**self.settings),
                cwd=self.settings["data_dir"],
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        wait_until(self._answers, 120, "runguard serve")

    def stop(self, signal_number=signal.SIGTERM):
        """SIGKILL also reaches the workers."""
        if self.process.poll() is None:
            (os.killpg if signal_number == signal.SIGKILL else os.kill)(self.process.pid, signal_number)
        return self.process.wait(90)

    @property
    def stdout(self):
        with open(f"{self._output}.out") as file:
            return file.read()

    @property
    def log(self):
        with open(f"{self._output}.err") as file:
            return file.read()

    def new_app(self, app_id="shop", **policy):
        """Its admin key is written straight to the database, since the command takes seconds to start."""
        stores = {name: self.settings.get(name) for name in ("data_dir", "database_url")}
        with (
            contextlib.closing(Database(Settings(redis_url=None, **stores))) as database,
            database.transaction(write=True) as connection,
        ):
            account_id = accounts.ensure_account(connection, uuid.uuid4().hex, time.time())
            admin_key, _ = accounts.create_key(connection, account_id, None, time.time())
        with _client(self.url, admin_key) as admin:
            admin.post("/api/apps", json={"app_id": app_id}).raise_for_status()
            admin.put(f"/api/apps/{app_id}/policy", json=policy).raise_for_status()
            key = admin.post(f"/api/apps/{app_id}/keys").raise_for_status().json()["key"]
        return self.same_app(TestApp(self.url, app_id, key, admin_key))

    def same_app(self, app):
        """Another server's app, reached through this one."""
        self._apps.append(TestApp(self.url, app.app_id, app.key, app.admin_key))
        return self._apps[-1]

    def _answers(self):
        assert self.process.poll() is None, self.log
        try:
            return httpx.get(f"{self.url}/healthz", timeout=30, trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False
