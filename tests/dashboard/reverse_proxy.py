"""A reverse proxy on loopback, which serves several servers under path prefixes."""

import asyncio
import socket
import threading

import aiohttp
from aiohttp import web
from yarl import URL

_PER_HOP = ("connection", "content-length", "transfer-encoding", "keep-alive")


class ReverseProxy:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.strays = []  # requests for a path under no prefix
        self.answered_posts = []
        self.link_is_clear = threading.Event()  # until it is set, the answers to POSTs are held back
        self.link_is_clear.set()
        self._mounts = {}

    def mount(self, prefix, target, strips=False, headers=()):
        self._mounts[prefix] = (target, strips, dict(headers))

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result(60)
        return self

    def __exit__(self, *_):
        self.link_is_clear.set()
        for ending in (self._runner.cleanup(), self._client.close()):
            asyncio.run_coroutine_threadsafe(ending, self._loop).result(60)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(60)
        self._loop.close()

    async def _start(self):
        self._client = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False)
        self._runner = web.ServerRunner(web.Server(self._forward), shutdown_timeout=1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()

    async def _forward(self, request):
        matches = [prefix for prefix in self._mounts if f"{request.path}/".startswith(f"{prefix}/")]
        if not matches:
            self.strays.append(request.path)
            return web.Response(status=404)
        prefix = max(matches, key=len)
        target, strips, added = self._mounts[prefix]
        path = "/" + request.raw_path.removeprefix(prefix).removeprefix("/") if strips else request.raw_path
        async with self._client.request(
            request.method,
            URL(target + path, encoded=True),
            headers=[*_end_to_end(request.headers), *added.items()],
            data=await request.read() or None,
            allow_redirects=False,
        ) as answer:
            body = await answer.read()
        if request.method == "POST":
            self.answered_posts.append(request.path)
            await asyncio.to_thread(self.link_is_clear.wait)
        return web.Response(status=answer.status, headers=_end_to_end(answer.headers), body=body)


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _PER_HOP]
