"""Detectors, against the OpenCV and NumPy reference: on generated models of each signature, and on real ones."""

import asyncio
import concurrent.futures
import functools
import io
import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import treadle
from support import files, nets
from support.pictures import DEVICES, STORED, assert_same, model_file, reference, saved, scene, with_engine
from support.samples import sample
from treadle import pictures

on_each_device = pytest.mark.parametrize("device", DEVICES)
SIZE = 256, 128
CELLS = [256 * 128 // stride**2 for stride in (8, 16, 32, 64, 128)]
ANCHORS = sum(CELLS[:3])
WIDE, TALL = scene(500, 200), scene(90, 140, 1)
FEW = {"lanes": 2}
ULTRALYTICS = {"task": "detect", "names": """{0: 'cat', 1: "dog's \\"tail\\"", 2: 'caf\\xe9 12 猫'}"""}


def uniform(low, high, *shape):
    return np.random.default_rng([int(1000 * high), *shape]).uniform(low, high, shape).astype(np.float32)


def sparse(*shape):
    """Scores, a few of which are high."""
    return uniform(0, 1, *shape) ** 16


def scrfd(strides, keypoints, batch):
    anchors = [(*batch, cells * (2 if strides == 3 else 1)) for cells in CELLS[:strides]]
    return [
        *(sparse(*shape, 1) for shape in anchors),
        *((uniform(1, 3, *shape, 4), np.ones(1)) for shape in anchors),
        *(uniform(-2, 2, *shape, 10) for shape in anchors if keypoints),
    ]


def yunet():
    return [
        *(sparse(1, cells, 1) for cells in CELLS[:3]),
        *(uniform(0.6, 1, 1, cells, 1) for cells in CELLS[:3]),
        *((uniform(0, 1.5, 1, cells, 4), np.array([0.01, 0.01, 0, 0])) for cells in CELLS[:3]),
        *(uniform(-2, 2, 1, cells, 10) for cells in CELLS[:3]),
    ]


def ultra_light():
    starts = uniform(-0.1, 0.9, 1, 400, 2)
    return [sparse(1, 400, 2), (np.dstack([starts, starts + uniform(0.05, 0.3, 1, 400, 2)]), np.full(1, 0.1))]


def yolox(classes=3):
    table = np.dstack([uniform(0, 2, 1, ANCHORS, 4), uniform(0.5, 1, 1, ANCHORS, 1), sparse(1, ANCHORS, classes)])
    return [(table, np.array([0.01, 0.01] + [0] * (3 + classes)))]


def ultralytics(extra=0):
    columns = uniform(0, 200, 1, ANCHORS, 2), uniform(20, 80, 1, ANCHORS, 2), sparse(1, ANCHORS, 3)
    table = np.dstack([*columns, uniform(0, 99, 1, ANCHORS, extra)]).swapaxes(1, 2)
    return [(table, np.array([[10], [10]] + [[0]] * (5 + extra)))]


def suppressed():
    starts = uniform(0, 100, 1, 300, 2)
    table = np.dstack([starts, starts + 90, sparse(1, 300, 1), np.floor(uniform(0, 3, 1, 300, 1))])
    return [(table, np.array([10, 10, 10, 10, 0, 0]))]


LAYOUTS = {
    **{
        f"scrfd {strides * (2 + keypoints)} {batch}": functools.partial(scrfd, strides, keypoints, batch)
        for strides in (3, 5)
        for keypoints in (False, True)
        for batch in ((), (1,))
    },
    "yunet": yunet,
    "ultra-light": ultra_light,
    "yolox": yolox,
    "ultralytics": ultralytics,
    "ultralytics-nms": suppressed,
}


def generated(layout):
    tables = LAYOUTS[layout]()
    order = np.random.default_rng(3).permutation(len(tables)).tolist()
    return model_file(layout, SIZE, tables, order=order, metadata=ULTRALYTICS if "ultralytics" in layout else {})


@functools.cache
def shared(device):
    """One detector for many tests, none of which may close it."""
    return treadle.Detector(generated("scrfd 9 (1,)"), device=device, **FEW)


@on_each_device
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_recognised_and_read(device, layout):
    family = layout.split()[0]
    expected = reference(family, generated(layout), SIZE)
    with treadle.Detector(generated(layout), device=device, antialias=False, **FEW) as detector:
        assert (detector.family, detector.size, detector.device) == (family, SIZE, device)
        for picture in WIDE, TALL, saved(WIDE), WIDE[:1, :1]:
            assert len(detector(picture)) > 5
            assert_same(detector(picture), expected(picture), 0.2)


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize(("layout", "antialiases"), [("ultra-light", True), ("yunet", False)])
def test_only_ultra_light_antialiases_unless_told(layout, antialiases, isolated):
    stripes = np.zeros((384, 768), np.uint8)
    stripes[:, 1::3] = 255  # Shrunk to a third, they are white to OpenCV, and dark grey on average.

    def boxes(**options):
        with treadle.Detector(generated(layout), device="cpu", isolated=isolated, **options, **FEW) as detector:
            return detector(stripes).boxes.tolist()

    assert boxes(antialias=antialiases) == boxes() != boxes(antialias=not antialiases)


def test_map_refuses_one_picture_and_takes_a_stack():
    detector = shared("cpu")
    for one in WIDE, WIDE[..., 0], "photo.jpg", bytearray(saved(WIDE)), io.BytesIO(saved(WIDE)):
        with pytest.raises(treadle.InvalidInput, match="several pictures"):
            list(detector.map(one))
    for stack in np.stack([WIDE, WIDE]), np.stack([WIDE, WIDE])[..., 0]:
        assert len(list(detector.map(stack))) == 2


def test_ultralytics_names_its_classes():
    detector = treadle.Detector(generated("ultralytics"), device="cpu")
    assert detector.names == ("cat", 'dog\'s "tail"', "café 12 猫")
    found = detector(WIDE)
    assert found.names == [detector.names[label] for label in found.labels]
    assert treadle.Detector(generated("ultralytics"), device="cpu", names=list("abc")).names == ("a", "b", "c")
    assert treadle.Detector(generated("yolox"), device="cpu").names == ("0", "1", "2")


@pytest.mark.gpu
def test_an_ultralytics_plan_names_its_classes(tmp_path):
    notes = json.dumps({"task": "detect", "names": {"0": "a", "1": "b", "2": "c"}, "imgsz": [128, 256]}).encode()
    plan = files.plan_from(generated("ultralytics")).read_bytes()
    (tmp_path / "yolo.engine").write_bytes(len(notes).to_bytes(4, "little") + notes + plan)
    with treadle.Detector(tmp_path / "yolo.engine", **FEW) as detector:
        assert detector.names == ("a", "b", "c")
        assert_same(detector(WIDE), reference("ultralytics", generated("ultralytics"), SIZE)(WIDE), 0.2)


@on_each_device
def test_poses_give_keypoints_and_masks_are_passed_over(device):
    expected = reference("ultralytics", generated("ultralytics"), SIZE)(TALL)
    masks = [*ultralytics(4), uniform(0, 1, 1, 4, 32, 64)]
    path = model_file("masks", SIZE, masks, order=[1, 0], metadata=ULTRALYTICS | {"task": "segment"})
    assert_same(treadle.Detector(path, device=device, **FEW)(TALL), expected, 0.2)

    ((table, _),) = poses = ultralytics(6)
    path = model_file("poses", SIZE, poses, metadata=ULTRALYTICS | {"task": "pose", "kpt_shape": "[2, 3]"})
    found = treadle.Detector(path, device=device, **FEW)(TALL)
    best = table[0, 7:, table[0, 4:7].max(0).argmax()].reshape(2, 3)[:, :2]
    np.testing.assert_allclose(found.keypoints[0], pictures.place(TALL, SIZE, fit="letterbox").to_picture(best), 1e-4)
    assert_same(found, expected._replace(keypoints=found.keypoints), 0.2)


def test_a_yolox_that_decodes_its_own_grid_is_noticed():
    ((table, _),) = yolox()
    cells = sys.modules["usual_way"].cells(SIZE, (8, 16, 32))
    decoded = table.copy()
    decoded[..., :4] = np.dstack([table[..., :2] + cells[:, :2], np.exp(table[..., 2:4])]) * cells[:, 2:]
    found = treadle.Detector(model_file("decoded", SIZE, [decoded]), device="cpu")(WIDE)
    assert_same(found, with_engine("yolox", lambda _: [table], SIZE)(WIDE))


def test_a_yolov6_is_not_taken_for_a_yolox():
    ((table, _),) = yolox()
    table[..., 4] = 1
    with pytest.raises(treadle.ModelError, match="YOLOv6"):
        treadle.Detector(model_file("yolov6", SIZE, [table]), device="cpu")


@on_each_device
def test_half_precision_is_read_and_written(device):
    scores, (boxes, _) = ultra_light()
    tables = [table.astype(np.float16).astype(np.float32) for table in (scores, boxes)]
    found = treadle.Detector(model_file("half", SIZE, tables, dtype=np.float16), device=device, **FEW)(WIDE)
    assert_same(found, with_engine("ultra-light", lambda _: tables, SIZE)(WIDE))


@on_each_device
@pytest.mark.parametrize(("count", "levels", "overlap"), [(700, 10**6, 0.3), (3000, 4, 0.5), (40000, 1000, 0.1)])
def test_suppression_agrees_with_the_reference(device, count, levels, overlap):
    """Corners on a coarse grid and few levels of score make ties, twins, empty boxes and overlaps of just 0.5."""
    random = np.random.default_rng(count)
    starts = random.integers(0, 60, (1, count, 2))
    sides = random.integers(0 if count < 10000 else 3, 9, (1, count, 2))
    scores = random.integers(1, levels + 1, (1, count, 1)) / levels
    table = np.dstack([2 * starts, 2 * (starts + sides), scores, random.integers(0, 3, (1, count, 1))]).astype("f4")
    path = model_file(f"{count} boxes", SIZE, [table], metadata=ULTRALYTICS)
    expected = with_engine("ultralytics-nms", lambda _: [table], SIZE, score=0, overlap=overlap)(scene(*SIZE))
    with treadle.Detector(path, device=device, score=0, overlap=overlap, **FEW) as detector:
        assert 100 < len(expected.scores) < count
        assert_same(detector(scene(*SIZE)), expected, 0, 0)


@on_each_device
def test_what_is_not_a_number_is_never_reported(device):
    rows = [[1, 1, 9, 9, np.nan, 0], [np.nan, 1, 9, 9, 0.9, 0], [1, 1, np.inf, 9, 0.8, 0], [1, 2, 3, 4, 0.7, 7]]
    path = model_file("nan", SIZE, [np.array([rows])], metadata=ULTRALYTICS)
    found = treadle.Detector(path, device=device, verify=False, **FEW)(scene(*SIZE))
    assert (found.boxes.tolist(), found.names) == ([[1, 2, 3, 4]], ["7"])


@on_each_device
def test_thresholds_and_the_cap_can_be_set(device):
    path = generated("scrfd 9 (1,)")
    expected = reference("scrfd", path, SIZE, score=0.2, overlap=0.1, most=7)(WIDE)
    found = treadle.Detector(path, device=device, score=0.2, overlap=0.1, max_results=7, **FEW)(WIDE)
    assert_same(found, expected, 0.2)
    nothing = treadle.Detector(path, device=device, score=1, **FEW)(WIDE)
    assert (nothing.boxes.shape, nothing.keypoints.shape, nothing.to_list()) == ((0, 4), (0, 5, 2), [])
    assert np.array_equal(nothing.draw(WIDE), WIDE)


def test_an_ambiguous_signature_asks_for_the_family():
    path = model_file("one class", SIZE, yolox(1))
    with pytest.raises(treadle.InvalidInput, match="name one as `family`: 'yolox', 'ultralytics-nms'"):
        treadle.Detector(path, device="cpu")
    assert_same(treadle.Detector(path, device="cpu", family="yolox")(WIDE), reference("yolox", path, SIZE)(WIDE), 0.2)


def test_what_is_no_detector_is_refused():
    with pytest.raises(treadle.ModelError, match=r"affine.onnx: it is not a detector.*'x' float32"):
        treadle.Detector(files.onnx_file(nets.AFFINE))
    with pytest.raises(treadle.ModelError, match="as 'scrfd' at 128x128: it lacks an output of 512 anchors"):
        treadle.Detector(model_file("wrong grid", (128, 128), scrfd(3, True, ())), device="cpu")
    with pytest.raises(treadle.ModelError, match="not a detector"):
        treadle.Detector(model_file("turned boxes", SIZE, ultralytics(1), metadata=ULTRALYTICS | {"task": "obb"}))
    with pytest.raises(treadle.ModelError, match="use the export with postprocessing"):
        treadle.Detector(model_file("offsets", SIZE, [sparse(1, 400, 2), uniform(-2, 2, 1, 400, 4)]), device="cpu")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"family": "retina"}, "there is no family 'retina'; there are 'scrfd'"),
        ({"family": "scrfd"}, "that of 'yolox', not of 'scrfd'"),
        ({"score": 50}, "score is 50"),
        ({"overlap": float("nan")}, "overlap is nan"),
        ({"max_results": 0}, "max_results is 0"),
        ({"size": 640}, "takes only"),
        ({"names": ["one"]}, "has 3 classes"),
        ({"names": "coco.names"}, "must list"),
    ],
)
def test_a_wrong_option_is_named(options, reason):
    with pytest.raises(treadle.InvalidInput, match=reason):
        treadle.Detector(generated("yolox"), device="cpu", **options)


