"""The server beside Triton and mosec, on a GPU. `python serving.py PEERS_FOLDER [fp32] [uint8] [trivial]`."""

import pathlib
import sys
import tempfile

import numpy as np
import serving_work
from serving_load import answer_of, over_grpc, over_http
from serving_servers import Launcher, Server
from timing import report

# The best of each peer's (workers, batch size, delay in ms) for one connection and for many, from a wider search.
TRITON = {"fp32": [(4, 32, 0), (8, 32, 0)], "uint8": [(4, 16, 3)], "trivial": [(1, 32, 0), (8, 32, 0)]}
MOSEC = {"fp32": [(1, 1, 1), (8, 32, 1)], "uint8": [(4, 16, 3)], "trivial": [(1, 1, 1), (4, 16, 1)]}
CONNECTIONS = {"fp32": (1, 128), "uint8": (128,), "trivial": (1, 128)}


def measure(server: Server, work: str, expected: np.ndarray, scratch: pathlib.Path) -> None:
    server.wait_until_ready()
    np.testing.assert_allclose(answer_of(server, work), expected, atol=0.02 * np.abs(expected).max())
    for protocol, load in (("HTTP", over_http), ("gRPC", over_grpc)):
        for connections in CONNECTIONS[work]:
            unbatched = server.setup.startswith("1 workers")
            if (server.kind, protocol) == ("mosec", "gRPC") or (unbatched and connections > 1):
                continue
            result = load(server, work, connections, scratch)
            report(
                f"{work}, {protocol}, {connections}",
                server.kind,
                server.setup,
                result,
                f"{server.host_mebibytes()} MiB",
            )


def ceiling(work: str) -> None:
    import by_hand

    by_hand.ceiling(by_hand.PyTorch(serving_work.resnet()), (serving_work.request_of(work),), {32: (4,), 64: (2, 4)})


def main(peers: str, *works: str) -> None:
    works = works or tuple(CONNECTIONS)
    print("Requests/s (median and p99 in ms), and host memory.")
    with tempfile.TemporaryDirectory() as folder:
        scratch = pathlib.Path(folder)
        launcher = Launcher(pathlib.Path(peers), scratch)
        try:
            answers = {}
            # Each by itself, as a model times its batches while it loads.
            for work in works:
                server = launcher.treadle(work)
                server.wait_until_ready()
                answers[work] = answer_of(server, work)
                measure(server, work, answers[work], scratch)
                launcher.stop_all()
            if "uint8" in works:
                ceiling("uint8")
            # The peers start together, to save minutes, and are idle but for their turn.
            others = [(work, launcher.triton(work, *setup)) for work in works for setup in TRITON[work]]
            others += [(work, launcher.mosec(work, *setup)) for work in works for setup in MOSEC[work]]
            for work, server in others:
                server.wait_until_ready()
                answer_of(server, work)
            for work, server in sorted(others, key=lambda pair: works.index(pair[0])):
                measure(server, work, answers[work], scratch)
        finally:
            launcher.stop_all()


if __name__ == "__main__":
    main(*sys.argv[1:])
