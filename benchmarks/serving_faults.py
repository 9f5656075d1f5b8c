"""A real GPU fault through the server, under load. `python serving_faults.py` needs torch, cupy and grpcio."""

import concurrent.futures
import http.client
import itertools
import pathlib
import tempfile
import threading
import time
from collections.abc import Callable

import grpc
import numpy as np
from serving_load import GRPC_INFER, Arrays, grpc_message, post_of
from serving_servers import Launcher, Server
from timing import report

CALLERS = 16
FAR_PAST_THE_TABLE = {"index": np.array([1 << 40])}
NEIGHBOUR = "import torch, treadle\nmodel = treadle.from_torch(lambda x: 2 * x, torch.rand(1, 4).cuda())\n"

# Takes a model's name and inputs, and returns a reply that ends with the output, or None if the request was refused.
Call = Callable[[str, Arrays], bytes | None]


def http_caller(server: Server) -> Call:
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.connect()
    connection.auto_open = 0

    def call(model: str, inputs: Arrays) -> bytes | None:
        post = post_of(server.port, model, inputs)
        connection.request("POST", f"/v2/models/{model}/infer", post.body, post.headers)
        reply = connection.getresponse()
        body = reply.read()
        if reply.status != 200:
            print(f"HTTP {reply.status}: {body.decode()}")
        return body if reply.status == 200 else None

    return call


def grpc_caller(server: Server) -> Call:
    channel = grpc.insecure_channel(f"127.0.0.1:{server.port + 1}", [("grpc.use_local_subchannel_pool", 1)])
    states: list[grpc.ChannelConnectivity] = []
    channel.subscribe(states.append)
    infer = channel.unary_unary(GRPC_INFER)

    def call(model: str, inputs: Arrays) -> bytes | None:
        if grpc.ChannelConnectivity.READY in states[:-1]:
            raise ConnectionError(f"a gRPC connection was lost: {states}")
        try:
            return bytes(infer(grpc_message(model, inputs), timeout=60))
        except grpc.RpcError as error:
            print(f"gRPC {error.code().name}: {error.details()}")
            return None

    return call


def innocent(call: Call, number: int, done: threading.Event) -> list[float]:
    """When each of its answers came. All must be right."""
    times = []
    for count in itertools.count(number * 37):
        index, x = np.array([count % 1000]), np.full((1, 4), count, np.float32)
        model, inputs, expected = ("faulty_model", {"index": index}, index) if count % 2 else ("twice", {"x": x}, 2 * x)
        if not (call(model, inputs) or b"").endswith(expected.astype(np.float32).tobytes()):
            raise RuntimeError(f"an innocent request to {model} failed, or had a wrong answer")
        times.append(time.monotonic())
        if done.is_set():
            break
    return times


def probe(server: Server, done: threading.Event) -> list[tuple[float, bool]]:
    connection, probes = http.client.HTTPConnection("127.0.0.1", server.port), []
    while not done.wait(0.01):
        connection.request("GET", "/v2/health/ready")
        reply = connection.getresponse()
        reply.read()
        probes.append((time.monotonic(), reply.status == 200))
    return probes


def faults(server: Server) -> None:
    done, kinds = threading.Event(), (http_caller, grpc_caller)
    with concurrent.futures.ThreadPoolExecutor(CALLERS + 1) as pool:
        callers = [pool.submit(innocent, kinds[number % 2](server), number, done) for number in range(CALLERS)]
        probing = pool.submit(probe, server, done)
        try:
            call = http_caller(server)
            time.sleep(0.5)
            start = time.monotonic()
            if call("faulty_model", FAR_PAST_THE_TABLE) is not None:
                raise RuntimeError("the fault was answered")
            if call("twice", {"x": np.ones((1, 4), np.float32)}) is None:
                raise RuntimeError("the request after the fault was refused")
            report("from the fault to the next answer", f"{time.monotonic() - start:.1f} s")
            time.sleep(0.5)
        finally:
            done.set()
    answers = np.sort(np.concatenate([caller.result() for caller in callers]))
    report("right answers, with none refused and no connection closed", len(answers))
    for ready, run in itertools.groupby(probing.result(), lambda each: each[1]):
        times = [when for when, _ in run]
        inside = answers[(answers > times[0]) & (answers < times[-1])]
        silence = np.diff([times[0], *inside, times[-1]]).max()
        report(
            f"{'ready' if ready else 'not ready'} for {times[-1] - times[0]:.2f} s",
            f"{len(inside)} answers",
            f"none for {silence:.2f} s",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Launcher(None, pathlib.Path(folder)) as launcher:
        pathlib.Path(folder, "twice.py").write_text(NEIGHBOUR)
        running = launcher.treadle_on(
            pathlib.Path(__file__).resolve().with_name("faulty_model.py"), f"{folder}/twice.py"
        )
        running.wait_until_ready()
        faults(running)
        print(*(line for line in running.log.read_text().splitlines() if "worker" in line), sep="\n")
