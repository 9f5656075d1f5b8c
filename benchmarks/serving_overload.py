"""Ten times the callers that the queue holds, each of whom asks again at once. `python serving_overload.py`."""

import json
import pathlib
import tempfile
import urllib.request

import numpy as np
import psutil
from serving_load import flood_grpc, flood_http, post_of
from serving_servers import Launcher, Server
from timing import SECONDS, report

QUEUE = 32
MEMORY_LIMIT = 256 << 20
INPUTS = {"image": np.zeros((1, 3, 64, 64), np.uint8)}
# It sleeps, as a host does while its card works.
MODEL = """
import time, numpy, treadle

def run(image):
    time.sleep(0.002)
    return image.reshape(len(image), -1)[:, :1000].astype("f")

inputs, outputs = {"image": ("uint8", (-1, 3, 64, 64))}, {"output": ("float32", (-1, 1000))}
model = treadle.from_function(run, inputs=inputs, outputs=outputs, max_batch=8)
"""


def counts(server: Server) -> np.ndarray:
    """Of the requests answered and refused."""
    with urllib.request.urlopen(f"http://127.0.0.1:{server.port}/v2/models/net/stats") as reply:
        stages = json.load(reply)["model_stats"][0]["inference_stats"]
    return np.array([stages["success"]["count"], stages["fail"]["count"]])


def overload(server: Server) -> None:
    process = psutil.Process(server.process.pid)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + MEMORY_LIMIT,) * 2)
    for protocol in ("HTTP", "gRPC"):
        for callers in (QUEUE // 2, 10 * QUEUE, 10 * QUEUE):
            before = counts(server)
            if protocol == "HTTP":
                replies = flood_http(post_of(server.port, "net", INPUTS), callers, SECONDS).replies
            else:
                replies = flood_grpc(server.port + 1, "net", INPUTS, 4000, callers, SECONDS).replies
            answered, refused = counts(server) - before
            rate = replies.rate * answered / (answered + refused)
            report(f"{protocol}, {callers} callers", rate, replies, f"{server.host_mebibytes()} MiB")


if __name__ == "__main__":
    print("Answers/s; all replies/s (median and p99 in ms); host memory.")
    with tempfile.TemporaryDirectory() as folder, Launcher(None, pathlib.Path(folder)) as launcher:
        pathlib.Path(folder, "net.py").write_text(MODEL)
        running = launcher.treadle_on(f"{folder}/net.py", f"--max-queue={QUEUE}")
        running.wait_until_ready()
        overload(running)
