"""The server under strain: queues, clients that leave or dawdle, limits, faults, and the end."""

import gzip
import re
import signal
import ssl
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest

pytest.importorskip("tritonclient")

from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from support import nets
from support.command import command
from support.server import (
    CLIENTS,
    CRASH,
    FREE_PORTS,
    GATED,
    HOLD,
    HOST,
    RAISE,
    Server,
    as_json,
    number,
    post_of,
    put,
    reply_on,
    require_server,
    scaling,
)
from support.threads import PATIENCE, wait_until

pytestmark = pytest.mark.xdist_group("server_running")
INFER = "/v2/models/gated/infer"


class Gated(Server):
    def __init__(self, folder, *arguments, **options):
        self.folder = folder
        super().__init__(put(folder / "gated.py", GATED), *arguments, **options)

    def seen(self):
        return [int(line) for line in (self.folder / "seen").read_text().split()]

    def send(self, value, **parameters):
        connection = self.connect()
        connection.sendall(post_of("gated", as_json(**number(value)) | {"parameters": parameters}))
        return connection

    def hold(self):
        """Keeps the model busy until `open`."""
        (self.folder / "open").unlink(missing_ok=True)
        (self.folder / "seen").write_text("")
        connection = self.send(HOLD)
        wait_until(lambda: self.seen() == [HOLD])
        return connection

    def open(self):
        (self.folder / "open").touch()

    def wait_for_pending(self, count):
        wait_until(lambda: self.metric("nv_inference_pending_request_count") == count)


def message_of(value):
    message = service_pb2.ModelInferRequest(model_name="gated")
    message.inputs.add(name="x", datatype="INT32", shape=[1]).contents.int_contents.append(value)
    return message


def answer_on(connection):
    status, answer = reply_on(connection)
    assert status == 200, answer
    return answer["outputs"][0]["data"][0]


def refusal(call):
    with pytest.raises(InferenceServerException) as caught:
        call()
    return caught.value.status(), caught.value.message()


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    limits = ("--max-queue=4", "--max-body=256KiB", "--max-buffered=512KiB", "--client-timeout=2")
    with Gated(tmp_path_factory.mktemp("gated"), *limits) as running:
        yield running


@pytest.fixture
def server(_shared):
    yield _shared
    _shared.open()
    _shared.wait_for_pending(0)


@pytest.fixture(params=CLIENTS)
def client(request, server):
    return server.client(request.param)


def test_overload_is_refused_while_the_queue_is_full(server, client):
    waiting = [server.hold(), *(server.send(value) for value in (1, 2, 3))]
    server.wait_for_pending(4)
    assert refusal(lambda: client.infer("gated", number(4)))[0] == client.status(503, "RESOURCE_EXHAUSTED")
    server.open()
    assert list(map(answer_on, waiting)) == [2 * HOLD, 2, 4, 6]


@pytest.mark.parametrize("protocol", CLIENTS)
def test_ten_times_the_queue_is_refused_at_once_and_takes_no_memory(tmp_path, protocol):
    queue, ballast = 4, "x" * 2**17

    def caller():
        """Its call says whether it was answered, and takes no other refusal than overload."""
        connection, stub = server.connect(), server.stub()

        def call(value):
            if protocol == "http":
                connection.sendall(post_of("gated", as_json(**number(value)) | {"unused": ballast}))
                status, answer = reply_on(connection)
                assert status == 503 or answer["outputs"][0]["data"] == [2 * value]
                return status == 200
            message = message_of(value)
            message.parameters["unused"].string_param = ballast
            reply = stub.ModelInfer.future(message)
            if reply.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                return False
            assert reply.result().raw_output_contents == [np.int32(2 * value).tobytes()]
            return True

        return call

    def flood(rounds):
        return sum(pool.map(lambda call: sum(map(call, range(rounds))), callers))

    with Gated(tmp_path, f"--max-queue={queue}", "--threads=1") as server, ThreadPoolExecutor(10 * queue) as pool:
        process, callers = psutil.Process(server.process.pid), [caller() for _ in range(10 * queue)]
        before = process.memory_info()
        process.rlimit(psutil.RLIMIT_DATA, (before.data + 2**25,) * 2)
        waiting = [server.hold(), *(server.send(value) for value in range(1, queue))]
        server.wait_for_pending(queue)
        # The model is stopped, so none of these waited for it. They come to three times the limit on memory.
        assert flood(20) == 0
        assert server.metric("nv_inference_request_failure", reason="REJECTED") == 20 * len(callers)
        server.open()
        assert list(map(answer_on, waiting)) == [2 * HOLD, 2, 4, 6]
        assert flood(10) + queue == server.metric("nv_inference_request_success") > 2 * queue
        assert process.memory_info().rss < before.rss + 2**25


