"""A web service's threads call models that live in one global object."""

import contextlib

import by_hand
from trial import from_threads, inputs, main, report, verdict, with_treadle

SHAPE = (1, 1, 320, 320)
REQUESTS = inputs(*[SHAPE] * 8)


def load() -> by_hand.Worker:
    by_hand.use_primary_context()
    return by_hand.Worker(by_hand.Engine(SHAPE, SHAPE))


def one_worker_for_all() -> None:
    worker = load()
    from_threads(worker, [worker] * 8, REQUESTS, rounds=250)


def no_current_context() -> None:
    worker = load()
    from_threads(worker, [worker.run], REQUESTS[:1])


def results_are_views() -> None:
    worker = load()
    expected = [worker(x) for x in REQUESTS]
    report(list(map(verdict, [worker.run(x) for x in REQUESTS], expected)))


def a_cuda_context_each_and_errors_ignored() -> None:
    by_hand.push_new_context()
    first = by_hand.Worker(by_hand.Engine(SHAPE, SHAPE))
    expected = [first(x) for x in REQUESTS]
    by_hand.push_new_context()
    _second = by_hand.Worker(by_hand.Engine(SHAPE, SHAPE, seed=1))
    answers = []
    for x in REQUESTS:
        with contextlib.suppress(RuntimeError):
            first.run(x)
        answers.append(first.host_y.reshape(SHAPE).copy())
    report(list(map(verdict, answers, expected)))


def mended() -> None:
    first = load()
    from_threads(first, [by_hand.Worker(first.engine) for _ in REQUESTS], REQUESTS, rounds=250)


def treadle() -> None:
    model = with_treadle(SHAPE, SHAPE)
    from_threads(model, [model] * 8, REQUESTS)


main(one_worker_for_all, no_current_context, results_are_views, a_cuda_context_each_and_errors_ignored, mended, treadle)
