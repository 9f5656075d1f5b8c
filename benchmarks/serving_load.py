"""Closed loops of one request, over loopback: wrk for HTTP, and h2load for gRPC."""

import json
import math
import os
import pathlib
import re
import struct
import subprocess
import tempfile
import urllib.request
from typing import NamedTuple

import numpy as np
from timing import Result

MOST_THREADS = max(1, (os.cpu_count() or 1) // 2)

GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open({body!r}, "rb"):read("*a")
{headers}
function done(summary, latency)
  local e = summary.errors
  print("result", summary.requests, e.status, e.connect + e.read + e.write + e.timeout, summary.duration / 1e6,
        latency:percentile(50) / 1e6, latency:percentile(99) / 1e6)
end
"""

Arrays = dict[str, np.ndarray]


class Post(NamedTuple):
    address: str
    headers: dict[str, str]
    body: bytes


class Flood(NamedTuple):
    """The rate and latencies of all replies, and whether some were refusals."""

    replies: Result
    refused: bool

    def answers(self) -> Result:
        if self.refused:
            raise RuntimeError("some requests failed")
        return self.replies


def _threads_for(connections: int) -> int:
    """wrk gives each thread the same number of connections, and leaves out the rest."""
    return max(count for count in range(1, MOST_THREADS + 1) if connections % count == 0)


def datatype_of(dtype: np.dtype | str) -> str:
    return np.dtype(dtype).name.upper().replace("FLOAT", "FP")


def post_of(port: int, model: str, inputs: Arrays) -> Post:
    """What tritonclient sends."""
    tensors = [
        {"name": name, "shape": x.shape, "datatype": datatype_of(x.dtype), "parameters": {"binary_data_size": x.nbytes}}
        for name, x in inputs.items()
    ]
    head = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
    body = head + b"".join(x.tobytes() for x in inputs.values())
    return Post(
        f"http://127.0.0.1:{port}/v2/models/{model}/infer", {"Inference-Header-Content-Length": str(len(head))}, body
    )


def answer_to(post: Post) -> bytes:
    """The outputs' bytes."""
    with urllib.request.urlopen(urllib.request.Request(post.address, post.body, post.headers), timeout=10) as reply:
        return bytes(reply.read()[int(reply.headers.get("Inference-Header-Content-Length", 0)) :])


def flood_http(post: Post, connections: int, seconds: float) -> Flood:
    with tempfile.TemporaryDirectory() as folder:
        body, script = pathlib.Path(folder, "body"), pathlib.Path(folder, "wrk.lua")
        body.write_bytes(post.body)
        lines = "\n".join(f"wrk.headers[{key!r}] = {value!r}" for key, value in post.headers.items())
        script.write_text(WRK_SCRIPT.format(body=str(body), headers=lines))
        # wrk counts in whole seconds, but reports when it is interrupted.
        command = ["timeout", "--foreground", "--preserve-status", "-sINT", str(seconds)] if seconds % 1 else []
        command += ["wrk", f"-t{_threads_for(connections)}", f"-c{connections}", f"-d{math.ceil(seconds)}s"]
        command += ["--timeout=30s", f"-s{script}", post.address]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    replies, refusals, broken, took, median, p99 = map(float, output.rpartition("result")[2].split())
    if broken:
        raise RuntimeError(f"{broken:.0f} connections broke")
    return Flood(Result(replies / took, median, p99), refusals > 0)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def grpc_message(model: str, inputs: Arrays) -> bytes:
    message = _field(1, model.encode())
    for name, x in inputs.items():
        tensor = _field(1, name.encode()) + _field(2, datatype_of(x.dtype).encode())
        message += _field(5, tensor + _field(3, b"".join(map(_varint, x.shape))))
    return message + b"".join(_field(7, x.tobytes()) for x in inputs.values())


def flood_grpc(port: int, model: str, inputs: Arrays, answer_bytes: int, connections: int, seconds: float) -> Flood:
    with tempfile.TemporaryDirectory() as folder:
        body, log = pathlib.Path(folder, "body"), pathlib.Path(folder, "log")
        message = grpc_message(model, inputs)
        body.write_bytes(struct.pack(">BI", 0, len(message)) + message)
        command = ["h2load", f"-t{_threads_for(connections)}", f"-c{connections}", f"-D{round(seconds * 1e3)}ms"]
        command += ["--warm-up-time=200ms", f"-d{body}", "-Hcontent-type: application/grpc", "-Hte: trailers"]
        command += [f"--log-file={log}", f"http://127.0.0.1:{port}{GRPC_INFER}"]
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
        latencies = [int(line.split()[2]) / 1e6 for line in log.read_text().splitlines()]
    # h2load does not read gRPC's status, but a failure carries no tensor.
    answers = int(re.findall(r"\((\d+)\) data", output)[0]) // answer_bytes
    return Flood(Result.of(latencies, seconds), answers < len(latencies) - connections)


def over_grpc(port: int, model: str, inputs: Arrays, answer_bytes: int, connections: int, seconds: float) -> Result:
    """`port` is gRPC's own, and `answer_bytes` the size of one request's outputs."""
    return flood_grpc(port, model, inputs, answer_bytes, connections, seconds).answers()
