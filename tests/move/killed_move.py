"""`runguard move`, which kills itself after a given call of a given function."""

import itertools
import os
import pkgutil
import signal
import sys

from runguard.cli import main

if __name__ == "__main__":
    owner_name, _, name = sys.argv[1].rpartition(".")
    owner, last_call, calls = pkgutil.resolve_name(owner_name), int(sys.argv[2]), itertools.count(1)
    original = getattr(owner, name)

    def fatal(*arguments, **options):
        result = original(*arguments, **options)
        if next(calls) == last_call:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, fatal)
    sys.argv[1:] = ["move"]
    main()
