"""Real Redis and Postgres for the tests: containers where Docker runs, else local binaries."""

import contextlib
import functools
import glob
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import psycopg
import pytest
import redis

ROOT = Path(__file__).parents[2]
_FOLDERS = [str(ROOT / ".cache/servers/bin"), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]


def free_port():
    """A free port below the ephemeral range, so that no outgoing connection takes it meanwhile."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 12_000
        with contextlib.suppress(OSError):
            for needed in (port, port + 10_000):  # a cluster node's bus listens on the second
                socket.create_server(("127.0.0.1", needed)).close()
            return port


def wait_until(condition, seconds=60, what="the condition"):
    """Poll another process until it gets there, and return the truthy value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up on {what} after {seconds} s")
        time.sleep(0.02)
    return value


def find_program(name):
    return shutil.which(name, path=os.pathsep.join([*_FOLDERS, os.environ.get("PATH", "")]))


def require_program(name):
    """Its path. Without it the test is skipped, loudly, or under CI fails."""
    if path := find_program(name):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not installed, and CI may not skip the tests that need it")
    pytest.skip(f"{name} is not installed")


@functools.cache
def docker_runs():
    return (
        bool(shutil.which("docker"))
        and subprocess.run(["docker", "info"], capture_output=True).returncode == 0
    )


class LocalServer:
    """A process of our own, which can be stopped, frozen and started again on the same port and data."""

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="runguard-test-"))
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = self.launch(stdout=log, stderr=log, cwd=self.folder)

        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return self.answers()

        wait_until(is_up, what=type(self).__name__)

    def stop(self):
        if self.process is not None and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def kill(self):
        self._signal_all(signal.SIGKILL)
        self.process.wait(60)

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        parent = psutil.Process(self.process.pid)
        parent.suspend()  # so that it starts no child meanwhile
        for process in (*parent.children(recursive=True), parent):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


