"""Runs the application under uvicorn, in one process or several."""

import contextlib
import gc
import json
import os
import signal
import socket
import sys
from dataclasses import dataclass

import uvicorn
from starlette.types import ASGIApp

from runguard.checks import installed_checks
from runguard.checks.budget import DEFAULT_APP_DAILY_USD
from runguard.checks.budget.prices import load_prices
from runguard.logs import configure_logging
from runguard.server.connection import LimitedConnection
from runguard.server.supervisor import follow_parent, supervise
from runguard.services import Services
from runguard.settings import Settings, SettingsError
from runguard.tracing import start_tracer

_YOUNG_OBJECTS = 20_000  # more than the requests in flight hold, so that they cause no collections
_BACKLOG = 2048
_KEEP_ALIVE_SECONDS = 75  # longer than clients and balancers keep theirs, so that they close first
# After SIGTERM, keep serving this long and tell clients to reconnect, so that no request is cut off.
_LAME_DUCK_SECONDS = 1
_OPEN_FILES = 65_536


@dataclass(frozen=True)
class _AppFactory:
    """Each worker process gets a copy, and builds its own application."""

    settings: Settings
    url: str

    def __call__(self) -> ASGIApp:
        from runguard.app import create_app

        configure_logging(self.settings)
        follow_parent()
        app = create_app(Services(self.settings, tracer=start_tracer()), self._welcome)
        load_prices()
        gc.freeze()  # objects built at start-up never need scanning again
        gc.set_threshold(_YOUNG_OBJECTS)
        return app

    def _welcome(self, guard_key: str, admin_key: str) -> None:
        body = json.dumps({"session_id": "hello", "tool_name": "search", "tool_args": "refund policy"})
        again = (
            f"curl -s {self.url}/api/guard -H 'X-RunGuard-Key: {guard_key}' -w ' %{{http_code}}\\n' "
            "-d session_id=$s -d tool_name=search -d tool_args=refunds"
        )
        print(
            f"""
Created the account "default" with the app "demo". Its keys are shown only this once:

  guard key (for agents):        {guard_key}
  admin key (for the dashboard): {admin_key}

Each app may spend ${DEFAULT_APP_DAILY_USD} a day by default. To change that, set budget.app_daily_usd
to an amount or to "unlimited" in its policy: {self.url}/apps/demo/policy#budget

Run this three times. The third call is refused as a loop:

  curl {self.url}/api/guard -H 'X-RunGuard-Key: {guard_key}' -w '\\n%{{http_code}}\\n' -d '{body}'

That session stays in its loop. To see 200, 200 and 409 again, this takes a new one each time:

  s=$(mktemp -u XXXXXXXX); for n in 1 2 3; do {again}; done

Then find the trip at {self.url}/ or in {self.url}/api/events. Both take the admin key.
""",
            flush=True,
        )


def serve(settings: Settings, host: str, port: int, workers: int) -> None:
    """Raises SettingsError or PluginError before anything has started."""
    configure_logging(settings)
    installed_checks()
    Services(settings)
    _allow_many_connections()
    listener = _listen(host, port)
    shown_host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    url = f"http://{shown_host}:{listener.getsockname()[1]}"
    print(f"RunGuard is at {url}", flush=True)
    settings = settings.model_copy(update={"public_url": settings.public_url or url})
    config = uvicorn.Config(
        _AppFactory(settings, url),
        factory=True,
        workers=workers,
        lifespan="on",
        http=LimitedConnection,
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=_LAME_DUCK_SECONDS,
        timeout_graceful_shutdown=settings.shutdown_seconds,
        timeout_worker_healthcheck=30,
    )
    if workers > 1:
        supervise(config, listener)
    else:
        # Uvicorn raises the signal again after its orderly stop. That is no failure, and an ordinary exit
        # would wait for any thread that is stuck on a frozen database.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: os._exit(0))
        uvicorn.Server(config).run(sockets=[listener])


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 open files would be reached by 500 proxied streams."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=_BACKLOG
        )
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise SettingsError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port."
        ) from None
