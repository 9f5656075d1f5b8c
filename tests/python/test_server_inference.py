"""Inference and metadata, through an unchanged tritonclient and by hand."""

import asyncio
import gzip
import itertools
import json
import queue
import random
import socket
import uuid

import grpc
import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("tritonclient")

import tritonclient.grpc.aio
import tritonclient.http.aio
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, shared_memory

from support import nets
from support.server import CLIENTS, Server, as_json, post_of, put, reply_on, scaling
from support.threads import PATIENCE, at_once, wait_until

pytestmark = pytest.mark.xdist_group("server")

TYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
ECHO = nets.Net(
    "echo",
    {f"in_{name}": (name, (f"n_{name}",)) for name in [*TYPES, "bfloat16"]},
    {f"out_{name}": (name, (f"n_{name}",)) for name in [*TYPES, "bfloat16"]},
    " ".join(f"out_{name} = Identity(in_{name})" for name in [*TYPES, "bfloat16"]),
)
SUMS = nets.Net(
    "sums",
    {"x": nets.floats("n", 2), "state": nets.floats("n", 2), "END": nets.floats("n"), "ID": ("uint64", ("n",))},
    {"y": nets.floats("n", 2), "next": nets.floats("n", 2), "ended": nets.floats("n"), "id": ("uint64", ("n",))},
    "next = Add(x, state) y = Identity(next) ended = Identity(END) id = Identity(ID)",
)
SUMS_CONFIG = """
max_batch_size: 4
sequence_batching {
  max_sequence_idle_microseconds: 60000000
  state [{ input_name: "state" output_name: "next" data_type: TYPE_FP32 dims: [2] }]
  control_input [
    { name: "END" control [{ kind: CONTROL_SEQUENCE_END fp32_false_true: [-1, 5] }] },
    { name: "ID" control [{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 }] }
  ]
}
"""
SQUARE_CONFIG = """\ufeff# As Notepad saves it.\r
name: "square"\r
platform: "onnxruntime_onnx"\r
max_batch_size: 4\r
input [{ name: "x" data_type: TYPE_FP32 dims: [2, 2] reshape: { shape: [4] } }]\r
output [{ name: "y" data_type: TYPE_FP32 dims: [4, 1] reshape: { shape: [4] } label_filename: "labels.txt" }]\r
instance_group [{ count: 2 kind: KIND_GPU }]\r
dynamic_batching { preferred_batch_size: [2, 4] max_queue_delay_microseconds: 100 }\r
"""
ODD_NAME = 'naïve "model" 100%'
X = np.arange(16, dtype=np.float32)[None]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    put(folder / "affine.onnx", nets.AFFINE.onnx())
    put(folder / "._affine.onnx", b"what a Mac leaves beside it")
    put(folder / "echo.onnx", ECHO.onnx())
    put(folder / f"{ODD_NAME}.onnx", nets.ANY_LENGTH.onnx())
    put(folder / "sums/1/model.onnx", SUMS.onnx())
    put(folder / "sums/config.pbtxt", SUMS_CONFIG)
    put(folder / "square/3/model.onnx", scaling(2))
    put(folder / "square/config.pbtxt", SQUARE_CONFIG)
    put(folder / "square/labels.txt", "\ufeffant\r\nbee\r\ncrème\r\n")
    with Server(folder, "--allow-shared-memory") as running:
        yield running


@pytest.fixture(params=CLIENTS)
def client(request, server):
    return server.client(request.param)


def extremes(name):
    if name == "bool":
        return np.array([True, False, True])
    limits = np.finfo(name) if "float" in name else np.iinfo(name)
    return np.array(
        [limits.min, limits.max, *([0.1, -0.0, limits.tiny, np.inf, np.nan] if "float" in name else [])], name
    )


def every_type():
    return {f"in_{name}": extremes(name) for name in TYPES} | {"in_bfloat16": np.array([1.5], ml_dtypes.bfloat16)}


