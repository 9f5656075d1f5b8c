"""A lookup whose kernel trusts its index, so that a large one is an illegal access."""

import cupy
import numpy as np

import treadle

TABLE = cupy.arange(1000, dtype=cupy.float32)
LOOK_UP = cupy.ElementwiseKernel("int64 index, raw float32 table", "float32 value", "value = (&table[0])[index]")


def look_up(index: np.ndarray) -> np.ndarray:
    return LOOK_UP(cupy.asarray(index), TABLE).get()


model = treadle.from_function(look_up, inputs={"index": ("int64", (-1,))}, outputs={"value": ("float32", (-1,))})
