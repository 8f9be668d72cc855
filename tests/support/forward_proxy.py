"""A company's forward proxy, on loopback. It resolves nothing: every name leads to the same port on loopback."""

import base64
import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import quote, urlsplit

PASSWORD = "pr0xy/p@ss"
_LOGIN = f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}"


class ForwardProxy(socketserver.ThreadingTCPServer):
    """`asked` has the method and the target of each connection's first request."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.asked = []
        self.url = f"http://ann:{quote(PASSWORD, safe='')}@127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        method, target, _ = self.rfile.readline().decode().split()
        lines = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
        self.server.asked.append((method, target))
        if (login := f"Proxy-Authorization: {_LOGIN}") not in lines:
            self.wfile.write(b"HTTP/1.1 407 Who is it?\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            return
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        with socket.create_connection(("127.0.0.1", url.port)) as onward, contextlib.suppress(OSError):
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                path = url._replace(scheme="", netloc="").geturl()
                head = [
                    f"{method} {path} HTTP/1.1",
                    *(line for line in lines if line != login),
                    "Connection: close",
                ]
                onward.sendall("\r\n".join([*head, "", ""]).encode())
            other = {onward: self.connection, self.connection: onward}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)