def test_a_bare_file_describes_itself(client):
    triton = client.triton
    assert (triton.is_server_live(), triton.is_server_ready(), triton.is_model_ready("affine", "1")) == (True,) * 3
    assert not triton.is_model_ready("absent")
    assert {"binary_tensor_data", "statistics"} <= set(client.json("get_server_metadata")["extensions"])
    metadata = client.json("get_model_metadata", "affine")
    assert (metadata["versions"], metadata["platform"]) == (["1"], "onnxruntime_onnx")
    (x,) = metadata["inputs"]
    assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("x", "FP32", [-1, 16])
    config = client.json("get_model_config", "affine")
    assert config["max_batch_size"] > 0
    assert list(map(int, config["output"][0]["dims"])) == [16]


def test_every_type_comes_back_bit_for_bit(client):
    arrays = every_type()
    result = client.infer("echo", arrays, request_id='an "id"')
    for name, array in arrays.items():
        assert result.as_numpy(name.replace("in_", "out_")).tobytes() == array.tobytes(), name
    response = result.get_response()
    assert (response["id"] if client.protocol == "http" else response.id) == 'an "id"'


def test_json_carries_every_type_that_it_can_exactly(server):
    client, arrays = server.client("http"), every_type()
    plain = [name for name in TYPES if name != "float16"]
    inputs = client.inputs(**arrays)
    for tensor in inputs:
        tensor.set_data_from_numpy(arrays[tensor.name()], binary_data=tensor.name()[3:] not in plain)
    outputs = [client.module.InferRequestedOutput(f"out_{name}", binary_data=name not in plain) for name in TYPES]
    result = client.triton.infer("echo", inputs, outputs=outputs)
    for name in TYPES:
        assert result.as_numpy(f"out_{name}").tobytes() == arrays[f"in_{name}"].tobytes(), name


def test_grpc_takes_typed_contents(server):
    request = service_pb2.ModelInferRequest(model_name="echo")
    fields = {"bool": "bool", "float32": "fp32", "float64": "fp64", "int64": "int64", "uint64": "uint64"}
    arrays = {name: array[: 0 if "float16" in name else None] for name, array in every_type().items()}
    for name, array in arrays.items():
        tensor = request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        field = fields.get(array.dtype.name, "uint" if array.dtype.kind == "u" else "int")
        getattr(tensor.contents, field + "_contents").extend(array.tolist())
    assert list(server.stub().ModelInfer(request).raw_output_contents) == [x.tobytes() for x in arrays.values()]
    request.inputs[TYPES.index("int8")].contents.int_contents[0] = 128
    with pytest.raises(grpc.RpcError, match="does not fit INT8"):
        server.stub().ModelInfer(request)


def test_many_callers_each_get_their_own_answers(server, client):
    def call(caller):
        with server.triton(client.protocol) as triton:
            for count in range(20):
                request = nets.AFFINE.request(100 * caller + count, n=1 + count % 3)
                answer = triton.infer("affine", client.inputs(**request)).as_numpy("y")
                nets.AFFINE.check({"y": answer}, request)

    at_once(8, call)


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_large_requests_with_and_without_compression(client, coding):
    x = (np.arange(1_500_000, dtype=np.float32) % 7).reshape(3, -1)
    options = {"compression_algorithm": coding}
    if client.protocol == "http":
        options = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}
    assert np.array_equal(client.infer(ODD_NAME, {"x": x}, **options).as_numpy("y"), 2 * x + 1)


@pytest.mark.parametrize("module", [tritonclient.http.aio, tritonclient.grpc.aio], ids=CLIENTS)
def test_asyncio_clients(server, module):
    protocol = module.__name__.split(".")[1]
    inputs = [server.client(protocol).inputs(x=X + i) for i in range(32)]

    async def main():
        async with module.InferenceServerClient(server.address(protocol)) as triton:
            return await asyncio.gather(*(triton.infer("affine", each) for each in inputs))

    for i, result in enumerate(asyncio.run(main())):
        assert np.array_equal(result.as_numpy("y"), 2 * (X + i) + 1)


