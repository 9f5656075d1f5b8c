"""Sends the same requests, good and bad, to Triton and to Treadle, and prints where they differ. Needs no GPU.

`python serving_compare.py PEERS_FOLDER [--all]`
"""

import contextlib
import gzip
import http.client
import json
import pathlib
import struct
import sys
import tempfile
import zlib
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np
import onnx.parser
from google.protobuf.json_format import MessageToDict, ParseDict
from serving_servers import Launcher
from tritonclient.grpc import service_pb2, service_pb2_grpc

TRITON_MODEL = """
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        replies = []
        for request in requests:
            a, b = (triton.get_input_tensor_by_name(request, name).as_numpy() for name in ("INPUT0", "INPUT1"))
            replies.append(triton.InferenceResponse([triton.Tensor("OUTPUT0", a + b), triton.Tensor("OUTPUT1", a - b)]))
        return replies
"""
MODELS = {"simple": ("int32", "INT32", ""), "real": ("float", "FP32", ""), "half": ("float16", "FP16", "")}
MODELS["steps"] = ("int32", "INT32", "sequence_batching {}")


def write_repository(folder: pathlib.Path, backend: str, width: int = 4) -> pathlib.Path:
    for name, (element, datatype, more) in MODELS.items():
        (folder / name / "1").mkdir(parents=True)
        port = f"data_type: TYPE_{datatype} dims: {width}"
        (folder / name / "labels.txt").write_text("ant\nbee\ncat\n")
        (folder / name / "config.pbtxt").write_text(
            f'backend: "{backend}" max_batch_size: 8 input [{{name: "INPUT0" {port}}}, {{name: "INPUT1" {port}}}] '
            f'output [{{name: "OUTPUT0" {port} label_filename: "labels.txt"}}, {{name: "OUTPUT1" {port}}}] {more}'
        )
        (folder / name / "1" / "model.py").write_text(TRITON_MODEL)
        t = f"{element}[n, {width}]"
        graph = f"g ({t} INPUT0, {t} INPUT1) => ({t} OUTPUT0, {t} OUTPUT1)"
        graph += "{ OUTPUT0 = Add(INPUT0, INPUT1) OUTPUT1 = Sub(INPUT0, INPUT1) }"
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {graph}')
        (folder / name / "1" / "model.onnx").write_bytes(model.SerializeToString())
    return folder


