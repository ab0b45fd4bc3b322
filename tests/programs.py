"""Running other programs as a user would."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)


def succeed(*command, cwd):
    finished = run(*command, cwd=cwd)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout
