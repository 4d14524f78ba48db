"""Runs `lagproof rehearse` as a user would, and returns its JSON result."""

import json
import os
import subprocess
import sys
from pathlib import Path

# As in an activated venv, so that pods find its python3 and its servers.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])


def rehearse_once(*arguments, cwd, **more):
    """The JSON result, with the exit status and the terminal's text added."""
    command = [sys.executable, "-m", "lagproof", "rehearse", "--json", "-", *map(str, arguments)]
    more.setdefault("env", {**os.environ, "PATH": PATH})
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **more)
    if not done.stdout:
        raise RuntimeError(done.stderr)
    return {**json.loads(done.stdout), "status": done.returncode, "text": done.stderr}