def test_metrics_are_answered_while_the_worker_is_frozen(tmp_path):
    for count in range(12):
        put(tmp_path / f"model{count}.onnx", scaling(count))
    with Server(tmp_path) as server:
        worker = psutil.Process(int(re.findall(r"worker +process (\d+)", server.log)[0]))
        worker.suspend()
        try:
            # With a wait for each model, these would outlast the worker, which is replaced after 10 s of silence.
            assert [server.metric("treadle_worker_restarts", model="model0") for _ in range(5)] == [0] * 5
        finally:
            worker.resume()


def test_a_timeout_ends_a_request_that_waits(server, client):
    server.hold()
    status, message = refusal(lambda: client.infer("gated", number(1), timeout=20_000))
    assert status == client.status(503, "UNAVAILABLE")
    assert "timeout" in message


def test_priority_one_goes_first(server):
    waiting = [server.hold()]
    for count, (value, priority) in enumerate([(10, 9), (20, 0), (30, 1)], 2):
        waiting.append(server.send(value, priority=priority))
        server.wait_for_pending(count)
    server.open()
    assert list(map(answer_on, waiting)) == [2 * HOLD, 20, 40, 60]
    assert server.seen() == [HOLD, 30, 20, 10]


@pytest.mark.parametrize("protocol", CLIENTS)
def test_a_client_that_leaves_cancels_its_request(server, protocol):
    cancelled = server.metric("nv_inference_request_failure", reason="CANCELED")
    held = server.hold()
    leave = server.send(55).close if protocol == "http" else server.stub().ModelInfer.future(message_of(55)).cancel
    server.wait_for_pending(2)
    leave()
    wait_until(lambda: server.metric("nv_inference_request_failure", reason="CANCELED") == cancelled + 1)
    server.open()
    assert (answer_on(held), answer_on(server.send(1))) == (2 * HOLD, 2)
    assert server.seen() == [HOLD, 1]


def test_a_models_own_error_reaches_its_caller_as_text(client):
    status, message = refusal(lambda: client.infer("gated", number(RAISE)))
    assert status == client.status(500, "INTERNAL")
    assert "naïve\r\n100% wrong" in message


def test_control_and_shared_memory_are_off(client):
    triton = client.triton
    for call in (
        lambda: triton.unload_model("gated"),
        lambda: triton.load_model("gated"),
        lambda: triton.register_system_shared_memory("region", "/treadle_absent", 8),
    ):
        status, message = refusal(call)
        assert (status, "--allow-" in message) == (client.status(403, "PERMISSION_DENIED"), True)


