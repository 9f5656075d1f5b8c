"""The server beside Triton and mosec, on a GPU. `python serving.py PEERS_FOLDER [fp32] [uint8] [trivial]`."""

import contextlib
import os
import pathlib
import sys
import tempfile
import traceback
from collections.abc import Iterator

import numpy as np
import serving_work
from serving_load import answer_to, flood_http, over_grpc
from serving_servers import Launcher, Server
from timing import report

SECONDS = float(os.environ.get("SERVING_SECONDS", "2"))
CONNECTIONS = {"fp32": (1, 128), "uint8": (128,), "trivial": (1, 128)}
# Each peer's best (workers, batch size, delay in ms), from a wider search, and the connections that it was best for.
PEERS = [
    ("fp32", Launcher.triton, (4, 32, 0), (1, 128)),
    ("fp32", Launcher.triton, (8, 32, 0), (128,)),
    ("fp32", Launcher.mosec, (1, 1, 1), (1,)),
    ("fp32", Launcher.mosec, (8, 32, 1), (128,)),
    ("trivial", Launcher.triton, (8, 32, 0), (1, 128)),
    ("trivial", Launcher.mosec, (1, 1, 1), (1,)),
    ("trivial", Launcher.mosec, (4, 16, 1), (128,)),
    ("uint8", Launcher.triton, (4, 16, 3), (128,)),
    ("uint8", Launcher.mosec, (4, 16, 3), (128,)),
]


@contextlib.contextmanager
def going_on() -> Iterator[None]:
    """One failure is printed, and does not cost the other figures."""
    try:
        yield
    except Exception:
        traceback.print_exc(limit=-1)


def measure(server: Server, work: str, counts: tuple[int, ...], answers: dict[str, np.ndarray]) -> None:
    """Checks first that it answers as the first server did."""
    inputs = {"image": serving_work.request_of(work)}
    post = server.post("net", inputs)
    answer = np.frombuffer(answer_to(post), serving_work.OUTPUTS[work][0])
    expected = answers.setdefault(work, answer)
    np.testing.assert_allclose(answer, expected, atol=0.02 * np.abs(expected).max())
    for protocol in server.protocols:
        for connections in counts:
            with going_on():
                if protocol == "HTTP":
                    flood_http(post, connections, 0.2)  # To warm up, as h2load does by itself.
                    result = flood_http(post, connections, SECONDS).answers()
                else:
                    result = over_grpc(server.port + 1, "net", inputs, answer.nbytes, connections, SECONDS)
                memory = f"{server.host_mebibytes()} MiB"
                report(f"{work}, {protocol}, {connections}", server.kind, server.setup, result, memory)


def ceiling(work: str) -> None:
    import by_hand
    import engines

    by_hand.ceiling(engines.PyTorch(serving_work.resnet()), (serving_work.request_of(work),), {64: (2, 4)})


def main(peers: str, *works: str) -> None:
    works, answers = works or tuple(CONNECTIONS), {}
    print("Requests/s (median and p99 in ms), and host memory.")
    with tempfile.TemporaryDirectory() as folder, Launcher(pathlib.Path(peers), pathlib.Path(folder)) as launcher:
        # Each by itself, as a model times its batches while it loads.
        for work in works:
            with going_on():
                server = launcher.treadle(work)
                server.wait_until_ready()
                measure(server, work, CONNECTIONS[work], answers)
            launcher.stop_all()
        # The peers start together, to save minutes, and are idle but for their turn.
        others = [
            (start(launcher, work, *setup), work, counts) for work, start, setup, counts in PEERS if work in works
        ]
        for server, _, _ in others:
            with going_on():
                server.wait_until_ready()
        for server, work, counts in others:
            with going_on():
                measure(server, work, counts, answers)
        if "uint8" in works:
            ceiling("uint8")


if __name__ == "__main__":
    main(*sys.argv[1:])
