"""Plans as people have them, on real TensorRT."""

import json
import struct

import pytest

import treadle
from support import files
from support.backends import TENSORRT
from support.nets import TOKENS

pytestmark = pytest.mark.backends(*TENSORRT)
METADATA = {"task": "detect", "imgsz": [640, 640], "names": {"0": "piéton"}}


@pytest.fixture
def plan(backend):
    return files.plan_file(TOKENS).read_bytes()


@pytest.fixture
def load(backend, tmp_path):
    def load(content):
        (tmp_path / "given.engine").write_bytes(content)
        return backend.load_file(tmp_path / "given.engine")

    return load


def test_a_plain_plan_says_which_route_serves_it(backend, load, plan):
    model = load(plan)
    assert ("C++ SDK" if backend.is_sdk else "Python bindings") in str(model)
    assert model.metadata == {}
    TOKENS.check_call(model)


def test_a_plan_from_ultralytics_loads_and_keeps_its_metadata(load, plan):
    header = json.dumps(METADATA).encode()
    model = load(struct.pack("<I", len(header)) + header + plan)
    assert model.metadata == METADATA
    TOKENS.check_call(model)


def test_a_plan_after_its_length_in_digits_loads(load, plan):
    TOKENS.check_call(load(b"%d" % len(plan) + plan))


def test_a_bad_plan_is_told_its_file_cause_and_remedy_and_a_good_one_still_loads(load, plan):
    from_version_8 = b"ftrt" + bytes(20) + bytes([8, 6, 1, 6]) + bytes(1000)
    for content, message in [
        (plan[: len(plan) // 2], r"cut off.*copy it again"),
        (from_version_8, r"TensorRT\S* \d+\.\d+.*built by TensorRT 8\.6\.1.*build it again"),
        (b"just some text" * 100, r"does not look like a plan"),
    ]:
        with pytest.raises(treadle.ModelError, match=rf"given\.engine.*{message}"):
            load(content)
    TOKENS.check_call(load(plan))