def inference_cases() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each is a title, a model's path, and a request in HTTP's JSON."""

    def request(datatype: str = "INT32", first: dict[str, Any] | None = None, **more: Any) -> dict[str, Any]:
        tensor = {"datatype": datatype, "shape": [1, 4], "data": [1, 4, 3, 2]}
        return {"inputs": [{"name": "INPUT0"} | tensor | (first or {}), {"name": "INPUT1"} | tensor], **more}

    def rows(count: int) -> dict[str, Any]:
        return {"inputs": [i | {"shape": [count, 4], "data": [1] * 4 * count} for i in request()["inputs"]]}

    def output(name: str = "OUTPUT0", **parameters: Any) -> dict[str, Any]:
        return {"name": name, "parameters": parameters}

    for path in ("simple", "simple/versions/1", "simple/versions/2", "simple/versions/x", "absent"):
        yield f"to {path}", path, request(id="mine")
    for count in (0, 8, 9):
        yield f"{count} rows", "simple", rows(count)
    for title, first in {
        "unknown input": {"name": "OTHER"},
        "input twice": {"name": "INPUT1"},
        "wrong type": {"datatype": "FP32"},
        "unknown type": {"datatype": "INT33"},
        "wrong extent": {"shape": [1, 3], "data": [1, 2, 3]},
        "wrong rank": {"shape": [4]},
        "unequal batches": {"shape": [2, 4], "data": [1] * 8},
        "negative extent": {"shape": [-1, 4]},
        "huge shape": {"shape": [2**62, 4]},
        "too little data": {"data": [1]},
        "too much data": {"data": [1] * 5},
        "unknown region": {"parameters": {"shared_memory_region": "r", "shared_memory_byte_size": 16}},
    }.items():
        yield title, "simple", request(first=first)
    yield "missing input", "simple", {"inputs": request()["inputs"][:1]}
    yield "no inputs", "simple", {"inputs": []}
    yield "one output", "simple", request(outputs=[output("OUTPUT1")])
    yield "unknown output", "simple", request(outputs=[output("OTHER")])
    yield "output twice", "simple", request(outputs=[output(), output()])
    yield "floats", "real", request("FP32", {"data": [0.1, 1e30, -0.0, 2]})
    for count in (0, 2, 9, -1):
        yield f"{count} classes", "real", request("FP32", outputs=[output(classification=count)])
    yield "classes of integers", "simple", request(outputs=[output(classification=2)])
    for parameters in ({"priority": 1}, {"priority": -1}, {"priority": "x"}, {"timeout": 10**7}, {"own": "x"}):
        yield f"parameters {parameters}", "simple", request(parameters=parameters)
    for parameters in (
        {},
        {"sequence_id": 7},
        {"sequence_id": 7, "sequence_start": True},
        {"sequence_id": 7, "sequence_start": True, "priority": 0},
        {"sequence_id": 7, "sequence_end": True},
        {"sequence_id": 7, "priority": 0},
        {"sequence_id": "a", "sequence_start": True, "sequence_end": True},
    ):
        yield f"sequence {parameters}", "steps", request(parameters=parameters)
    yield "sequence of 2 rows", "steps", rows(2) | {"parameters": {"sequence_id": 9, "sequence_start": True}}
    yield "HTTP: nested data", "simple", request(first={"data": [[1, 2, 3, 4]]})
    yield "HTTP: a fraction for an integer", "simple", request(first={"data": [1.5, 2, 3, 4]})
    yield "HTTP: an integer out of range", "simple", request(first={"data": [2**40, 2, 3, 4]})
    yield "HTTP: a string for an integer", "simple", request(first={"data": ["1", 2, 3, 4]})
    yield "HTTP: NaN and infinity", "real", request("FP32", {"data": [np.nan, np.inf, -np.inf, 1]})
    yield "HTTP: FP16 as JSON", "half", request("FP16")
    yield "HTTP: binary outputs", "simple", request(parameters={"binary_data_output": True})
    yield "HTTP: one binary output", "simple", request(outputs=[output(binary_data=True), output("OUTPUT1")])
    yield "HTTP: a number for an id", "simple", request(id=3)


def http_cases() -> Iterator[tuple[str, str, bytes | None, dict[str, str]]]:
    for title, path, request in inference_cases():
        yield title, f"/v2/models/{path}/infer", json.dumps(request).encode(), {}
    infer, good = "/v2/models/simple/infer", json.dumps(next(inference_cases())[2]).encode()
    for title, body in {"no body": b"", "cut JSON": good[:-9], "JSON and more": good + b"{}", "a list": b"[]"}.items():
        yield title, infer, body, {}
    for coding, body in (("gzip", gzip.compress(good)), ("deflate", zlib.compress(good)), ("gzip", good), ("br", good)):
        yield f"{coding}, {'in name only' if body is good else 'truly'}", infer, body, {"Content-Encoding": coding}
    tensor = {"datatype": "INT32", "shape": [1, 4], "parameters": {"binary_data_size": 16}}
    head = json.dumps({"inputs": [{"name": "INPUT0"} | tensor, {"name": "INPUT1"} | tensor]}).encode()
    for size, stated in ((32, len(head)), (31, len(head)), (33, len(head)), (32, 9999), (32, "x"), (32, -1), (32, 0)):
        yield (
            f"{size} binary bytes after {stated}",
            infer,
            head + bytes(size),
            {"Inference-Header-Content-Length": stated},
        )
    models = [f"/models/{name}" for name in ("simple", "simple/versions/1", "simple/versions/2", "absent")]
    paths = ["", "/health/live", "/health/ready", "/nowhere", "/models/simple/infer", "/repository/index", "/logging"]
    paths += [model + end for model in models for end in ("", "/ready", "/config", "/stats")]
    paths += ["/trace/setting", "/systemsharedmemory/status", "/systemsharedmemory/region/r/status"]
    for path in paths:
        yield f"GET /v2{path}", "/v2" + path, None, {}
    for path in ("index", "models/absent/load", "models/absent/unload", "models/half/unload", "models/half/load"):
        yield f"POST /v2/repository/{path}", f"/v2/repository/{path}", b"", {}
    region = json.dumps({"key": "/treadle_absent", "offset": 0, "byte_size": 8}).encode()
    yield "absent shared memory", "/v2/systemsharedmemory/region/r/register", region, {}


def grpc_cases() -> Iterator[tuple[str, str, Any]]:
    def typed(parameters: dict[str, Any]) -> dict[str, Any]:
        kinds = {bool: "bool_param", int: "int64_param", str: "string_param"}
        return {key: {kinds[type(value)]: value} for key, value in parameters.items()}

    for title, path, request in inference_cases():
        if title.startswith("HTTP"):
            continue
        name, _, version = path.partition("/versions/")
        for part in (request, *request["inputs"], *request.get("outputs", [])):
            part["parameters"] = typed(part.get("parameters", {}))
        for tensor in request["inputs"]:
            tensor["contents"] = {
                "fp32_contents" if tensor["datatype"] == "FP32" else "int_contents": tensor.pop("data")
            }
        message = ParseDict(request, service_pb2.ModelInferRequest(model_name=name, model_version=version))
        yield title, "ModelInfer", message
    good = next(inference_cases())[2]["inputs"]
    for sizes in ((16, 16), (16, 15), (16,), (16, 16, 16)):
        message = service_pb2.ModelInferRequest(model_name="simple", raw_input_contents=map(bytes, sizes))
        for tensor in good:
            message.inputs.add(name=tensor["name"], datatype="INT32", shape=[1, 4])
        yield f"raw contents of {sizes}", "ModelInfer", message
    for method in ("ModelReady", "ModelMetadata", "ModelConfig", "ModelStatistics"):
        for name, version in (("simple", ""), ("simple", "2"), ("absent", "")):
            yield (
                f"{method} {name} {version}",
                method,
                getattr(service_pb2, method + "Request")(name=name, version=version),
            )
    for method in ("ServerLive", "ServerReady", "RepositoryIndex", "SystemSharedMemoryStatus", "TraceSetting"):
        yield method, method, getattr(service_pb2, method + "Request")()
    yield "load absent", "RepositoryModelLoad", service_pb2.RepositoryModelLoadRequest(model_name="absent")


def comparable(answer: Any) -> Any:
    """Without what must differ: the back end's name, timings, and the order of outputs."""
    if not isinstance(answer, dict):
        return answer
    answer = answer.get("config", answer)
    if "model_stats" in answer:
        return [(stats["name"], stats["version"], sorted(stats["inference_stats"])) for stats in answer["model_stats"]]
    if "max_batch_size" in answer:
        return [answer[key] for key in ("name", "max_batch_size", "input", "output", "version_policy")]
    answer.pop("platform", None)
    for output, data in zip(answer.get("outputs", []), answer.pop("raw_output_contents", []), strict=False):
        output["data"] = data
    for output in answer.get("outputs", []):
        if output["datatype"] == "FP32" and isinstance(output.get("data"), list):
            output["data"] = struct.pack(f"{len(output['data'])}f", *output["data"]).hex()
    answer.get("outputs", []).sort(key=lambda output: output["name"])
    return answer


