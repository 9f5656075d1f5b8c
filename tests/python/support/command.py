"""The `treadle` command, in a process of its own."""

import importlib.util
import json
import os
import pathlib
import subprocess
import sys

import treadle
from support.backends import Unavailable

PACKAGES = pathlib.Path(treadle.__file__).parents[1]
STANDIN = pathlib.Path(__file__).parents[2] / "standin"


def command_line(*arguments, flavour=None):
    """As pip's entry point runs it. With a `flavour`, that stand-in for TensorRT is installed on simulated cards."""
    script = f"import sys; sys.path[:0] = [{str(PACKAGES)!r}, {str(STANDIN)!r}]\n"
    if flavour:
        if not importlib.util.find_spec("_standin"):
            raise Unavailable("the C++ tests were not built")
        script += f"import treadle, fake_tensorrt; fake_tensorrt.install({flavour!r})\n"
    script += "from _treadle_command import main; sys.exit(main())"
    return [sys.executable, "-c", script, *map(os.fspath, arguments)]


def command(*arguments, status=0, flavour=None, environment=None, cwd=None):
    """Returns the finished process, having checked its status, and that a success is silent."""
    done = subprocess.run(
        command_line(*arguments, flavour=flavour),
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=100,
        env=os.environ | (environment or {}),
        cwd=cwd,
    )
    assert done.returncode == status, done.stderr + done.stdout
    assert status != 0 or not done.stderr
    return done


def results(*arguments, **how):
    return json.loads(command(*arguments, "--json", **how).stdout)


def complaint(*arguments, status=2, **how):
    """What it said as it failed, which must be one line."""
    (line,) = command(*arguments, status=status, **how).stderr.splitlines()
    assert line.startswith("treadle: ")
    return line