def test_a_stream_answers_in_order_and_outlives_a_bad_request(server):
    client, replies = server.client("grpc"), queue.Queue()
    client.triton.start_stream(lambda result, error: replies.put(error or result))
    count = 700  # More than the server takes from a stream at once.
    for i in range(count):
        client.triton.async_stream_infer("absent" if i == 5 else "affine", client.inputs(x=X + i), request_id=str(i))
    client.triton.stop_stream()
    for i in range(count):
        reply = replies.get(timeout=PATIENCE)
        if i == 5:
            assert "Request for unknown model" in reply.message()
        else:
            assert (reply.get_response().id, reply.as_numpy("y")[0, 0]) == (str(i), 2 * i + 1)
            assert reply.get_response().parameters["triton_final_response"].bool_param


def test_a_configuration_reshapes_labels_and_limits(server, client):
    x = np.array([[[1, 4], [3, 2]], [[np.nan, 0], [0, -1]]], np.float32)
    np.testing.assert_array_equal(client.infer("square", {"x": x}).as_numpy("y"), 2 * x.reshape(2, 4, 1))
    best = client.infer("square", {"x": x}, outputs=[client.module.InferRequestedOutput("y", class_count=3)])
    assert [[entry.decode() for entry in row] for row in best.as_numpy("y")] == [
        ["8.000000:1:bee", "6.000000:2:crème", "4.000000:3"],
        ["0.000000:1:bee", "0.000000:2:crème", "-2.000000:3"],
    ]
    with pytest.raises(InferenceServerException, match="batch-size must be <= 4"):
        client.infer("square", {"x": np.zeros((5, 2, 2), np.float32)})
    assert "no need of instance_group, preferred_batch_size, max_queue_delay_microseconds" in server.log


def test_sequences_keep_their_own_state(client):
    def step(sequence, value, **flags):
        result = client.infer("sums", {"x": np.full((1, 2), value, np.float32)}, sequence_id=sequence, **flags)
        return tuple(result.as_numpy(name).flat[0] for name in ("y", "ended", "id"))

    assert step(1, 1, sequence_start=True) == (1, -1, 1)
    assert step(2**40, 100, sequence_start=True) == (100, -1, 2**40)
    assert step(1, 2) == (3, -1, 1)
    with pytest.raises(InferenceServerException, match="axis 1 is 3"):
        client.infer("sums", {"x": np.zeros((1, 3), np.float32)}, sequence_id=1)
    assert step(1, 4, sequence_end=True) == (7, 5, 1)
    assert step(2**40, 5, sequence_start=True, sequence_end=True) == (5, 5, 2**40)
    for sequence, complaint in ((1, "START flag"), (0, "correlation ID")):
        with pytest.raises(InferenceServerException, match=complaint):
            step(sequence, 1)


def test_steps_on_a_stream_run_in_order(server):
    client, replies = server.client("grpc"), queue.Queue()
    client.triton.start_stream(lambda result, error: replies.put(error or result))
    for i in range(50):
        inputs = client.inputs(x=np.full((1, 2), i, np.float32))
        client.triton.async_stream_infer("sums", inputs, sequence_id=9, sequence_start=i == 0, sequence_end=i == 49)
    assert [replies.get(timeout=PATIENCE).as_numpy("y")[0, 0] for _ in range(50)] == np.arange(50).cumsum().tolist()


