"""Folders of models: versions, changes, loading and unloading, and what config.pbtxt may say."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

pytest.importorskip("tritonclient")

from tritonclient.utils import InferenceServerException

from support import nets
from support.samples import sample
from support.server import CLIENTS, Server, as_json, put, scaling
from support.threads import looping, wait_until

pytestmark = pytest.mark.xdist_group("server_repository")
ONES = {"x": np.ones((1, 4), np.float32)}


def factor_of(server, model):
    status, answer = server.ask(f"/v2/models/{model}/infer", as_json(**ONES))
    return answer["outputs"][0]["data"][0] if status == 200 else status


def test_new_versions_take_over_and_lose_no_request(tmp_path):
    put(tmp_path / "net/1/model.onnx", scaling(1))
    put(tmp_path / "file.onnx", scaling(10))
    with Server(tmp_path, "--poll=0.05") as server:
        seen = []
        with looping(lambda: seen.append(factor_of(server, "net"))):
            put(tmp_path / "net/2/model.onnx", scaling(2))
            wait_until(lambda: seen[-1] == 2)
            put(tmp_path / "net/10/model.onnx", b"half a file")
            server.wait_for_line("failed to load 'net', so what was loaded before still serves: .*")
            assert (factor_of(server, "net"), server.ask("/v2/health/ready")[0]) == (2, 200)
            put(tmp_path / "net/10/model.onnx", scaling(3))
            wait_until(lambda: seen[-1] == 3)
        assert (seen, set(seen)) == (sorted(seen), {1, 2, 3})
        assert factor_of(server, "net/versions/2") == 404

        put(tmp_path / "file.onnx", scaling(20))
        wait_until(lambda: factor_of(server, "file") == 20)
        (tmp_path / "file.onnx").rename(tmp_path / "other.onnx")
        wait_until(lambda: (factor_of(server, "file"), factor_of(server, "other")) == (404, 20))


def test_only_a_model_that_is_taken_out_of_its_folder_is_unloaded(tmp_path):
    folder = tmp_path / "models"
    put(folder / "net/1/model.onnx", scaling(1))
    put(folder / "file.onnx", scaling(2))
    put(folder / "2024/notes.txt", "This is no version.")
    named = put(tmp_path / "named.onnx", scaling(3))
    with Server(folder, named, "--poll=0.05") as server:
        named.unlink()
        folder.rename(tmp_path / "away")
        for name in ("net", "file", "named"):
            server.wait_for_line(f"'{name}' cannot be looked for, and stays as it is")
        assert [factor_of(server, name) for name in ("net", "file", "named")] == [1, 2, 3]
        assert len(server.ask("/v2/repository/index", {})[1]) == 3
        shutil.rmtree(tmp_path / "away/net/1")
        (tmp_path / "away").rename(folder)
        wait_until(lambda: factor_of(server, "net") == 404)
        assert factor_of(server, "file") == 2


def test_weights_beside_a_file_are_followed_too(tmp_path):
    model = onnx.load_from_string(scaling(1))
    del model.graph.node[0]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(4, 3, np.float32), "k"))
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.onnx.data", size_threshold=0)
    with Server(tmp_path, "--poll=0.05") as server:
        assert factor_of(server, "net") == 3
        put(tmp_path / ".new", np.full(4, 5, np.float32).tobytes()).rename(tmp_path / "net.onnx.data")
        wait_until(lambda: factor_of(server, "net") == 5)


SILERO_CONFIG = """
input [{{ name: "sr" data_type: TYPE_INT64 dims: [1] }}]
sequence_batching {{
  max_sequence_idle_microseconds: 60000000
  state [{{ input_name: "state" output_name: "stateN" data_type: TYPE_FP32 {} }}]
}}
"""


def test_state_with_its_rows_in_the_middle_and_a_scalar_input(tmp_path):
    state = nets.floats(2, "n", 128)
    inputs = {"input": nets.floats("n", 1), "state": state, "sr": ("int64", ())}
    nodes = "k = Cast <to = 1> (sr) x = Mul(input, k) stateN = Add(state, x) output = ReduceMax <keepdims = 0> (stateN)"
    net = nets.Net("like_silero", inputs, {"output": nets.floats(), "stateN": state}, nodes)
    put(tmp_path / "1/model.onnx", net.onnx())
    with Server(tmp_path, "--allow-model-control", "--poll=0") as server:

        def load(dims):
            put(tmp_path / "config.pbtxt", SILERO_CONFIG.format(dims))
            return server.ask(f"/v2/repository/models/{tmp_path.name}/load", {})[0]

        client, step = server.client("grpc"), {"input": np.ones((1, 1), np.float32), "sr": np.array([3], np.int64)}
        for dims in ("dims: [2, 1, 128]", "dims: [2, -1, 128]", "initial_state { dims: [2, 1, 128] zero_data: true }"):
            assert load(dims) == 200
            results = [client.infer(tmp_path.name, step, sequence_id=1, sequence_start=i == 0) for i in range(3)]
            assert [result.as_numpy("output").item() for result in results] == [3, 6, 9]
        assert load("dims: [2, 4, 128]") == 400


def test_silero_answers_as_it_does_with_no_server(tmp_path):
    file = sample("models/silero-vad.onnx")
    put(tmp_path / "vad/1/model.onnx", file.read_bytes())
    put(tmp_path / "vad/config.pbtxt", SILERO_CONFIG.format("dims: [2, 1, 128]"))
    session, state = onnxruntime.InferenceSession(file), np.zeros((2, 1, 128), np.float32)
    with Server(tmp_path) as server:
        client = server.client("http")
        for i, sound in enumerate(np.random.default_rng(0).normal(0, 0.2, (8, 1, 576)).astype(np.float32)):
            expected, state = session.run(None, {"input": sound, "state": state, "sr": np.array(16000)})
            result = client.infer(
                "vad", {"input": sound, "sr": np.array([16000])}, sequence_id=7, sequence_start=i == 0
            )
            np.testing.assert_allclose(result.as_numpy("output"), expected, rtol=1e-3)


def test_a_sequence_stays_on_its_version_until_it_is_idle(tmp_path):
    config = "sequence_batching {{ max_sequence_idle_microseconds: {} "
    config += 'state {{ input_name: "state" output_name: "next" dims: [1, 4] }} }}'
    row = nets.floats(1, 4)
    net = nets.Net("sums", {"x": row, "state": row}, {"y": row, "next": row}, "next = Add(x, state) y = Identity(next)")
    put(tmp_path / "net/config.pbtxt", config.format(60_000_000))
    put(tmp_path / "net/1/model.onnx", net.onnx())
    with Server(tmp_path / "net", "--allow-model-control", "--poll=0", "--max-sequences=3") as server:

        def step(sequence, start=False, model="net"):
            parameters = {"sequence_id": sequence, "sequence_start": start}
            status, answer = server.ask(f"/v2/models/{model}/infer", as_json(**ONES) | {"parameters": parameters})
            return (answer["model_version"], answer["outputs"][0]["data"][0]) if status == 200 else status

        assert step("old", start=True) == step("pinned", start=True, model="net/versions/1") == ("1", 1)
        shutil.copytree(tmp_path / "net/1", tmp_path / "net/2")
        put(tmp_path / "net/config.pbtxt", config.format(1_000_000))
        assert server.ask("/v2/repository/models/net/load", {})[0] == 200
        assert (step("new", start=True), step("third", start=True), step("old")) == (("2", 1), 503, ("1", 2))
        wait_until(lambda: step("third", start=True) == ("2", 1))
        assert (step("new"), step("old")) == (400, ("1", 3))
        assert [step("pinned", start, "net/versions/1") for start in (False, True)] == [("1", 2), 404]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside") / "repository"
    put(folder.parent / "secret.onnx", scaling(99))
    for version in (1, 2, 3):
        put(folder / f"net/{version}/model.onnx", scaling(version))
    put(folder / "net/3/model.py", "raise SystemExit")
    put(folder / "script.py", "raise SystemExit")
    put(folder / "first.onnx", scaling(7))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, "--allow-model-control", "--load-model=first", "--poll=0") as running:
        yield running


@pytest.mark.parametrize("protocol", CLIENTS)
def test_loading_and_unloading(server, protocol):
    client = server.client(protocol)

    def index():
        return [(row["name"], row.get("version"), row["state"]) for row in client.json("get_model_repository_index")]

    client.triton.unload_model("net")
    assert index() == [("first", "1", "READY"), ("net", None, "UNAVAILABLE")]
    assert client.triton.is_server_ready()
    policy = {"version_policy": {"specific": {"versions": [1, 3]}}, "max_batch_size": "16"}
    client.triton.load_model("net", config=json.dumps(policy))
    assert [factor_of(server, f"net{version}") for version in ("", "/versions/1", "/versions/2")] == [3, 1, 404]
    assert client.json("get_model_config", "net")["max_batch_size"] == 16
    assert client.json("get_model_metadata", "net")["versions"] == ["1", "3"]
    client.triton.unload_model("net")
    assert (client.triton.is_model_ready("net"), factor_of(server, "net")) == (False, 404)


def test_loading_never_leaves_the_folder_or_runs_its_scripts(server, folder):
    triton = server.client("grpc").triton
    for name in ("../secret", "../secret.onnx", str(folder.parent / "secret.onnx"), "script", "script.py"):
        with pytest.raises(InferenceServerException, match="no such model"):
            triton.load_model(name)
    for file in ("../../../secret.onnx", str(folder.parent / "secret.onnx")):
        with pytest.raises(InferenceServerException, match="not a file in the model's folder"):
            triton.load_model("net", config=json.dumps({"default_model_filename": file}))
    for file in ("model.py", "model.py:model"):
        with pytest.raises(InferenceServerException, match="only when the command line names it"):
            triton.load_model("net", config=json.dumps({"default_model_filename": file}))
    with pytest.raises(InferenceServerException, match="cannot honour 'file:1/model.onnx'"):  # noqa: RUF043
        triton.load_model("net", files={"file:1/model.onnx": b"x"})
    labels = {"output": [{"name": "y", "label_filename": "../first.onnx"}]}
    with pytest.raises(InferenceServerException, match="not a file in the model's folder"):
        triton.load_model("first", config=json.dumps(labels))
    with pytest.raises(InferenceServerException, match="not a file in the model's folder"):
        triton.load_model("first", config=json.dumps(labels).replace("../", ""))


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ('backend: "python"', "cannot honour backend 'python'"),
        ('\nensemble_scheduling { step [{ model_name: "a" }] }', 'line 2: Treadle cannot honour "ensemble_scheduling"'),
        ("model_transaction_policy { decoupled: true }", "cannot honour 'decoupled'"),
        ('input { name: "x" optional: true }', "cannot honour 'optional' of input 'x'"),
        ('name: "other"', "name is 'other'"),
        ("max_batch_size: [", "line 1"),
        ("version_policy { specific { versions: 9 } }", "no numbered folder"),
        ('input { name: "z" }', "names input 'z'"),
        ('input { name: "x" data_type: TYPE_INT32 }', "TYPE_INT32, and the model has TYPE_FP32"),
        ('max_batch_size: 2 output { name: "y" dims: 5 }', "shape [-1,5], and the model has [-1,4]"),
        ('max_batch_size: 2 input { name: "x" dims: 3 reshape { shape: 4 } }', "cannot be reshaped"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, folder, config, complaint):
    file = put(folder / "net/config.pbtxt", config)
    status, answer = server.ask("/v2/repository/models/net/load", {})
    file.unlink()
    assert status == 400
    assert complaint in answer["error"]
