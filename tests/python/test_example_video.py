"""examples/video_actions. The generated detector sees 40 people in a bright frame, and nobody in a dark one."""

import contextlib
import functools
import http.server
import itertools
import json
import resource
import signal
import threading
from unittest import mock

import numpy as np
import pytest

from support import examples, files
from support.nets import Net
from support.samples import sample

cv2 = pytest.importorskip("cv2")
pytest.importorskip("torch")

SCRIPT = "video_actions/video_actions.py"
PEOPLE = 40
video_actions = examples.module("video_actions", "video_actions")


def crowd():
    rows = np.zeros((1, 84, 189))
    for person in range(PEOPLE):
        rows[0, :5, person] = [6 + 12 * (person % 8), 6 + 12 * (person // 8), 8, 8, 0.9 - person / 100]
    return Net(
        "crowd",
        {"images": ("float32", (1, 3, 96, 96))},
        {"output0": ("float32", (1, 84, 189))},
        f"""{examples.constant("rows", rows)} level = ReduceMean<keepdims = 0>(images)  lit = Round(level)
            output0 = Mul(rows, lit)""",
    )


# Action 1 for a box whose left edge is in the right half of a frame 256 wide, and else action 0.
SIDES = Net(
    "sides",
    {
        "slow": ("float32", (1, 3, 8, "h", "w")),
        "fast": ("float32", (1, 3, 32, "h", "w")),
        "boxes": ("float32", (32, 5)),
    },
    {"actions": ("float32", (32, 2))},
    f"""{examples.constant("left", [[0, 0], [0, 1], [0, 0], [0, 0], [0, 0]])} {examples.constant("half", [128, 0])}
        edges = MatMul(boxes, left)  actions = Add(edges, half)""",
)


@pytest.fixture
def video(tmp_path):
    """A dark clip, a bright one, and five more bright frames."""
    out = cv2.VideoWriter(str(tmp_path / "in.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (192, 192))
    for level in [0] * 32 + [220] * 37:
        out.write(np.full((192, 192, 3), level, np.uint8))
    out.release()
    return tmp_path / "in.avi"


def frames_of(path):
    source = cv2.VideoCapture(str(path))
    return [source.retrieve()[1] for _ in iter(source.grab, False)]


def annotate(*arguments):
    return list(map(json.loads, examples.output_of(SCRIPT, *arguments).splitlines()))


def test_nobody_a_crowd_and_a_short_last_clip(video, tmp_path):
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfleft\r\nright\r\n")
    models = map(files.onnx_file, (crowd(), SIDES))
    clips = annotate(*models, video, tmp_path / "out.mp4", "--names", tmp_path / "names.txt")
    assert [(clip["first_frame"], clip["frames"]) for clip in clips] == [(0, 32), (32, 32), (64, 5)]
    sides = (["left"] * 4 + ["right"] * 4) * 5
    assert [[person["action"] for person in clip["people"]] for clip in clips] == [[], sides, sides]
    assert [frame.std() > 10 for frame in frames_of(tmp_path / "out.mp4")] == [False] * 32 + [True] * 37


def test_a_stream_and_the_generated_slowfast(video, tmp_path):
    examples.output_of("video_actions/make_slowfast.py", tmp_path / "slowfast.onnx", "--size", 64, 48)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{video.name}"
        clips = annotate(files.onnx_file(crowd()), tmp_path / "slowfast.onnx", address, tmp_path / "out.mp4")
        server.shutdown()
    assert [len(clip["people"]) for clip in clips] == [0, PEOPLE, PEOPLE]


def noise(path, codec, frames):
    out = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, (96, 96))
    for frame in np.random.default_rng(0).integers(0, 100, (frames, 96, 96, 3), np.uint8):
        out.write(frame)
    out.release()
    return path


@pytest.mark.parametrize("seed", range(5))
def test_reading_goes_on_past_damaged_frames(tmp_path, capsys, seed):
    content = bytearray(noise(tmp_path / "in.mp4", "mp4v", 100).read_bytes())
    start, length = np.random.default_rng(seed).integers(len(content) // 8, len(content) // 2), len(content) // 20
    content[start : start + length] = bytes(length)
    (tmp_path / "in.mp4").write_bytes(content)
    video = video_actions.Video(str(tmp_path / "in.mp4"))
    assert 90 < len(list(video)) < 100 and not video.fault
    assert "damaged frames" in capsys.readouterr().err


def test_a_stream_that_has_stalled_is_not_asked_again(video):
    stalled = video_actions.Video(str(video))
    stalled.source = mock.Mock(**{"read.return_value": (False, None)})
    with mock.patch.object(video_actions, "time", **{"monotonic.side_effect": itertools.count(0, 30)}):
        assert (list(stalled), stalled.source.read.call_count) == ([], 1)
    assert "fell silent" in stalled.fault


def test_a_video_that_is_cut_off_is_an_error_and_what_came_before_is_kept(tmp_path):
    source, output = noise(tmp_path / "in.mkv", "mp4v", 100), tmp_path / "out.mp4"
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    count = len(frames_of(source))
    result = examples.run(SCRIPT, *map(files.onnx_file, (crowd(), SIDES)), source, output)
    assert result.stderr.endswith(f"is cut off after {count / 10} s of 10.0 s; {output} holds all that came before\n")
    assert result.returncode == 1 and 32 < count < 64
    assert len(frames_of(output)) == sum(json.loads(line)["frames"] for line in result.stdout.splitlines()) == count


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize(
    "times", [range(60), range(-20, 40), [*range(30), *range(30, 330, 10)]], ids=["even", "trimmed", "uneven"]
)
def test_only_a_video_that_is_cut_off_is_said_to_be(tmp_path, suffix, times):
    av = pytest.importorskip("av")
    path = tmp_path / f"in{suffix}"
    with av.open(path, "w", options={"movflags": "faststart"} if suffix == ".mp4" else {}) as out:
        stream = out.add_stream("mpeg4", 10, width=96, height=96, bit_rate=10**7)
        for time, pixels in zip(
            times, np.random.default_rng(0).integers(0, 99, (60, 96, 96, 3), np.uint8), strict=True
        ):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = time
            out.mux(stream.encode(frame))
    whole = video_actions.Video(str(path))
    assert len(list(whole)) >= 40 and not whole.fault
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    cut = video_actions.Video(str(path))
    assert list(cut) and "cut off" in cut.fault


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_live_stream_that_is_stopped_leaves_a_whole_video(tmp_path, stop):
    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            with contextlib.suppress(ConnectionError):
                while True:
                    self.wfile.write(cv2.imencode(".jpg", np.full((96, 96, 3), 220, np.uint8))[1].tobytes())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        models, address = map(files.onnx_file, (crowd(), SIDES)), f"http://127.0.0.1:{server.server_port}/live.mjpeg"
        with examples.start(SCRIPT, *models, address, tmp_path / "out.mp4") as process:
            lines = [process.stdout.readline()]
            process.send_signal(stop)
            lines += process.stdout
            assert (process.wait(), process.stderr.read()) == (0, "")
        server.shutdown()
    assert len(frames_of(tmp_path / "out.mp4")) == sum(json.loads(line)["frames"] for line in lines) > 32


def test_a_full_disk_is_an_error_and_what_fitted_can_be_played(tmp_path):
    arguments = *map(files.onnx_file, (crowd(), SIDES)), noise(tmp_path / "in.avi", "MJPG", 600), tmp_path / "out.mkv"
    with examples.start(SCRIPT, *arguments) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (300_000, 300_000))
        assert process.communicate()[1].endswith("is the disk full?\n") and process.returncode == 1
    assert len(frames_of(tmp_path / "out.mkv")) > 32


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_read_the_same_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "names.txt").write_bytes("sit \r\ncafé\r\n".encode(encoding))
    assert video_actions.read_names(tmp_path / "names.txt") == ["sit", "café"]


def test_the_source_is_never_written_over(video):
    before = video.read_bytes()
    result = examples.run(SCRIPT, "yolo.onnx", "slowfast.onnx", video, video)
    assert (result.returncode, result.stderr, video.read_bytes()) == (1, f"{video} exists already\n", before)


def test_a_real_detector_follows_one_person_through_a_real_video(tmp_path):
    models = sample("models/yolox-nano.onnx"), files.onnx_file(SIDES)
    clips = annotate(*models, sample("video/sign-walk.mkv"), tmp_path / "out.mp4")
    assert [len(clip["people"]) for clip in clips] == [1, 1, 1]
    assert len(frames_of(tmp_path / "out.mp4")) == len(frames_of(sample("video/sign-walk.mkv")))
