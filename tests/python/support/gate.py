"""A model that the test can hold up, so that what is queued, running and batched is known and not a race."""

import threading

import numpy as np

import treadle
from support.threads import PATIENCE

SPECS = {"x": ("float32", (-1,))}
POISON = 666


def row(value):
    return np.array([value], np.float32)


class Gate:
    """`model` doubles its rows, and fails on POISON. `batches` lists what it has been given since the load."""

    def __init__(self, **options):
        self.batches = []
        self._entered = threading.Event()
        self._open = threading.Event()
        self._open.set()
        self.model = treadle.from_function(self.double, inputs=SPECS, outputs={"y": SPECS["x"]}, **options)
        self.batches.clear()

    def double(self, x):
        self.batches.append(x.tolist())
        self._entered.set()
        self._open.wait(PATIENCE)
        if POISON in x:
            raise ValueError("poisoned")
        return 2 * x

    def block(self):
        """Occupies the model's one lane with a request of 0, and returns its future."""
        self._open.clear()
        self._entered.clear()
        running = self.model.submit(row(0))
        assert self._entered.wait(PATIENCE)
        return running

    def open(self):
        self._open.set()

    def rows_run(self):
        return [value for batch in self.batches for value in batch]
