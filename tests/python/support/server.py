"""`treadle serve` on free loopback ports, and the models that its tests share."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile

import pytest

pytest.importorskip("tritonclient")

import grpc
import numpy as np
import tritonclient.grpc
import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.grpc import service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

from support import nets
from support.backends import Unavailable
from support.command import PACKAGES, command_line
from support.threads import PATIENCE, wait_until

HOST = "127.0.0.1"
FREE_PORTS = ("--http-port=0", "--grpc-port=0", "--metrics-port=0", "--device=cpu")
CLIENTS = {"http": tritonclient.http, "grpc": tritonclient.grpc}

# Doubles its input. It notes each value in the file `seen`; HOLD waits for the file `open`, and CRASH ends the worker.
HOLD, CRASH, RAISE = 7001, 7002, 7003
GATED = f"""
import os, pathlib, time
import treadle

here = pathlib.Path(__file__).parent

def double(x):
    with open(here / "seen", "a") as seen:
        print(x[0], file=seen)
    while x[0] == {HOLD} and not (here / "open").exists():
        time.sleep(0.005)
    if x[0] == {CRASH}:
        os.abort()
    if x[0] == {RAISE}:
        raise ValueError("naïve\\r\\n100% wrong")
    return 2 * x

while (here / "slow").exists():
    time.sleep(0.005)
model = treadle.from_function(double, inputs={{"x": ("int32", [1])}}, outputs={{"y": ("int32", [1])}}, batch=False)
"""


def scaling(factor):
    nodes = f"k = Constant <value = float {{{factor}}}> () y = Mul(x, k)"
    return nets.Net("scaling", {"x": nets.floats("n", 4)}, {"y": nets.floats("n", 4)}, nodes).onnx()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def require_server():
    if not (PACKAGES / "treadle" / "treadle-server").exists():
        raise Unavailable("the server was not built")


class Server:
    def __init__(self, *arguments, wait=True):
        require_server()
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._clients = contextlib.ExitStack()
        self.process = subprocess.Popen(command_line("serve", *FREE_PORTS, *arguments), stderr=self._log)
        try:
            self.wait_for_line("ready" if wait else r"metrics on \S+")
        except BaseException:
            self.__exit__()
            raise
        self.ports = {kind.lower(): int(port) for kind, port in re.findall(r"treadle: (\w+) on \S+:(\d+)", self.log)}

    def __enter__(self):
        return self

    def __exit__(self, failed=True, *_):
        died = self.process.poll()
        self._clients.close()
        self.process.kill()
        self.process.wait()
        log = self.log
        self._log.close()
        print(log)
        assert failed or not died

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def wait_for_line(self, pattern):
        wait_until(lambda: re.search(f"^treadle: {pattern}$", self.log, re.M) or self.process.poll() is not None)
        assert re.search(f"^treadle: {pattern}$", self.log, re.M), self.log

    def address(self, protocol):
        return f"{HOST}:{self.ports[protocol]}"

    def client(self, protocol, **options):
        return Client(protocol, self._clients.enter_context(self.triton(protocol, **options)))

    def triton(self, protocol, **options):
        return CLIENTS[protocol].InferenceServerClient(self.address(protocol), **options)

    def channel(self):
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        return self._clients.enter_context(grpc.insecure_channel(self.address("grpc"), own_connection))

    def stub(self):
        return service_pb2_grpc.GRPCInferenceServiceStub(self.channel())

    def connect(self, protocol="http"):
        return self._clients.enter_context(socket.create_connection((HOST, self.ports[protocol]), PATIENCE))

    def ask(self, path, body=None, headers=None, port="http"):
        """A GET, or a POST of bytes or JSON. Returns the status, and the answer as JSON where it is."""
        with contextlib.closing(http.client.HTTPConnection(HOST, self.ports[port], timeout=PATIENCE)) as connection:
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, data, headers or {})
            return read_reply(connection.getresponse())

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.ask("/metrics", port="metrics")[1].decode())
        samples = [sample for family in families for sample in family.samples]
        (value,) = (
            s.value for s in samples if s.name in (name, name + "_total") and labels.items() <= s.labels.items()
        )
        return value


def read_reply(reply):
    data = reply.read()
    return reply.status, json.loads(data) if data and reply.headers["Content-Type"] == "application/json" else data


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return read_reply(reply)


def as_json(**arrays):
    tensors = [
        {"name": name, "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape, "data": x.ravel().tolist()}
        for name, x in arrays.items()
    ]
    return {"inputs": tensors}


def post_of(model, request):
    body = json.dumps(request).encode()
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


class Client:
    """An unchanged tritonclient, as `triton`, with shorter ways to call it that read the same for both protocols."""

    def __init__(self, protocol, triton):
        self.protocol, self.module, self.triton = protocol, CLIENTS[protocol], triton

    def inputs(self, **arrays):
        return [
            self.module.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for name, x in arrays.items()
        ]

    def infer(self, model, arrays, **options):
        return self.triton.infer(model, self.inputs(**arrays), **options)

    def json(self, method, *arguments):
        answer = getattr(self.triton, method)(*arguments, **({"as_json": True} if self.protocol == "grpc" else {}))
        return answer.get("config", answer.get("models", answer)) if isinstance(answer, dict) else answer

    def status(self, http, grpc):
        return str(http) if self.protocol == "http" else f"StatusCode.{grpc}"


def number(value):
    return {"x": np.array([value], np.int32)}
