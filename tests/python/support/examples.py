"""The programs under examples/, run as their users run them."""

import contextlib
import importlib
import os
import pathlib
import re
import subprocess
import sys
from unittest import mock

import numpy as np

import treadle
from support.threads import wait_until

FOLDER = pathlib.Path(__file__).resolve().parents[3] / "examples"


def _launch(start, script, arguments, variables, **how):
    folders = [pathlib.Path(treadle.__file__).parents[1], os.getenv("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(folder) for folder in folders if folder)}
    command = [sys.executable, *([FOLDER / script] if script.endswith(".py") else ["-m", script]), *arguments]
    return start(list(map(str, command)), env=environment | variables, text=True, **how)


def run(script, *arguments, **variables):
    return _launch(subprocess.run, script, arguments, variables, capture_output=True, timeout=240)


def start(script, *arguments, **how):
    return _launch(subprocess.Popen, script, arguments, {}, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **how)


def output_of(script, *arguments, **variables):
    """What it printed, having checked that it ended well and silently."""
    result = run(script, *arguments, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@contextlib.contextmanager
def serving(script, *arguments, announces, log, **variables):
    """Runs a server or a module until the block ends. Gives the process, and the port that `announces` matched."""
    with log.open("w") as output:
        process = _launch(subprocess.Popen, script, arguments, variables, stdout=output, stderr=output)
    try:
        wait_until(lambda: process.poll() is not None or re.search(announces, log.read_text()))
        assert process.poll() is None, log.read_text()
        yield process, int(re.search(announces, log.read_text())[1])
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def module(example, name):
    with mock.patch.object(sys, "path", [str(FOLDER / example), *sys.path]):
        return importlib.import_module(name)


def constant(name, values):
    """A node for a `Net`."""
    array = np.asarray(values, np.float32)
    return f"{name} = Constant<value = float{list(array.shape)} {{{', '.join(f'{v:f}' for v in array.flat)}}}>()"
