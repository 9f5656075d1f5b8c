"""Scripts run in a Python of their own."""

import os
import pathlib
import subprocess
import sys
import textwrap

import treadle
from support.backends import Unavailable

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import treadle
from support import backends, nets
from support.threads import at_once, wait_until
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
"""


def run_script(*parts, backend=None, prelude=PRELUDE):
    """Runs the parts as one script, in which `backend` is the same back end as here."""
    if backend:
        prelude += f"backend = backends.make({backend.name!r})\n"
    folders = [pathlib.Path(__file__).parents[1], pathlib.Path(treadle.__file__).parents[1], os.getenv("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(folder) for folder in folders if folder)}
    del environment["ORT_DISABLE_TELEMETRY"]  # Treadle must see to that itself, or forked children hang.
    result = subprocess.run(
        [sys.executable, "-c", prelude + "\n".join(map(textwrap.dedent, parts))],
        env=environment,
        capture_output=True,
        text=True,
        timeout=90,
    )
    _, unavailable, reason = result.stderr.partition("support.backends.Unavailable: ")
    if unavailable:
        raise Unavailable(reason.strip())
    return result


def check_script(*parts, status=0, **how):
    """Returns what the script printed, having checked that it ended silently with `status`."""
    result = run_script(*parts, **how)
    assert (result.returncode, result.stderr) == (status, "")
    return result.stdout.strip()