def ask_http(port: int, path: str, body: bytes | None, headers: dict[str, str]) -> tuple[object, object]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        reply = connection.getresponse()
        data = reply.read()
    size = int(reply.headers.get("Inference-Header-Content-Length", len(data)))
    return reply.status, (comparable(json.loads(data[:size] or "null")), data[size:].hex())


def ask_grpc(port: int, method: str, message: Any) -> tuple[object, object]:
    with grpc.insecure_channel(f"127.0.0.1:{port + 1}") as channel:
        try:
            reply = getattr(service_pb2_grpc.GRPCInferenceServiceStub(channel), method)(message, timeout=60)
        except grpc.RpcError as error:
            return error.code().name, error.details()
    return "OK", comparable(MessageToDict(reply, preserving_proto_field_name=True))


def main(peers: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder, Launcher(pathlib.Path(peers), pathlib.Path(folder)) as launcher:
        control = ("--model-control-mode=explicit", "--load-model=*")
        triton = launcher.triton_on(write_repository(launcher.scratch / "theirs", "python"), *control)
        allowed = ("--allow-model-control", "--allow-shared-memory", "--device=cpu")
        treadle = launcher.treadle_on(write_repository(launcher.scratch / "ours", "onnxruntime"), *allowed)
        triton.wait_until_ready()
        treadle.wait_until_ready()
        for protocol, ask, cases in (
            ("gRPC", ask_grpc, list(grpc_cases())),
            ("HTTP", ask_http, list(http_cases())),
        ):
            alike = 0
            for title, *case in cases:
                theirs, ours = ask(triton.port, *case), ask(treadle.port, *case)
                # Refusals must agree in their status, and answers in everything.
                same = theirs == ours or theirs[0] == ours[0] not in (200, "OK")
                alike += same
                if not same or "--all" in flags:
                    print(f"{protocol}, {title}\n  Triton:  {theirs}\n  Treadle: {ours}")
            print(f"{protocol}: {alike} of {len(cases)} alike\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
