"""`treadle detect`, on folders as people keep them."""

import json
import os
import pathlib

import numpy as np
import pytest
from PIL import Image

import treadle
from support import files, manual, nets
from support.command import command, complaint
from support.pictures import saved, scene
from support.samples import sample

JPEG = saved(scene(160, 120))


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(contents):
    for name, content in contents.items():
        pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(name).write_bytes(content)


def detect(*arguments, model=None, status=0):
    done = command("detect", "--device", "cpu", model or manual.face_finder(), *arguments, status=status)
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("flags", [[], ["--isolated"]])
def test_each_picture_gets_the_detectors_answer_in_order(flags):
    names = [f"album/{i:02}.jpg" for i in range(30)]
    write({name: saved(scene(60 + 9 * i, 100), orientation=1 + i % 8) for i, name in enumerate(names)})
    lines = detect("album", "--score", "0.8", *flags)
    assert [(line["file"], line["width"]) for line in lines] == [(name, 60 + 9 * i) for i, name in enumerate(names)]
    detector = treadle.Detector(manual.face_finder(), device="cpu", score=0.8)
    for line in lines:
        (found,) = line["detections"]
        assert (found["score"], found["label"], found["name"], found["keypoints"]) == (0.9, 0, "face", [])
        np.testing.assert_allclose(found["box"], detector(line["file"]).boxes[0], atol=0.006)


def test_bad_files_get_their_own_errors_and_stop_nothing():
    write({"in/a.jpg": JPEG[:200], "in/b.JPG": JPEG, "in/c.png": b"", os.fsdecode(b'in/d"\n\xff.jpg'): JPEG})
    write({"in/._b.JPG": b"a shadow", "in/notes.txt": b"hello", "in/.git/e.jpg": b"", "empty/notes.txt": b""})
    os.symlink("..", "in/loop")
    os.symlink("gone.jpg", "in/e.jpg")
    os.mkfifo("in/f.jpg")
    lines = detect("in", "missing.jpg", "empty", "in/notes.txt", status=3)
    assert {line["file"]: "error" in line for line in lines} == {
        "in/a.jpg": True,
        "in/b.JPG": False,
        "in/c.png": True,
        'in/d"\n\ufffd.jpg': False,
        "in/e.jpg": True,
        "in/f.jpg": True,
        "missing.jpg": True,
        "empty": True,
        "in/notes.txt": True,
    }
    assert "from a pipe" in detect("in/f.jpg", status=3)[0]["error"]
    assert "pixels" in detect("in/b.JPG", "--max-pixels", "100", status=3)[0]["error"]


def test_drawn_copies_keep_their_paths_and_never_share_one():
    write({"a/x.JPG": JPEG, "a/deep/y.bmp": saved(scene(160, 120), "BMP"), "b/x.JPG": JPEG})
    for _ in range(2):
        drawn = [line["drawn"] for line in detect("a", "b/x.JPG", "--draw", "a/drawn", "--overwrite")]
        assert drawn == ["a/drawn/deep/y.bmp.png", "a/drawn/x.JPG", "a/drawn/x-2.JPG"]
    changed = (np.asarray(Image.open(drawn[0])) != scene(160, 120)).any(-1).mean()
    assert 0 < changed < 0.5 and Image.open(drawn[1]).format == "JPEG"


def test_a_copy_leaves_the_files_already_in_its_folder_alone():
    kept = {"album/x.jpg": b"precious", "album/x-2.jpg": b"also precious", "elsewhere.jpg": b"and this"}
    write({"new/x.jpg": JPEG, **kept})
    os.symlink("../elsewhere.jpg", "album/x-3.jpg")
    assert detect("new", "--draw", "album")[0]["drawn"] == "album/x-4.jpg"
    assert {name: pathlib.Path(name).read_bytes() for name in kept} == kept


def test_a_folder_that_cannot_take_copies_is_refused_before_any_work():
    write({"x.jpg": JPEG, "file": b""})
    assert "cannot write in file" in complaint("detect", manual.face_finder(), "x.jpg", "--draw", "file")


@pytest.mark.parametrize("arguments", [["a", "--draw", "a/"], ["a/x.jpg", "b/x.jpg", "--draw", "link"]])
def test_a_copy_never_replaces_a_picture(arguments):
    write({"a/x.jpg": JPEG, "b/x.jpg": JPEG})
    os.symlink("b", "link")
    assert "would replace" in complaint("detect", manual.face_finder(), *arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_are_read_as_windows_saves_them(encoding):
    write({"x.jpg": JPEG, "names.txt": "tête \r\n\r\n".encode(encoding)})
    assert detect("x.jpg", "--names", "names.txt")[0]["detections"][0]["name"] == "tête"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_names_may_have_any_line_ending(ending):
    write({"x.jpg": JPEG, "names.txt": f"a{ending}b{ending}c{ending}".encode()})
    assert "has 3 entries" in complaint("detect", "-d", "cpu", manual.face_finder(), "x.jpg", "--names", "names.txt")


def test_a_model_that_is_no_detector_is_refused():
    write({"x.jpg": JPEG})
    assert "affine.onnx" in complaint("detect", "-d", "cpu", files.onnx_file(nets.AFFINE), "x.jpg", status=1)


def test_a_real_face_has_five_keypoints_inside_its_box():
    (line,) = detect(sample("images/astronaut.png"), "--size", "320x320", model=sample("models/yunet-n-dynamic.onnx"))
    face = line["detections"][0]
    points = np.array(face["keypoints"])
    assert points.shape == (5, 2) and (face["box"][:2] < points).all() and (points < face["box"][2:]).all()
