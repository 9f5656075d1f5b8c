"""An engine with a dynamic 5-D input and one profile, on two streams."""

import by_hand
from trial import from_threads, inputs, main, report, verdict, with_treadle

LEAST, MOST = (1, 1, 16, 16, 16), (4, 1, 96, 96, 96)
ONE_ROW = (1, *MOST[1:])
REQUESTS = inputs(ONE_ROW, ONE_ROW)


def load() -> list[by_hand.Worker]:
    by_hand.use_primary_context()
    engine = by_hand.Engine(LEAST, MOST)
    return [by_hand.Worker(engine), by_hand.Worker(engine)]


def side_by_side(workers: list[by_hand.Worker], uploads: int = 2) -> None:
    expected = [workers[0](x) for x in REQUESTS]
    verdicts = []
    for _ in range(50):
        for worker, x in zip(workers[:uploads], REQUESTS, strict=False):
            worker.upload(x)
        for worker in workers:
            worker.enqueue(ONE_ROW)
        verdicts += map(verdict, [worker.download(ONE_ROW) for worker in workers], expected)
    report(verdicts)


def one_context() -> None:
    first, second = load()
    second.context = first.context
    side_by_side([first, second])


def second_input_not_uploaded() -> None:
    side_by_side(load(), uploads=1)


def buffers_for_one_row() -> None:
    worker, _ = load()
    worker.allocate(ONE_ROW)
    worker.upload(REQUESTS[0])
    worker.enqueue(MOST)
    worker.download(ONE_ROW)
    print("the overrun went unnoticed")


def mended() -> None:
    """Two contexts on the one profile, which TensorRT 8.5 refused."""
    side_by_side(load())


def treadle() -> None:
    model = with_treadle(LEAST, ONE_ROW)
    from_threads(model, [model] * 2, REQUESTS, rounds=5)


main(one_context, second_input_not_uploaded, buffers_for_one_row, mended, treadle)
