"""Reads the files of a server that runs in this process."""

import subprocess


def bytes_of(*paths):
    """Another process reads them, because closing a file drops every lock that this one's SQLite holds on it.

    The next command to open the database would then reset its shared memory, and kill the tests with SIGBUS.
    """
    assert paths
    return subprocess.run(["cat", *paths], capture_output=True, check=True).stdout
