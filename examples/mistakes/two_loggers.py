"""Two engines in one script, which stay loaded until it exits. exit_order.cpp does the same in C++."""

import by_hand
from trial import Call, inputs, main, report, verdict, with_treadle

SHAPES = [((1, 1, 240, 320), (2, 1, 240, 320)), ((1, 1, 224, 224), (8, 1, 224, 224))]


def twice_each(models: list[Call]) -> list[Call]:
    requests = inputs(*(least for least, _ in SHAPES))
    report([verdict(model(x), model(x)) for model, x in zip(models, requests, strict=True)])
    return models


def a_logger_each_and_runtimes_dropped() -> list[Call]:
    by_hand.use_primary_context()
    engines = [by_hand.Engine(*shapes, logger=by_hand.trt.Logger(by_hand.trt.Logger.WARNING)) for shapes in SHAPES]
    for engine in engines:
        del engine.runtime
    return twice_each([by_hand.Worker(engine) for engine in engines])


def mended() -> list[Call]:
    by_hand.use_primary_context()
    return twice_each([by_hand.Worker(by_hand.Engine(*shapes)) for shapes in SHAPES])


def treadle() -> list[Call]:
    return twice_each([with_treadle(*shapes) for shapes in SHAPES])


MODELS = main(a_logger_each_and_runtimes_dropped, mended, treadle)