def test_what_is_too_large_is_refused_before_it_is_sent(server):
    connection = server.connect()
    connection.sendall(f"POST {INFER} HTTP/1.1\r\nContent-Length: {2**18 + 1}\r\n\r\n".encode())
    assert reply_on(connection)[0] == 413
    assert server.ask(INFER, bytes(2**20))[0] == 413
    assert server.ask(INFER, iter([bytes(2**16)] * 5))[0] == 413
    assert server.ask(INFER, gzip.compress(bytes(2**24)), {"Content-Encoding": "gzip"})[0] == 413
    assert server.ask("/v2", headers={"Long": "x" * 20_000})[0] == 413
    assert "nested" in server.ask("/v2/repository/index", b"[" * 100_000)[1]["error"]
    large = service_pb2.ModelInferRequest(raw_input_contents=[bytes(2**23)])
    for coding in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        assert server.stub().ModelInfer.future(large, compression=coding).code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_requests_being_received_share_a_limit(server):
    start = f"POST {INFER} HTTP/1.1\r\nContent-Length: {2**18}\r\nExpect: 100-continue\r\n\r\n".encode()
    connections = [server.connect() for _ in range(3)]
    for connection in connections:
        connection.sendall(start)
        assert connection.recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert answer_on(server.send(1)) == 2
    assert sorted(reply_on(connection)[0] for connection in connections) == [408, 408, 503]


def test_slow_clients_are_dropped(server):
    silent, silent_grpc, halfway = server.connect(), server.connect("grpc"), server.connect()
    halfway.sendall(b"GET /v2 HT")
    assert reply_on(halfway)[0] == 408
    assert (silent.recv(1), silent_grpc.recv(1)) == (b"", b"")


def test_a_grpc_call_that_sends_nothing_is_ended(server):
    def nothing():
        ended.wait(PATIENCE)
        yield from ()

    ended = threading.Event()
    call = server.channel().stream_unary("/inference.GRPCInferenceService/ModelInfer").future(nothing())
    assert "did not arrive within" in call.details()
    ended.set()


def test_clients_that_take_no_replies_are_dropped(server):
    message = message_of(1)
    message.id = "x" * 60_000
    given_up = threading.Event()

    def endless():
        try:
            while True:
                yield message
        finally:
            given_up.set()

    unread = server.stub().ModelStreamInfer(endless())
    connection = server.connect()
    with pytest.raises(ConnectionError):
        while True:
            connection.sendall(post_of("gated", as_json(**number(1)) | {"id": message.id}))
    assert given_up.wait(PATIENCE)
    with pytest.raises(grpc.RpcError, match="CANCELLED"):
        for _ in unread:
            pass


ZEROS = nets.Net("zeros", {"x": ("int64", (1,))}, {"y": nets.floats("n")}, "y = ConstantOfShape(x)")


def zeros_request(count):
    return as_json(x=np.array([count])) | {"parameters": {"binary_data_output": True}}


def zeros_message(count):
    message = service_pb2.ModelInferRequest(model_name="zeros")
    message.inputs.add(name="x", datatype="INT64", shape=[1]).contents.int64_contents.append(count)
    return message


@pytest.mark.parametrize("protocol", CLIENTS)
def test_replies_that_are_not_taken_share_a_limit(tmp_path, protocol):
    put(tmp_path / "zeros.onnx", ZEROS.onnx())
    with Gated(tmp_path, tmp_path / "zeros.onnx", "--max-body=1MiB", "--max-buffered=2MiB") as server:
        if protocol == "http":
            connection = server.connect()
            connection.sendall(post_of("zeros", zeros_request(2**23)))
            leave = connection.close
        else:
            leave = server.stub().ModelStreamInfer(iter([zeros_message(2**22)] * 4)).cancel
        wait_until(lambda: server.metric("nv_inference_request_success", model="zeros") == (protocol == "http" or 4))
        status, answer = server.ask("/v2/models/zeros/infer", zeros_request(2**18))
        assert (status, "have not taken" in answer["error"]) == (503, True)
        assert answer_on(server.send(1)) == 2
        assert server.ask(INFER, as_json(**number(1)) | {"id": "x" * 2**17})[0] == 503
        leave()
        wait_until(lambda: server.ask("/v2/models/zeros/infer", zeros_request(2**18))[0] == 200)