@on_each_device
def test_a_picture_gives_the_same_however_it_is_passed(device, tmp_path):
    detector = shared(device)
    expected = detector(WIDE)
    for given in pictures.decode(WIDE, device), np.dstack([WIDE, WIDE[..., 0]]), np.asfortranarray(WIDE):
        assert_same(detector(given), expected, 0, 0)
        assert_same(detector.submit(given).result(), expected, 0, 0)
    assert_same(detector(WIDE[..., 1]), detector(WIDE[..., [1, 1, 1]]), 0, 0)
    with treadle.Detector(generated("scrfd 9 (1,)"), device=device, bgr=True, **FEW) as of_bgr:
        for given in WIDE[..., ::-1].copy(), saved(WIDE, "PNG"), Image.fromarray(WIDE):
            assert_same(of_bgr(given), expected, 0.01)
    paths = [tmp_path / f"{orientation}.jpg" for orientation in STORED]
    for path, orientation in zip(paths, STORED, strict=True):
        path.write_bytes(saved(WIDE, orientation=orientation, quality=98))
    for path, mapped in zip(paths, detector.map(paths), strict=True):
        for found in mapped, detector(path), detector(path.read_bytes()), detector(Image.open(path)):
            assert_same(found, expected, 0.3)


@pytest.mark.gpu
def test_tensors_on_the_card_are_read_in_their_streams_order(torch):
    cupy, detector = pytest.importorskip("cupy"), shared("cuda:0")
    expected = detector(WIDE)
    assert_same(detector(cupy.asarray(WIDE)), expected, 0, 0)
    source = torch.from_numpy(WIDE).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        picture = torch.zeros_like(source)
        torch.cuda._sleep(100_000_000)
        future = detector.submit(picture.copy_(source))
        picture.zero_()
    assert_same(future.result(), expected, 0, 0)
    with treadle.Detector(generated("scrfd 9 (1,)"), isolated=True, **FEW) as isolated:
        assert "cuda:0" in str(isolated)
        assert_same(isolated(source), expected, 0, 0)
        assert_same(isolated(saved(WIDE)), detector(saved(WIDE)), 0, 0)
    with pytest.raises(treadle.InvalidInput, match="runs on the CPU"):
        shared("cpu")(source)


