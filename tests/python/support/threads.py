"""Running things at once."""

import concurrent.futures
import contextlib
import threading
import time

# For what should happen at once; long, as the machine may be busy.
PATIENCE = 30


def at_once(count, body):
    """Runs `body(i)` on `count` fresh threads that start together, and returns the results or raises an error."""
    start = threading.Barrier(count)

    def run(index):
        start.wait(PATIENCE)
        return body(index)

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


@contextlib.contextmanager
def looping(body):
    """Runs `body()` over and over on another thread during the block, and raises what it raises."""
    started, stop = threading.Event(), threading.Event()

    def loop():
        try:
            while not stop.is_set():
                body()
                started.set()
        finally:
            started.set()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(loop)
        try:
            started.wait()
            yield
        finally:
            stop.set()
        outcome.result()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