def test_a_stream_that_is_made_to_wait_is_not_blamed_for_it(tmp_path):
    data, headers, settings, window = 0, 1, 4, 8

    def send(kind, payload, flags=0, stream=1):
        connection.sendall(len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload)

    def framed(count, name):
        message = zeros_message(count)
        message.id = name
        return struct.pack(">BI", 0, message.ByteSize()) + message.SerializeToString()

    put(tmp_path / "zeros.onnx", ZEROS.onnx())
    # HTTP/2 by hand, to take a large reply a byte at a time while the next request is half sent.
    with Server(tmp_path, "--client-timeout=2") as server:
        connection, second = server.connect("grpc"), framed(1, "second")
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        send(settings, struct.pack(">HI", 4, 0), stream=0)
        path = b"/inference.GRPCInferenceService/ModelStreamInfer"
        send(headers, b"\x83\x86\x01\x01x\x04" + bytes([len(path)]) + path, flags=4)
        send(data, framed(2**19, "first") + second[:9])
        for _ in range(27):
            time.sleep(0.1)
            send(window, struct.pack(">I", 1))
        send(data, second[9:], flags=1)
        for stream in (0, 1):
            send(window, struct.pack(">I", 2**30), stream=stream)
        frames, replies = connection.makefile("rb"), b""
        while True:
            head = frames.read(9)
            payload = frames.read(int.from_bytes(head[:3], "big"))
            replies += payload if head[3] == data else b""
            if head[3] == headers and head[4] & 1:
                break
        assert (b"first" in replies, b"second" in replies) == (True, True)


def test_a_dawdling_client_keeps_no_memory_from_an_earlier_request(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(2**20))  # So that what is freed leaves the process.
    with Server(tmp_path, "--threads=1", "--client-timeout=600") as server:
        for _ in range(12):
            connection = server.connect()
            connection.sendall(post_of("absent", {"id": "", "unused": "x" * 2**24}))
            assert reply_on(connection)[0] == 404
            connection.sendall(b"GET /v2 HT")
        wait_until(lambda: psutil.Process(server.process.pid).memory_info().rss < 100 * 2**20)
        connection.sendall(b"TP/1.1\r\n\r\n")
        assert reply_on(connection)[0] == 200


def test_an_empty_tensor_cannot_claim_endless_rows(tmp_path):
    table = nets.floats("n", "m")
    put(tmp_path / "same.onnx", nets.Net("same", {"x": table}, {"y": table}, "y = Identity(x)").onnx())
    with Server(tmp_path) as server:
        classes = {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}
        for rows, status in ((3, 200), (2**22, 200), (2**22 + 1, 400), (2**50, 400)):
            assert server.ask("/v2/models/same/infer", as_json(x=np.empty((rows, 0), "f")) | classes)[0] == status


def test_a_request_may_run_only_for_the_hang_timeout(tmp_path):
    with Gated(tmp_path, "--hang-timeout=0.3") as server:
        status, answer = reply_on(server.send(HOLD))
        assert (status, "0.3 s" in answer["error"]) == (503, True)
        assert answer_on(server.send(1)) == 2


def test_what_is_not_the_ports_protocol_is_refused(server):
    for protocol, data in (("http", b"\x16\x03\x01"), ("http", b"GET\r\n\r\n"), ("grpc", b"GET /v2 HTTP/1.1\r\n\r\n")):
        connection = server.connect(protocol)
        connection.sendall(data)
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 400") == (protocol == "http")
    assert [server.ask(path)[0] for path in ("/nowhere", "/metrics", INFER, "/v2/logging")] == [404, 404, 405, 501]
    assert server.ask("/v2", port="metrics")[0] == 404


def test_a_fault_closes_no_connection_and_readiness_follows_the_worker(tmp_path):
    with Gated(tmp_path) as server:
        connection, stub = server.send(1), server.stub()
        assert answer_on(connection) == 2
        put(tmp_path / "slow", "")
        crash = stub.ModelInfer.future(message_of(CRASH))
        wait_until(lambda: server.ask("/v2/health/ready")[0] == 400)
        assert (server.ask("/v2/models/gated/ready")[0], server.ask("/v2/health/live")[0]) == (400, 200)
        connection.sendall(post_of("gated", as_json(**number(3))))
        (tmp_path / "slow").unlink()
        assert answer_on(connection) == 6
        assert crash.code() == grpc.StatusCode.UNAVAILABLE
        wait_until(lambda: stub.ServerReady(service_pb2.ServerReadyRequest()).ready)
        assert server.metric("treadle_worker_restarts") >= 1