class LocalRedis(LocalServer):
    stop_signal = signal.SIGTERM

    def __init__(self, *options):
        self.program = require_program("redis-server")
        super().__init__()
        self.options = options
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def launch(self, **popen):
        command = [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return subprocess.Popen([*command, "--databases", "1024", *self.options], **popen)

    def client(self):
        return redis.Redis(port=self.port, host="127.0.0.1", protocol=2, retry=None)

    def run(self, *command):
        with self.client() as client:
            return client.execute_command(*command)

    def answers(self):
        with contextlib.suppress(redis.RedisError), self.client() as client:
            return client.ping()
        return False


@contextlib.contextmanager
def redis_cluster(*options, size=3, spares=0):
    """The nodes of a real cluster. The first `size` share the slots evenly, and the spares hold none."""
    with contextlib.ExitStack() as stack:
        nodes = [
            stack.enter_context(LocalRedis("--cluster-enabled", "yes", *options))
            for _ in range(size + spares)
        ]
        for n, node in enumerate(nodes):
            node.run("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
            if n < size:
                node.run("CLUSTER", "ADDSLOTSRANGE", 16384 * n // size, 16384 * (n + 1) // size - 1)
        for node, other in itertools.combinations(nodes, 2):
            node.run("CLUSTER", "MEET", "127.0.0.1", other.port)

        def has_joined(node):
            info = node.run("CLUSTER", "INFO").decode().split()
            return {"cluster_state:ok", "cluster_slots_ok:16384", f"cluster_known_nodes:{len(nodes)}"} <= {
                *info
            }

        wait_until(lambda: all(map(has_joined, nodes)), what="the cluster")
        yield nodes


class LocalSentinel(LocalRedis):
    def __init__(self, *lines):
        super().__init__()
        (self.folder / "sentinel.conf").write_text(
            "\n".join([f"port {self.port}", "bind 127.0.0.1", *lines, ""])
        )

    def launch(self, **popen):
        return subprocess.Popen([self.program, self.folder / "sentinel.conf", "--sentinel"], **popen)


class SentinelGroup:
    """A primary, its replica and their sentinels. `primary` and `replica` are the roles that they began with."""

    service = "runguard"

    def __init__(self, primary, replica, sentinels):
        self.primary, self.replica, self.sentinels = primary, replica, sentinels
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in sentinels)
        self.url = f"redis+sentinel://{hosts}/{self.service}"

    def wait_for_replica(self):
        """Until it has all that the primary holds now."""
        with self.primary.client() as client:
            client.publish("written", "")  # WAIT covers only what came before this client's own last write
            wait_until(lambda: client.wait(1, 1000), what="replication")

    def fail_over(self, sentinel=0):
        """Have a sentinel promote the replica now, whatever state the primary is in, and wait until it has."""

        def has_begun():
            try:
                return self.sentinels[sentinel].run("SENTINEL", "FAILOVER", self.service)
            except redis.ResponseError as error:
                return "INPROG" in str(error)

        # No vote can split here, so nothing is gained by giving up on a slow failover.
        self.sentinels[sentinel].run("SENTINEL", "SET", self.service, "failover-timeout", 60_000)
        wait_until(has_begun, what="a failover")
        self.wait_for_promotion(sentinel)

    def wait_for_promotion(self, sentinel=0):
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        wait_until(
            lambda: int(self.sentinels[sentinel].run(*question)[1]) == self.replica.port, what="promotion"
        )


@contextlib.contextmanager
def redis_sentinel(*options, sentinels=3, down_after_ms=60_000):
    """A SentinelGroup. It fails over by itself once the primary has been silent for `down_after_ms`."""
    service = SentinelGroup.service
    options = ("--repl-diskless-sync-delay", "0", *options)
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(LocalRedis(*options))
        replica = stack.enter_context(LocalRedis(*options, "--replicaof", "127.0.0.1", str(primary.port)))
        wait_until(lambda: replica.run("INFO")["master_link_status"] == "up", what="the replica")
        lines = (
            f"sentinel monitor {service} 127.0.0.1 {primary.port} {sentinels // 2 + 1}",
            f"sentinel down-after-milliseconds {service} {down_after_ms}",
            f"sentinel failover-timeout {service} 3000",  # a split vote is repeated after twice this
        )
        watchers = [stack.enter_context(LocalSentinel(*lines)) for _ in range(sentinels)]

        def knows_all(sentinel):
            with sentinel.client() as client:
                client.execute_command("SENTINEL", "DEBUG", "PUBLISH-PERIOD", 200)  # they meet sooner
                links = [each.get("master-link-status") for each in client.sentinel_slaves(service)]
                return links == ["ok"] and len(client.sentinel_sentinels(service)) == sentinels - 1

        wait_until(lambda: all([*map(knows_all, watchers)]), what="the sentinels")
        group = SentinelGroup(primary, replica, watchers)
        group.wait_for_replica()
        yield group


class LocalPostgres(LocalServer):
    stop_signal = signal.SIGINT

    def __init__(self, *options):
        self.bin = Path(require_program("initdb")).resolve().parent
        super().__init__()
        self.options = options
        self.url = f"postgresql://runguard@127.0.0.1:{self.port}/postgres"
        self.user = {}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        initdb = [
            self.bin / "initdb",
            "-D",
            "data",
            "-U",
            "runguard",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        locale = "--locale=en_US.UTF-8" if psutil.MACOS else "--locale=C.UTF-8"
        subprocess.run([*initdb, locale], cwd=self.folder, check=True, capture_output=True, **self.user)

    def launch(self, **popen):
        command = [
            self.bin / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-F",
        ]
        return subprocess.Popen([*command, *self.options], **popen, **self.user)

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False


@contextlib.contextmanager
def shared_redis():
    """The URL of a Redis with 1,024 databases."""
    if docker_runs():
        from testcontainers.redis import RedisContainer

        with RedisContainer("redis:7-alpine").with_command("redis-server --databases 1024") as container:
            yield f"redis://{container.get_container_host_ip()}:{container.get_exposed_port(6379)}/0"
    else:
        with LocalRedis() as server:
            yield server.url


@contextlib.contextmanager
def shared_postgres():
    """The URL of a Postgres whose user may create databases."""
    if docker_runs():
        from testcontainers.postgres import PostgresContainer

        with PostgresContainer("postgres:17", driver=None) as container:
            yield container.get_connection_url()
    else:
        with LocalPostgres() as server:
            yield server.url


def new_database(postgres_url):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_url.rpartition('/')[0]}/{name}"
