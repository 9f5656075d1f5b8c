"""A server's threads run audio of many lengths through one engine."""

import by_hand
import numpy as np
from trial import from_threads, inputs, main, with_treadle

LEAST, MOST = (1, 1, 16000), (1, 1, 960000)
REQUESTS = inputs(*[(1, 1, 16000 * seconds) for seconds in (1, 60, 4, 30)])


class BuffersForEachCall(by_hand.Worker):
    def run(self, x: np.ndarray) -> np.ndarray:
        old = self.x, self.y
        self.x, self.y = (int(by_hand.check(by_hand.cuda.cuMemAlloc(x.nbytes))) for _ in old)
        for address in old:
            by_hand.cuda.cuMemFree(address)
        return super().run(x)


def load() -> by_hand.Engine:
    by_hand.use_primary_context()
    return by_hand.Engine(LEAST, MOST)


def one_worker_for_all() -> None:
    worker = BuffersForEachCall(load())
    from_threads(worker, [worker] * 4, REQUESTS, rounds=100)


def mended() -> None:
    engine = load()
    workers = [by_hand.Worker(engine) for _ in REQUESTS]
    from_threads(workers[0], workers, REQUESTS, rounds=100)


def treadle() -> None:
    model = with_treadle(LEAST, MOST)
    from_threads(model, [model] * 4, REQUESTS, rounds=10)


main(one_worker_for_all, mended, treadle)