@on_each_device
def test_a_damaged_file_fails_only_its_own_request(device):
    detector = shared(device)
    good = [saved(scene(300 + 7 * i, 200, i), progressive=i % 5 == 0) for i in range(20)]
    expected = [detector(file) for file in good]
    mixed = [part for file in good for part in (file, file[: len(file) // 2])] + ["missing.jpg", b"junk", good[0]]
    results = list(detector.map(mixed, return_errors=True))
    for found, alone in zip([*results[:40:2], results[-1]], [*expected, expected[0]], strict=True):
        assert_same(found, alone, 0.1)
    assert all(isinstance(error, treadle.InvalidInput) for error in results[1:40:2] + results[40:42])

    in_turn = detector.map(mixed)
    assert_same(next(in_turn), expected[0], 0.1)
    with pytest.raises(treadle.InvalidInput, match="JPEG file cannot be decoded"):
        next(in_turn)
    assert isinstance(detector.submit(mixed[1]).exception(), treadle.InvalidInput)


@on_each_device
def test_many_threads_each_get_their_own_answer(device):
    detector = shared(device)
    scenes = [scene(100 + 31 * i, 400 - 13 * i, i) for i in range(24)]
    given = [saved(pixels) if i % 4 else pixels for i, pixels in enumerate(scenes)]
    expected = [detector(picture) for picture in given]
    with concurrent.futures.ThreadPoolExecutor(96) as pool:
        for i, found in enumerate(pool.map(detector, given * (4 if device == "cpu" else 100))):
            assert_same(found, expected[i % len(given)], 0.01)


@pytest.mark.parametrize("isolated", [False, True])
def test_a_detector_is_called_as_a_model_is(isolated):
    expected = shared("cpu")(WIDE)[:3]
    options = {"max_results": 3, "names": ["visage"], "max_pixels": 10**5, "isolated": isolated}
    with treadle.Detector(generated("scrfd 9 (1,)"), device="cpu", **options) as detector:

        async def awaited():
            return await detector.submit(saved(WIDE, "PNG"), priority=1)

        reused = WIDE.copy()
        future = detector.submit(reused)
        reused[:] = 0
        for found in future.result(), asyncio.run(awaited()), detector(WIDE, timeout=60), *detector.map([WIDE]):
            assert_same(found, expected, 0, 0)
            assert found.names == 3 * ["visage"]
        with pytest.raises(treadle.InvalidInput, match="max_pixels"):
            detector(saved(scene(400, 400)))
        assert detector.stats()["requests"] >= 4 and detector.healthy
        assert "scrfd at 256x128, 1 class; score 0.5, overlap 0.4" in str(detector)
        with pytest.raises(treadle.DeadlineExceeded):
            detector(WIDE, timeout=0)
    with pytest.raises(treadle.Closed):
        detector(WIDE)


def test_detections_can_be_picked_listed_and_drawn():
    found = shared("cpu")(WIDE)
    assert np.array_equal(found[found.scores > 0.8].boxes, found.boxes[found.scores > 0.8])
    assert [len(one) for one in found] == [1] * len(found)
    first = json.loads(json.dumps(found.to_list()))[0]
    assert (first["box"], first["name"], len(first["keypoints"])) == (found.boxes[0].tolist(), "face", 5)
    assert (found.draw(saved(WIDE, "PNG")) != WIDE).any()
    assert repr(found[0]) == f"Detections(face {found.scores[0]:.2f})"


@on_each_device
def test_exit_with_pictures_in_flight_is_silent(device, tmp_path):
    (tmp_path / "a.jpg").write_bytes(saved(WIDE))
    program = """
import sys, threading, treadle
detector = treadle.Detector(sys.argv[1], device=sys.argv[2], lanes=2)
def repeat(call):
    while True:
        call(sys.argv[3])
for call in 4 * [detector, lambda path: treadle.pictures.decode(path, detector.device)]:
    threading.Thread(target=repeat, args=[call], daemon=True).start()
[detector.submit(sys.argv[3]) for _ in range(200)][20].result()
sys.exit(3)
"""
    arguments = [generated("scrfd 9 (1,)"), device, tmp_path / "a.jpg"]
    ended = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, timeout=100)
    assert (ended.returncode, ended.stderr) == (3, "")


PHOTOGRAPHS = "astronaut.png", "camera.png", "cat.png", "coffee.png", "rocket.jpg", "solvay-1927.png"


@on_each_device
@pytest.mark.parametrize(
    ("family", "name", "counts"),
    [
        ("ultra-light", "models/ultraface-rfb-320.onnx", [1, 1, 1, 0, 0, 20]),
        ("scrfd", "restricted/scrfd-500m-kps.onnx", [1, 1, 0, 0, 0, 29]),
        ("yunet", "models/yunet-n-dynamic.onnx", [1, 1, 1, 0, 0, 29]),
    ],
)
def test_real_models_find_the_known_faces(device, family, name, counts):
    """The defaults give the known counts. They give OpenCV's boxes too, except that Ultra-Light antialiases."""
    plain = treadle.Detector(sample(name), device=device, antialias=False, **FEW)
    with plain, treadle.Detector(sample(name), device=device, **FEW) as detector:
        assert detector.family == family
        expected = reference(family, sample(name), detector.size)
        for photograph, count in zip(PHOTOGRAPHS, counts, strict=True):
            file = sample(f"images/{photograph}").read_bytes()
            assert len(detector(file)) == count, photograph
            assert_same(plain(file), expected(file), 1, 0.01, in_order=False)
            if family != "ultra-light" or photograph in ("astronaut.png", "camera.png"):
                assert_same(detector(file), expected(file), 2, 0.01, in_order=False)
        astronaut = pictures.decode(sample("images/astronaut.png"))
        for orientation in STORED:
            file = saved(astronaut, orientation=orientation, quality=95)
            assert_same(detector(file), detector(astronaut), 2, 0.02)
        assert_same(detector(saved(astronaut, progressive=True)), detector(saved(astronaut)), 0.1, 1e-3)


def test_yolox_finds_the_known_things():
    path, names = sample("models/yolox-nano.onnx"), sample("models/coco.names").read_text().splitlines()
    detector, expected = treadle.Detector(path, device="cpu"), reference("yolox", path, (416, 416))
    smooth = treadle.Detector(path, device="cpu", names=names, antialias=True)
    known = [{"person": 0.93}, {"person": 0.93}, {"cat": 0.62}, {"cup": 0.9, "diningtable": 0.73}, {}, {"person": 0.7}]
    for photograph, things in zip(PHOTOGRAPHS, known, strict=True):
        file = sample(f"images/{photograph}").read_bytes()
        assert_same(detector(file), expected(file), 1, 0.01, in_order=False)
        found = smooth(file)
        best = {name.replace(" ", ""): score for name, score in zip(found.names[::-1], found.scores[::-1], strict=True)}
        assert best == pytest.approx(things, abs=0.015), photograph


@pytest.mark.gpu
def test_yolox_on_a_card_agrees_with_its_own_engine():
    path = sample("models/yolox-nano.onnx")
    model, detector = (load(path, device="cuda", verify=False, **FEW) for load in (treadle.load, treadle.Detector))
    expected = with_engine("yolox", lambda blob: list(model(blob)), (416, 416))
    for photograph in "astronaut.png", "camera.png", "cat.png":
        file = sample(f"images/{photograph}").read_bytes()
        assert_same(detector(file), expected(file), 1, 0.01, in_order=False)


def test_an_open_size_can_be_chosen_and_a_video_frame_read():
    path = sample("models/yunet-n-dynamic.onnx")
    frame = cv2.VideoCapture(str(sample("video/sign-walk.mkv"))).read()[1]
    found = treadle.Detector(path, device="cpu", size=(320, 256), bgr=True)(frame)
    assert len(found) == 1
    assert_same(found, reference("yunet", path, (320, 256))(frame[..., ::-1]), 1, 0.01)


def test_a_size_that_the_model_cannot_take_gets_a_hint():
    with pytest.raises(treadle.ModelError, match=r"at 500x375 .*multiple of 32"):
        treadle.Detector(sample("models/yunet-n-dynamic.onnx"), device="cpu", size=(500, 375))
