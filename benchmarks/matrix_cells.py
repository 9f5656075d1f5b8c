"""Measures the matrix's cells: Treadle through each interface, and then the peers in the same process."""

import contextlib
import functools
import itertools
import json
import os
import pathlib
import platform
import re
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import by_hand
import engines
import matrix_peers as peers
import networks
import numpy as np
import serving_load
import torch
from journal import Steps
from matrix_works import BURST_PERCENTS, CALLERS, CLIP, ON_CARD, Work
from plans import plan, requests_for
from serving_servers import Launcher, Server
from timing import SECONDS, Result, bursts, calling, cpp_senders, cpp_threads, python_threads, stream, tasks

import treadle

COMMAND = (sys.executable, "-m", "treadle")
LOAD_LIMIT = 60
BURST_SECONDS = 2 * SECONDS
SENDERS = 8
SERVERS = os.environ.get("BENCHMARK_PEERS")


def machine(steps: Steps) -> None:
    def describe() -> dict[str, Any]:
        return {
            "card": torch.cuda.get_device_name(),
            "cores": len(os.sched_getaffinity(0)),
            "tensorrt": treadle._tensorrt.find().version(),
            "torch": torch.__version__.partition("+")[0],
            "python": platform.python_version(),
            "cell_seconds": SECONDS,
        }

    steps("description", 0, describe)
    steps("limits", 0, peers.machine_limits, 30)


def host_memory(figure: str = "VmRSS") -> int:
    """In MiB."""
    return int(re.search(rf"{figure}:\s+(\d+)", pathlib.Path("/proc/self/status").read_text())[1]) >> 10


def with_costs(model: treadle.Model, measure: Callable[[], Result]) -> dict[str, float]:
    """Adds what explains a rate: the rows a batch, and this process's CPU time a request."""
    before, cpu = model.stats(), time.process_time()
    result = measure()
    grown = {name: max(1, value - before[name]) for name, value in model.stats().items()}
    cpu_us = (time.process_time() - cpu) * 1e6 / grown["requests"]
    return result._asdict() | {"rows": grown["rows"] / grown["batches"], "cpu_us": cpu_us, "host": host_memory()}


@contextlib.contextmanager
def launching(peers: str | None = None) -> Iterator[Launcher]:
    with tempfile.TemporaryDirectory() as folder, Launcher(peers and pathlib.Path(peers), pathlib.Path(folder)) as own:
        yield own


