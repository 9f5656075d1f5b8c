"""One model and many callers on a GPU, beside the hand-written patterns. `python one_model.py [PART...]`."""

import functools
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import by_hand
import networks
import torch
from plans import IMAGE, plan, requests_for
from timing import SECONDS, calling, cpp_threads, python_threads, report, run_parts

import treadle

CALLERS = (1, 2, 4, 8, 16, 32, 64, 128)


def timed_load(load: Callable[[], treadle.Model]) -> treadle.Model:
    before, start = by_hand.card_memory(), time.perf_counter()
    model = load()
    seconds = time.perf_counter() - start
    own = int(model.stats()["card_bytes"]) >> 20
    report(
        "load",
        f"{seconds:.1f} s",
        f"{by_hand.card_memory() - before} MiB of the card, {own} in weights, arenas and buffers",
    )
    print(*(line for line in str(model).splitlines() if line.split()[0] in ("batching", "graphs")), sep="\n")
    return model


def map_rate(model: treadle.Model) -> float:
    results = model.map(itertools.cycle(requests_for(model, 64)))
    start = time.perf_counter()
    return sum(1 for _ in itertools.takewhile(lambda _: time.perf_counter() < start + SECONDS, results)) / SECONDS


def resnet(model: treadle.Model, engine: Any) -> None:
    requests = requests_for(model, max(CALLERS))
    report("callers", *CALLERS)
    report("Treadle, Python", *(python_threads(calling(model, requests), n) for n in CALLERS))
    report("Treadle, C++", *(cpp_threads(model, requests, n) for n in CALLERS))
    report("Treadle, one thread's map", map_rate(model))
    on_card = [(torch.from_numpy(image).cuda(),) for (image,) in requests[:64]]
    report(
        "Treadle, on the card, 64: Python, C++",
        python_threads(calling(model, on_card), 64),
        cpp_threads(model, on_card, 64),
    )
    model.close()

    by_hand.ceiling(engine, requests[0], {32: (2, 4), 64: (2, 3, 4)})
    few = CALLERS[:6]
    graphs = [by_hand.GraphWorker(engine.context(), requests[0]) for _ in range(max(few))]
    report("a graph per thread, Python", *(python_threads(by_hand.per_thread(graphs, requests), n).rate for n in few))
    report("a graph per thread, C++", *(by_hand.graphs_from_cpp(graphs[:n], requests).rate for n in few))
    if isinstance(engine, by_hand.TensorRT):
        plain = [functools.partial(by_hand.Worker.__call__, worker) for worker in graphs]
        report(
            "one lock (1, 8)", *(python_threads(calling(by_hand.locked(plain[0]), requests), n).rate for n in (1, 8))
        )
        report(
            "a context per thread (2, 8, 32)",
            *(python_threads(by_hand.per_thread(plain, requests), n).rate for n in (2, 8, 32)),
        )
        engine.save_kernels()
    else:
        greedy = by_hand.GreedyBatcher(engine, requests[0])
        report(
            "a greedy batcher (8, 32, 128)", *(python_threads(calling(greedy, requests), n).rate for n in (8, 32, 128))
        )


def resnet_tensorrt() -> None:
    path = plan("resnet")
    resnet(timed_load(lambda: treadle.load(path)), by_hand.TensorRT(path))


def resnet_torch() -> None:
    module = networks.ResNet50(fused=True).cuda()
    resnet(timed_load(lambda: treadle.from_torch(module, torch.rand(1, *IMAGE))), by_hand.PyTorch(module))


def resnet_uint8() -> None:
    module = networks.ResNet50(fused=True).cuda()
    with treadle.from_torch(module, torch.randint(256, (1, *IMAGE), dtype=torch.uint8)) as model:
        report("PyTorch, one thread's map", map_rate(model))
    with treadle.load(plan("resnet_uint8")) as model:
        report("TensorRT, one thread's map", map_rate(model))


def fixed_at_one(name: str) -> None:
    path, callers = plan(name), (1, 4, 8, 16, 32)
    with timed_load(lambda: treadle.load(path)) as model:
        requests = requests_for(model, max(callers))
        report("callers", *callers)
        report("Treadle, Python", *(python_threads(calling(model, requests), n) for n in callers))
        report("Treadle, C++", *(cpp_threads(model, requests, n) for n in callers))
    engine = by_hand.TensorRT(path)
    by_hand.ceiling(engine, requests[0], {1: (8, 16)})
    graphs = [by_hand.GraphWorker(engine.context(), requests[0]) for _ in range(max(callers))]
    report(
        "a graph per thread, Python", *(python_threads(by_hand.per_thread(graphs, requests), n).rate for n in callers)
    )
    report("a graph per thread, C++", *(by_hand.graphs_from_cpp(graphs[:n], requests).rate for n in callers))
    plain = by_hand.locked(functools.partial(by_hand.Worker.__call__, graphs[0]))
    report("one lock (8)", python_threads(calling(plain, requests), 8).rate)
    engine.save_kernels()


PARTS = {part.__name__: part for part in (resnet_tensorrt, resnet_torch, resnet_uint8)} | {
    name: functools.partial(fixed_at_one, name) for name in ("scrfd", "ultraface", "mnist")
}

if __name__ == "__main__":
    run_parts(PARTS, sys.argv[1:])
