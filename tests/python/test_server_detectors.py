"""Pictures in and boxes out, and models from a Python file."""

import json
import subprocess

import numpy as np
import pytest

pytest.importorskip("tritonclient")

from tritonclient.utils import InferenceServerException

import treadle
from support.pictures import model_file, saved, scene
from support.server import CLIENTS, Server, put, scaling

pytestmark = pytest.mark.xdist_group("server_detectors")
PIXELS = scene(90, 70)
JPEG = saved(PIXELS)

MODELS = """
import treadle

strict = treadle.Detector({path!r}, score=0.99, device="cpu")
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rows = np.array([[[1, 2, 30, 40, 0.9, 1], [35, 9, 60, 50, 0.7, 0]]])
    metadata = {"author": "Ultralytics", "task": "detect", "names": """{0: 'cat', 1: 'a "café"'}"""}
    made = model_file("served", (64, 64), [rows], metadata=metadata)
    with open(made, "rb") as file:
        return put(tmp_path_factory.mktemp("detectors") / "pets.onnx", file.read())


@pytest.fixture(scope="module")
def expected(path):
    with treadle.Detector(path, device="cpu") as detector:
        found = detector(JPEG)
    assert len(found) == 2
    return found


@pytest.fixture(scope="module")
def server(path):
    script = put(path.with_name("models.py"), MODELS.format(path=str(path)))
    plain = put(path.with_name("plain.onnx"), scaling(2))
    with Server("--detector", path, f"{script}:strict", plain, "--allow-model-control") as running:
        yield running


@pytest.mark.parametrize("protocol", CLIENTS)
def test_a_picture_as_bytes_or_as_pixels(server, expected, protocol):
    client = server.client(protocol)
    assert client.json("get_model_metadata", "pets")["inputs"][0]["datatype"] == "BYTES"
    for picture in (np.array([JPEG], object), PIXELS):
        result = client.infer("pets", {"picture": picture})
        for name in ("boxes", "scores", "labels", "keypoints"):
            np.testing.assert_array_equal(result.as_numpy(name), getattr(expected, name))
    assert client.infer("strict", {"picture": np.array([JPEG], object)}).as_numpy("boxes").shape == (0, 4)
    for pictures, complaint in (([JPEG, JPEG], "exactly one BYTES element"), ([b"no picture"], "picture")):
        with pytest.raises(InferenceServerException, match=complaint) as caught:
            client.infer("pets", {"picture": np.array(pictures, object)})
        assert caught.value.status() == client.status(400, "INVALID_ARGUMENT")


def test_a_picture_from_curl(server, expected, tmp_path):
    address = f"http://{server.address('http')}/v2/models/pets/detect"
    curl = ["curl", "--silent", "--noproxy", "*", "--data-binary", f"@{put(tmp_path / 'photo.jpg', JPEG)}", address]
    found = json.loads(subprocess.run(curl, capture_output=True, check=True).stdout)
    assert [(each["name"], each["label"], each["keypoints"]) for each in found] == [('a "café"', 1, []), ("cat", 0, [])]
    np.testing.assert_array_equal(np.float32([each["box"] for each in found]), expected.boxes)
    np.testing.assert_array_equal(np.float32([each["score"] for each in found]), expected.scores)
    assert server.ask("/v2/models/strict/detect", JPEG) == (200, [])
    assert "--detector" in server.ask("/v2/models/plain/detect", JPEG)[1]["error"]


def test_a_detector_loads_with_the_configuration_that_it_reports(server):
    config = server.ask("/v2/models/pets/config")[1]
    assert server.ask("/v2/repository/models/pets/load", {"parameters": {"config": json.dumps(config)}})[0] == 200
    assert server.ask("/v2/models/pets/config")[1] == config
    assert len(server.ask("/v2/models/pets/detect", JPEG)[1]) == 2