class Cells:
    """One work's. One thread."""

    def __init__(self, work: Work, steps: Steps) -> None:
        self.work, self.steps = work, steps
        self.requests: list[by_hand.Request] = []
        self.answer: list[np.ndarray] = []
        #: For the interfaces that have no curve in the plot.
        self.few_callers = [count for count in work.callers if count in CALLERS]

    def measure(self) -> None:
        self.steps("in process", 0, self.in_process, LOAD_LIMIT)
        self.steps("by hand", 0, self.by_hand, LOAD_LIMIT)
        for way, stage in {"isolated": self.isolated, "HTTP": self.served, "the command": self.command}.items():
            if way in self.work.ways:
                self.steps(f"all of {way}", 0, stage, LOAD_LIMIT)
        if self.work.servers and SERVERS:
            self.steps("other servers", 0, self.other_servers, 3 * LOAD_LIMIT)

    @functools.cached_property
    def module(self) -> torch.nn.Module:
        with torch.device("cuda"):
            network = getattr(networks, self.work.source)
            return network(fused=True) if network is networks.ResNet50 else network()

    @functools.cached_property
    def inputs(self) -> tuple[treadle.TensorSpec, ...]:
        """The first stage sets this, unless its process failed."""
        with self.load() as model:
            return model.inputs

    def load(self, **options: Any) -> treadle.Model:
        if self.work.example is None:
            return treadle.load(plan(self.work.source), **options)
        dtype, shape = self.work.example
        example = torch.rand(shape) if dtype == "float32" else torch.randint(256, shape, dtype=torch.uint8)
        return treadle.from_torch(self.module, example)

    def need_requests(self) -> list[by_hand.Request]:
        self.requests = self.requests or requests_for(types.SimpleNamespace(inputs=self.inputs), self.work.requests)
        return self.requests

    def in_process(self) -> None:
        work, before, start = self.work, by_hand.card_memory(), time.perf_counter()
        with self.load() as model:
            figures = {"load_seconds": time.perf_counter() - start, "card": by_hand.card_memory() - before}
            print(*(line for line in str(model).splitlines() if "graphs" in line), sep="\n", flush=True)
            self.inputs = model.inputs
            requests = self.need_requests()
            self.answer = list(model(*requests[0]))
            figures["bytes_in"] = sum(array.nbytes for array in requests[0])
            figures["bytes_out"] = sum(array.nbytes for array in self.answer)
            self.steps("sizes", 0, lambda: figures)
            cpp_threads(model, requests, max(work.callers), seconds=SECONDS / 2)  # The pools grow.

            def cells(way: str, counts: Any, measure: Callable[[int], Result]) -> None:
                for count in counts if way in work.ways else ():
                    self.steps(way, count, functools.partial(with_costs, model, functools.partial(measure, count)))

            cells("C++", work.callers, lambda count: cpp_threads(model, requests, count))
            cells("threads", work.callers, lambda count: python_threads(calling(model, requests), count))
            cells("asyncio", self.few_callers, lambda count: tasks(model.submit, requests, count))
            cells("map", [1], lambda _: stream(model.map(itertools.cycle(requests))))
            if ON_CARD[0] in work.ways:
                on_card = [(torch.from_numpy(image).cuda(),) for (image,) in requests]
                cells(ON_CARD[0], (64, 128), lambda count: cpp_threads(model, on_card, count))
                cells(ON_CARD[1], (64, 128), lambda count: python_threads(calling(model, on_card), count))
            self.bursts("bursts", lambda due: cpp_senders(model, requests, SENDERS, BURST_SECONDS, due))

    def bursts(self, way: str, measure: Callable[[list[float]], Result]) -> None:
        """Capacity is Treadle's best closed-loop rate from C++."""

        def cell(percent: int) -> dict[str, float]:
            capacity = max(self.steps.done["C++", count].get("rate", 0) for count in self.work.callers)
            offered = capacity * percent / 100
            return measure(bursts(offered, BURST_SECONDS))._asdict() | {"offered": offered}

        for percent in BURST_PERCENTS if self.work.bursts else ():
            self.steps(way, percent, functools.partial(cell, percent))

    def by_hand(self) -> None:
        work, steps, requests = self.work, self.steps, self.need_requests()
        engine = engines.TensorRT(plan(work.source)) if work.example is None else engines.PyTorch(self.module)
        streams = {work.best_rows: (2, 4) if work.best_rows > 1 else (work.graphs // 2, work.graphs)}
        steps("ceiling", 0, lambda: {"rate": by_hand.ceiling(engine, requests[0], streams)}, LOAD_LIMIT)
        has_batch_axis = work.example is None and any(-1 in spec.shape for spec in self.inputs)
        for kind in ("graphs", "graphs, own caches") if has_batch_axis else ("graphs",):
            steps(f"by hand: {kind}", 0, functools.partial(self.with_graphs, engine, kind), LOAD_LIMIT)
        if work.rows:
            steps("by hand: batches", 0, functools.partial(self.with_batches, engine), LOAD_LIMIT)
        if work.example is None:
            if len(work.callers) > len(CALLERS):
                lock = calling(by_hand.locked(by_hand.Worker(engine.context(), requests[0])), requests)
                self.peer_cells("threads: one lock", (1, 128), functools.partial(python_threads, lock))
            engine.save_kernels()

    def peer_cells(self, way: str, counts: Any, measure: Callable[[int], Result]) -> None:
        for count in counts if way.partition(":")[0] in self.work.ways else ():
            self.steps(way, count, functools.partial(measure, count))

    def with_graphs(self, engine: Any, kind: str) -> None:
        work, requests, cells = self.work, self.requests, self.peer_cells
        graphs = peers.make_workers(engine, requests[0], 1, work.graphs, own_caches=kind != "graphs")
        self.steps(f"agreement of {kind}", 0, lambda: self.check(graphs[0](*requests[0])))

        def executor(count: int) -> Result:
            with peers.in_executor(graphs[:count]) as call:
                return tasks(call, requests, count)

        few = sorted({count for count in (*work.callers, 4, work.graphs) if count <= work.graphs})
        cells(f"C++: {kind}", few, lambda count: peers.graphs_from_cpp(graphs[:count], requests))
        cells(f"threads: {kind}", few, lambda count: python_threads(by_hand.per_thread(graphs, requests), count))
        cells(f"asyncio: {kind}", [count for count in (1, 8, 32) if count <= 8 or not work.rows], executor)
        cells(f"map: {kind}", [1], lambda _: stream(peers.pipelined(graphs[:8], itertools.cycle(requests))))
        cells(f"map: {kind}, in threads", [1], lambda _: stream(peers.in_threads(graphs, itertools.cycle(requests))))
        self.bursts(f"bursts: {kind}", lambda due: peers.graphs_from_cpp(graphs, requests, BURST_SECONDS, due))

    def with_batches(self, engine: Any) -> None:
        work, requests, cells = self.work, self.requests, self.peer_cells
        workers = {rows: peers.make_workers(engine, requests[0], rows, peers.BATCHER_THREADS) for rows in work.rows}

        def up_to(most: int) -> None:
            kind, many = f"batcher of {most}", [count for count in work.callers if count in (8, 32, 64, 128)]
            cells(f"map: {kind}", [1], lambda _: stream(peers.pipelined(workers[most], itertools.cycle(requests))))
            batcher = peers.GreedyBatcher({rows: own for rows, own in workers.items() if rows <= most})
            cells(f"threads: {kind}", many, lambda count: python_threads(calling(batcher, requests), count))
            cells(f"asyncio: {kind}", self.few_callers[1:], lambda count: tasks(batcher.submit, requests, count))

        for most in work.rows[1:]:
            up_to(most)

    def check(self, answer: Any) -> None:
        """Raises unless `answer` is the one that Treadle gave in this process."""
        if not self.answer:
            raise RuntimeError("Treadle gave none to compare with")
        for theirs, ours in zip(answer, self.answer, strict=True):
            np.testing.assert_allclose(theirs, ours, atol=0.02 * np.abs(ours).max())

    def isolated(self) -> None:
        requests = self.need_requests()
        with self.load(isolated=True) as model:
            cpp_threads(model, requests, max(self.few_callers), seconds=SECONDS / 2)
            for count in self.few_callers:
                measure = functools.partial(python_threads, calling(model, requests), count)
                self.steps("isolated", count, functools.partial(with_costs, model, measure))

    def served(self) -> None:
        path = plan(self.work.source)
        with launching() as launcher:
            server = launcher.treadle_on(path)
            server.wait_until_ready()
            self.server_cells(server, path.stem, self.inputs[0].name, "", self.few_callers)

    def other_servers(self) -> None:
        """They start together, to save minutes, and are idle but for their turn."""
        with launching(SERVERS) as launcher:
            servers = [getattr(launcher, kind)(self.work.source, *setup) for kind, setup, _ in self.work.servers]
            for server in servers:
                server.wait_until_ready()
            for server, (_, _, counts) in zip(servers, self.work.servers, strict=True):
                self.server_cells(server, "net", "image", f": {server.kind}, {server.setup}", counts)

    def server_cells(self, server: Server, model: str, input_name: str, kind: str, counts: Sequence[int]) -> None:
        inputs = {input_name: self.need_requests()[0][0]}
        post = server.post(model, inputs)
        answer = np.frombuffer(serving_load.answer_to(post), np.float32)
        self.steps(f"agreement of HTTP{kind}", 0, lambda: self.check([answer[None]]))

        def over_http(count: int, seconds: float) -> Result:
            serving_load.flood_http(post, count, 0.1)  # To warm up, as h2load does by itself.
            return serving_load.flood_http(post, count, seconds).answers()

        over_grpc = functools.partial(serving_load.over_grpc, server.port + 1, model, inputs, answer.nbytes)
        for count, way in itertools.product(counts, server.protocols):
            load = over_http if way == "HTTP" else over_grpc
            self.steps(way + kind, count, functools.partial(load, count, SECONDS * (1 + count // 512)))

    def command(self) -> None:
        arguments = ["bench", plan(self.work.source), "--json", "--seconds", str(SECONDS)]
        arguments += ["--callers", ",".join(map(str, self.few_callers))]
        output = subprocess.run([*COMMAND, *arguments], stdout=subprocess.PIPE, check=True)
        for row in json.loads(output.stdout)["treadle"]:
            result = functools.partial(Result, row["rate"], row["median_ms"] / 1e3, row["p99_ms"] / 1e3)
            self.steps("the command", row["callers"], result)


def grow(steps: Steps, what: str, usual: int, run: Callable[[int], object], adds: bool = False) -> None:
    """The seconds, and the most memory beyond what was held before either, at the usual size and at ten times that.

    With `adds`, the larger run goes on from the smaller, and their times are summed.
    """
    host, card = host_memory(), by_hand.card_memory()

    def cell(size: int) -> dict[str, float]:
        pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        start = time.perf_counter()
        run(size)
        took = time.perf_counter() - start + (steps.done[what, usual]["took"] if adds and size > usual else 0)
        return {"took": took, "host": host_memory("VmHWM") - host, "card": by_hand.card_memory() - card}

    for size in (usual, 10 * usual):
        steps(what, size, functools.partial(cell, size), LOAD_LIMIT)


def many_models(steps: Steps) -> None:
    """Fifty copies of MNIST, each loaded by itself; every caller goes round them all."""
    path, models = plan("mnist"), []

    def load_up_to(count: int) -> None:
        models.extend(treadle.load(path) for _ in range(count - len(models)))

    def going_round(calls: list[Any], threads: int) -> Result:
        return python_threads(lambda thread: lambda count: calls[(thread + count) % len(calls)](*request), threads)

    grow(steps, "load", 5, load_up_to, adds=True)
    load_up_to(50)
    (request,) = requests_for(models[0], 1)
    for count in CALLERS:
        steps("C++", count, functools.partial(cpp_threads, models, [request], count))
        steps("threads", count, functools.partial(going_round, models, count))
    workers = [by_hand.GraphWorker(engines.TensorRT(path).context(), request) for _ in models]
    for count in (1, 4, 8, 16):
        steps("C++: graphs", count, functools.partial(peers.graphs_from_cpp, workers[:count], [request]))
        steps("threads: graphs", count, functools.partial(going_round, list(map(by_hand.locked, workers)), count))


def growth(steps: Steps) -> None:
    with treadle.load(plan("ultraface")) as model:
        (request,) = requests_for(model, 1)
        grow(steps, "futures", 100, lambda count: [f.result() for f in [model.submit(*request) for _ in range(count)]])
    with treadle.load(plan("mnist")) as model:
        (request,) = requests_for(model, 1)
        grow(steps, "map", 5000, lambda count: sum(1 for _ in model.map(itertools.repeat(request, count))))
    with contextlib.ExitStack() as stack:
        module, calls = networks.ClipClassifier().cuda(), {}
        for megabytes, width in ((10, 52), (100, 512)):
            clip = np.ones((*CLIP[1][:-1], width), np.float32)
            model = stack.enter_context(treadle.from_torch(module, torch.from_numpy(clip), batch=False, lanes=1))
            calls[megabytes] = functools.partial(model, clip)
        grow(steps, "clips", 10, lambda megabytes: [calls[megabytes]() for _ in range(32)])