def test_shared_memory_in_and_out(client):
    name = f"treadle_{uuid.uuid4().hex}"
    region = shared_memory.create_shared_memory_region(name, "/" + name, 256)
    try:
        shared_memory.set_shared_memory_region(region, [X], offset=64)
        client.triton.register_system_shared_memory(name, "/" + name, 192, offset=64)
        assert name in str(client.triton.get_system_shared_memory_status())

        def infer(input_offset=0, output_size=64):
            x, y = client.module.InferInput("x", [1, 16], "FP32"), client.module.InferRequestedOutput("y")
            x.set_shared_memory(name, 64, input_offset)
            y.set_shared_memory(name, output_size, 128)
            client.triton.infer("affine", [x], outputs=[y])

        infer()
        assert np.array_equal(shared_memory.get_contents_as_numpy(region, np.float32, [1, 16], offset=192), 2 * X + 1)
        for mistake, complaint in (({"input_offset": 129}, "do not lie within"), ({"output_size": 8}, "was given 8")):
            with pytest.raises(InferenceServerException, match=complaint):
                infer(**mistake)
        with pytest.raises(InferenceServerException, match="do not lie within"):
            client.triton.register_system_shared_memory("other", "/" + name, 2**63, offset=2**63)
        with open(f"/dev/shm/{name}", "r+b") as file:
            file.truncate(0)
        with pytest.raises(InferenceServerException, match="has shrunk"):
            infer()
        client.triton.unregister_system_shared_memory()
        with pytest.raises(InferenceServerException, match="Unable to find"):
            infer()
    finally:
        shared_memory.destroy_shared_memory_region(region)


def test_statistics_and_metrics_count_requests(server, client):
    def figures():
        (stats,) = client.json("get_inference_statistics", ODD_NAME)["model_stats"]
        names = ["nv_inference_request_success", "nv_inference_count", "treadle_request_seconds_count"]
        metrics = [server.metric(name, model=ODD_NAME, version="1") for name in [*names, "treadle_batch_rows_sum"]]
        failures = server.metric("nv_inference_request_failure", model=ODD_NAME, reason="OTHER")
        return np.array(
            [int(stats["inference_count"]), int(stats["inference_stats"]["success"]["count"]), *metrics, failures]
        )

    client.infer(ODD_NAME, {"x": X})
    before = figures()
    client.infer(ODD_NAME, {"x": X.reshape(2, 8)})
    with pytest.raises(InferenceServerException):
        client.infer(ODD_NAME, {"z": X})
    wait_until(lambda: (figures() - before).tolist() == [2, 1, 1, 2, 1, 2, 1])


def test_statistics_have_all_that_perf_analyzer_reads(server):
    stages = ["success", "queue", "compute_input", "compute_infer", "compute_output", "cache_hit", "cache_miss"]
    all_models = server.ask("/v2/models/stats")[1]["model_stats"]
    assert len(all_models) == 5
    for stats in all_models:
        assert all(type(stats["inference_stats"][stage][key]) is int for stage in stages for key in ("count", "ns"))


@pytest.mark.parametrize(
    ("model", "arrays", "options", "codes", "complaint"),
    [
        ("absent", {"x": X}, {}, (404, "NOT_FOUND"), "Request for unknown model: 'absent'"),
        ("affine", {"x": X}, {"model_version": "2"}, (404, "NOT_FOUND"), "version 2 is not found"),
        ("affine", {"z": X}, {}, (400, "INVALID_ARGUMENT"), "input 'z' for model 'affine', which has 'x'"),
        ("affine", {}, {}, (400, "INVALID_ARGUMENT"), "'x' is missing"),
        (
            "affine",
            {"x": X.astype(float)},
            {},
            (400, "INVALID_ARGUMENT"),
            "is 'FP64', but model 'affine' expects 'FP32'",
        ),
        ("affine", {"x": X.T.copy()}, {}, (400, "INVALID_ARGUMENT"), "axis 1 is 1, and the model takes 16"),
        ("square", {"x": X}, {}, (400, "INVALID_ARGUMENT"), r"Expected \[-1,2,2\], got \[1,16\]"),
    ],
)
def test_a_bad_request_is_told_its_fault(client, model, arrays, options, codes, complaint):
    with pytest.raises(InferenceServerException, match=complaint) as caught:
        client.infer(model, arrays, **options)
    assert caught.value.status() == client.status(*codes)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"shape": [2**62, 16]}, "too large to count"),
        ({"shape": [0, 2**62, 2**62], "data": []}, "too large to count"),
        ({"shape": [2**40, 16]}, "byte size mismatch"),
        ({"shape": [-1, 16]}, "extent -1"),
        ({"shape": [1] * 33}, "at most 32 axes"),
        ({"data": [0] * 17}, "more data than its shape"),
        ({"data": json.loads("[" * 40 + "]" * 40)}, "nested more than 32"),
        ({"data": ["1"] * 16}, 'which "1" is not'),
        ({"data": None}, "failed to parse"),
        ({"datatype": "FP16"}, "FP16 cannot be sent as JSON"),
        ({"datatype": "INT8", "data": [128] * 16}, "which 128 is not"),
        ({"data": [1e39] * 16}, "which 1e+39 is not"),
        ({"parameters": {"binary_data_size": 64}}, "has both"),
    ],
)
def test_bad_json_tensors(server, change, complaint):
    request = as_json(x=X)
    request["inputs"][0] |= change
    status, answer = server.ask("/v2/models/affine/infer", request)
    assert status == 400
    assert complaint in answer["error"]


