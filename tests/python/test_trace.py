"""TREADLE_TRACE, and the busy share and overlap."""

import collections
import itertools
import json

import pytest

import treadle
from support import files, nets
from support.gate import row
from support.processes import check_script
from support.threads import at_once


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_TRACE", str(tmp_path / "trace.json"))
    return tmp_path / "trace.json"


def tracks_in(path):
    """Each track's slices in order of time, by process and name. They never overlap, even when rounded."""
    events = json.loads(path.read_text())
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = collections.defaultdict(list)
    for event in sorted((event for event in events if event["ph"] == "X"), key=lambda event: event["ts"]):
        tracks[event["pid"], names[event["pid"], event["tid"]]].append(event)
    for slices in tracks.values():
        assert all(a["dur"] == 0 or 0 < a["dur"] <= b["ts"] - a["ts"] - 0.02 for a, b in itertools.pairwise(slices))
    return tracks


def count_steps(path):
    return collections.Counter(event["name"] for slices in tracks_in(path).values() for event in slices)


def test_every_request_and_batch_is_in_the_trace(backend, trace):
    model = backend.load(nets.AFFINE)
    at_once(8, lambda caller: [nets.AFFINE.check_call(model, caller) for _ in range(20)])
    list(model.map(nets.AFFINE.request(seed) for seed in range(40)))
    stats = model.stats()
    model.close()
    assert count_steps(trace) == {"upload": 200, "wait": 200, "run": 200, "return": 200, "batch": stats["batches"]}
    batches = [event for slices in tracks_in(trace).values() for event in slices if event["name"] == "batch"]
    assert sum(batch["args"]["rows"] for batch in batches) == 200
    assert {batch["args"]["clock"] for batch in batches} == {"card" if backend.on_card else "host"}
    assert 0 < stats["busy_share"] <= 1 <= stats["overlap"]


def test_a_cancelled_request_is_shown_as_dropped(gated, trace):
    gate = gated()
    gate.block()
    assert gate.model.submit(row(1)).cancel()
    gate.open()
    gate.model.close()
    assert count_steps(trace) == {"upload": 2, "wait": 1, "run": 1, "return": 1, "dropped": 1, "batch": 1}


def test_processes_share_the_file_and_write_it_at_exit(trace):
    check_script(
        """
        child = os.fork()
        model = backends.make("onnxruntime").load(nets.AFFINE)
        for seed in range(5):
            nets.AFFINE.check_call(model, seed)
        if child:
            os.wait()
        """
    )
    assert len({process for process, _ in tracks_in(trace)}) == 2
    assert count_steps(trace)["return"] == 10


def test_a_models_name_stays_text(trace, tmp_path):
    path = tmp_path / 'a "quoted\\\n{name}é.onnx'
    path.write_bytes(files.onnx_file(nets.AFFINE).read_bytes())
    with treadle.load(path, device="cpu") as model:
        nets.AFFINE.check_call(model)
    assert {name for _, name in tracks_in(trace)} == {f"{path.name}: cpu lane 00", f"{path.name}: requests 00"}


@pytest.mark.parametrize("content", ["x", "[\n1\n]\n", None], ids=["short", "another array", "a folder"])
def test_a_file_that_is_no_trace_is_refused_and_kept(trace, content):
    trace.write_text(content) if content else trace.mkdir()
    with pytest.raises(treadle.InvalidInput, match=r"TREADLE_TRACE names .* cannot take a trace"):
        treadle.load(files.onnx_file(nets.AFFINE), device="cpu")
    assert trace.is_dir() or trace.read_text() == content