def test_it_is_live_but_not_ready_while_loading_and_then_drains(tmp_path):
    put(tmp_path / "slow", "")
    with Gated(tmp_path, wait=False) as server:
        assert [server.ask(f"/v2/health/{probe}")[0] for probe in ("live", "ready")] == [200, 400]
        assert reply_on(server.send(1))[0] == 503
        (tmp_path / "slow").unlink()
        server.wait_for_line("ready")
        idle, held, queued = server.connect(), server.hold(), server.stub().ModelInfer.future(message_of(4))
        server.wait_for_pending(2)
        server.process.send_signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        server.open()
        assert (answer_on(held), queued.result().raw_output_contents[0][0]) == (2 * HOLD, 8)
        assert server.process.wait(PATIENCE) == 0


def test_connections_past_the_limit_are_told_so(tmp_path):
    with Server(tmp_path, "--max-connections=2") as server:
        kept = [server.connect(), server.connect()]
        assert server.ask("/v2") == (503, {"error": "the server has its limit of 2 connections"})
        assert server.stub().ModelInfer.future(message_of(1)).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert server.ask("/v2/health/live")[0] == 200
        for connection in kept:
            connection.close()
        wait_until(lambda: server.ask("/v2")[0] == 200)
        assert f"HTTP on {HOST}:" in server.log


def test_tls_and_a_token(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext"]
    subprocess.run([*make, f"subjectAltName=IP:{HOST}", "-out", certificate, "-keyout", key], check=True)
    token = put(tmp_path / "token", "\ufeffsesame \r\n")
    with Gated(tmp_path, "--tls-cert", certificate, "--tls-key", key, "--token-file", token) as server:
        trust = {
            "http": {"ssl_context_factory": lambda **_: gevent_context(certificate)},
            "grpc": {"root_certificates": str(certificate)},
        }
        for protocol in CLIENTS:
            client = server.client(protocol, ssl=True, **trust[protocol])
            assert client.triton.is_server_ready()
            for wrong in ({}, {"authorization": "Bearer sesamE"}, {"authorization": "sesame"}):
                status, _ = refusal(lambda: client.infer("gated", number(1), headers=wrong))  # noqa: B023
                assert status == client.status(401, "UNAUTHENTICATED")
            # With enough beside the request to fill many of TLS's records, both ways.
            result = client.infer(
                "gated", number(4), headers={"authorization": "Bearer sesame"}, request_id="x" * 3**14
            )
            assert result.as_numpy("y")[0] == 8
        with pytest.raises((ConnectionError, ssl.SSLError)):
            server.ask("/v2/health/live")


def gevent_context(certificate):
    import gevent.ssl

    context = gevent.ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certificate)
    return context


def test_mistakes_on_the_command_line(tmp_path, server):
    require_server()

    def said(*arguments, status=1):
        return command("serve", *arguments, status=status).stderr

    assert "PATH is required" in said(status=2)
    assert "there is no file" in said(*FREE_PORTS, tmp_path / "absent.engine")
    assert "would both be the model 'a'" in said(
        *FREE_PORTS, put(tmp_path / "a.onnx", ""), put(tmp_path / "a.plan", "")
    )
    assert "first line is empty" in said(tmp_path / "a.onnx", "--token-file", put(tmp_path / "token", "\n"), status=2)
    assert "--tls-cert" in said(*FREE_PORTS, tmp_path / "a.onnx", "--tls-cert", "", "--tls-key", "", status=2)
    assert "already in use" in said(tmp_path / "a.onnx", f"--http-port={server.ports['http']}")
    assert "failed to load 'a'" in said(*FREE_PORTS, tmp_path / "a.onnx")