def test_json_may_be_nested_spaced_and_in_any_order(server):
    request = as_json(x=X) | {"unknown": [{"a": [1]}]}
    request["inputs"][0]["data"] = X.tolist()
    for body in (
        json.dumps(request, sort_keys=True, indent=2).encode(),
        b"\xef\xbb\xbf" + json.dumps(request).encode(),
    ):
        status, answer = server.ask("/v2/models/affine/infer", body)
        assert (status, answer["outputs"][0]["data"]) == (200, (2 * X + 1).ravel().tolist())


def test_a_raw_request_needs_no_json(server):
    status, answer = server.ask("/v2/models/affine/infer", X.tobytes(), {"Inference-Header-Content-Length": "0"})
    assert (status, answer[-64:]) == (200, (2 * X + 1).tobytes())


def test_requests_may_be_pipelined_chunked_and_cut_anywhere(server):
    body = gzip.compress(json.dumps(as_json(x=X + 1)).encode())
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:], b""))
    chunked = b"POST /v2/models/affine/infer HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Encoding: gzip\r\n\r\n"
    last = b"GET /v2/health/live HTTP/1.0\r\n\r\n"
    stream = post_of("affine", as_json(x=X)) + post_of("absent", as_json(x=X)) + chunked + chunks + last
    chance = random.Random(0)
    for cuts in (0, 3, 30, 300):
        connection = server.connect()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends = [0, *sorted(chance.sample(range(1, len(stream)), cuts)), len(stream)]
        for start, end in itertools.pairwise(ends):
            connection.sendall(stream[start:end])
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
        assert [reply[:3] for reply in replies] == [b"200", b"404", b"200", b"200"]
        assert b'"data":[1.0,' in replies[0]
        assert b'"data":[3.0,' in replies[2]


def test_a_client_that_asks_first_is_told_to_continue(server):
    head, _, body = post_of("affine", as_json(x=X)).partition(b"\r\n\r\n")
    connection = server.connect()
    connection.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(body)
    assert reply_on(connection)[0] == 200


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        data[at : at + chance.randint(0, 3)] = bytes(
            chance.choices(b'[]{}",:-019e\\\x00\x7f\xff', k=chance.randint(0, 2))
        )
    return bytes(data)


def test_damaged_requests_are_answered_or_refused_as_the_clients_fault(server):
    chance = random.Random(1)
    request = as_json(x=X) | {"id": "a", "parameters": {"priority": 1}}
    request["outputs"] = [{"name": "y", "parameters": {"classification": 2}}]
    statuses = {
        server.ask("/v2/models/affine/infer", damaged(json.dumps(request).encode(), chance))[0] for _ in range(600)
    }
    assert statuses == {200, 400}

    message = service_pb2.ModelInferRequest(model_name="affine", id="a")
    message.inputs.add(name="x", datatype="FP32", shape=[1, 16]).contents.fp32_contents.extend(X[0])
    message.outputs.add(name="y").parameters["classification"].int64_param = 2
    call, codes = server.channel().unary_unary("/inference.GRPCInferenceService/ModelInfer"), set()
    for _ in range(600):
        codes.add(call.future(damaged(message.SerializeToString(), chance), timeout=PATIENCE).code().name)
    assert codes == {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}
