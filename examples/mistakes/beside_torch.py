"""An engine in a process where PyTorch uses the card too. It stays loaded until the process exits."""

import atexit

import by_hand
from trial import Call, inputs, main, report, verdict, with_treadle

SHAPE = (1, 1, 8, 64, 64)


def use_torch() -> None:
    import torch

    ones = torch.ones(64, 64, device="cuda" if torch.cuda.is_available() else "cpu")
    assert (ones @ ones).sum().item() == 64**3


def in_turn(model: Call) -> Call:
    (x,) = inputs(SHAPE)
    expected = model(x)
    use_torch()
    report([verdict(model(x), expected)])
    return model


def second_context() -> Call:
    use_torch()
    context = by_hand.push_new_context()
    # As pycuda.autoinit does. Python runs this before it frees globals.
    atexit.register(by_hand.cuda.cuCtxDestroy, context)
    return in_turn(by_hand.Worker(by_hand.Engine(SHAPE, SHAPE)))


def mended() -> Call:
    use_torch()
    by_hand.use_primary_context()
    return in_turn(by_hand.Worker(by_hand.Engine(SHAPE, SHAPE)))


def treadle() -> Call:
    use_torch()
    return in_turn(with_treadle(SHAPE, SHAPE))


MODEL = main(second_context, mended, treadle)
