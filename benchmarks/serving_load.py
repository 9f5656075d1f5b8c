"""Closed loops of one request: wrk for HTTP, and h2load for gRPC."""

import json
import os
import pathlib
import re
import struct
import subprocess
import urllib.request

import numpy as np
from serving_servers import DATATYPES, Server
from serving_work import INPUTS, OUTPUTS, request_of
from timing import Result

SECONDS = int(os.environ.get("SERVING_SECONDS", "2"))
THREADS = max(1, (os.cpu_count() or 1) * 3 // 8)

WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open({body!r}, "rb"):read("*a")
{headers}
function done(summary, latency)
  local e = summary.errors
  print("result", summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e6, latency:percentile(99) / 1e6,
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def http_request(server: Server, work: str) -> tuple[str, dict[str, str], bytes]:
    """mosec gets the bare bytes, and the others what tritonclient sends."""
    data = request_of(work)
    if server.kind == "mosec":
        return f"http://127.0.0.1:{server.port}/inference", {}, data.tobytes()
    tensor = {"name": "image", "shape": data.shape, "datatype": DATATYPES[INPUTS[work][0]]}
    tensor["parameters"] = {"binary_data_size": data.nbytes}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    return f"http://127.0.0.1:{server.port}/v2/models/net/infer", headers, head + data.tobytes()


def answer_of(server: Server, work: str) -> np.ndarray:
    address, headers, body = http_request(server, work)
    with urllib.request.urlopen(urllib.request.Request(address, body, headers), timeout=10) as reply:
        start = int(reply.headers.get("Inference-Header-Content-Length", 0))
        return np.frombuffer(reply.read()[start:], OUTPUTS[work][0])


def over_http(server: Server, work: str, connections: int, scratch: pathlib.Path, seconds: int = SECONDS) -> Result:
    address, headers, body = http_request(server, work)
    (scratch / "body").write_bytes(body)
    lines = "\n".join(f"wrk.headers[{key!r}] = {value!r}" for key, value in headers.items())
    (scratch / "wrk.lua").write_text(WRK_SCRIPT.format(body=str(scratch / "body"), headers=lines))
    command = ["wrk", f"-t{min(THREADS, connections)}", f"-c{connections}", f"-d{seconds}s", "-s", scratch / "wrk.lua"]
    output = subprocess.run([*command, address], capture_output=True, text=True, check=True).stdout
    rate, median, p99, errors = map(float, output.rpartition("result")[2].split())
    if errors:
        raise RuntimeError(f"{server.kind} failed {errors:.0f} requests")
    return Result(rate, median, p99)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def over_grpc(server: Server, work: str, connections: int, scratch: pathlib.Path, seconds: int = SECONDS) -> Result:
    data = request_of(work)
    tensor = _field(1, b"image") + _field(2, DATATYPES[data.dtype.name].encode())
    tensor += _field(3, b"".join(map(_varint, data.shape)))
    message = _field(1, b"net") + _field(5, tensor) + _field(7, data.tobytes())
    (scratch / "body").write_bytes(struct.pack(">BI", 0, len(message)) + message)
    log = scratch / "h2load.log"
    log.unlink(missing_ok=True)
    command = ["h2load", f"-t{min(THREADS, connections)}", f"-c{connections}", f"-D{seconds}", "--warm-up-time=200ms"]
    command += ["-d", scratch / "body", "-Hcontent-type: application/grpc", "-Hte: trailers", f"--log-file={log}"]
    address = f"http://127.0.0.1:{server.port + 1}/inference.GRPCInferenceService/ModelInfer"
    output = subprocess.run([*command, address], capture_output=True, text=True, check=True, timeout=60).stdout
    latencies = [int(line.split()[2]) / 1e6 for line in log.read_text().splitlines()]
    # h2load does not read gRPC's status, but a failure carries no tensor.
    answer_bytes = np.prod(OUTPUTS[work][1]) * 4
    if int(re.findall(r"\((\d+)\) data", output)[0]) < (len(latencies) - connections) * answer_bytes:
        raise RuntimeError(f"{server.kind} failed some requests:\n{output}")
    return Result.of(latencies, seconds)
