"""Follows the tutorial from its first command to its last, on a server that has never run before."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.backends import require_program
from tests.support.servers import ProcessServer, environment

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
END_OF_BLOCK = "--- end of block ---\n"


def steps(page):
    """Each block as a command, with what the page says that it prints."""
    found = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if language == "text":
            found[-1][1] = code
        else:
            found.append([f"cat > agent.py <<'EOF'\n{code}EOF\n" if language == "python" else code, ""])
    return found


def test_every_command_prints_what_the_page_says(tmp_path):
    require_program("curl")
    # What `make run` would have installed.
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").write_text(f'PATH="{Path(sys.executable).parent}:$PATH"')
    with ProcessServer(data_dir=tmp_path / "data") as server:
        page = PAGE.replace("http://127.0.0.1:8000", server.url)
        # A slow test machine must not make the agent fail open.
        (start, _), *rest = steps(page.replace("RunGuard()", "RunGuard(deadline=60)"))
        assert start == "make run\n"
        done = subprocess.run(
            ["sh", "-eu", "-c", "".join(f"{command}echo {END_OF_BLOCK}" for command, _ in rest)],
            cwd=tmp_path,
            env=environment(**server.settings),
            capture_output=True,
            text=True,
            timeout=280,
        )
    assert done.returncode == 0, done.stderr
    assert done.stdout.split(END_OF_BLOCK)[:-1] == [printed for _, printed in rest]
