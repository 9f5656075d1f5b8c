"""Resizing, normalising, cropping, aligning, clips and drawing, against OpenCV and NumPy."""

import importlib.util
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import treadle
from support import backends, nets
from support.pictures import DEVICES, assert_levels, noise, saved, scene
from treadle import pictures

on_each_device = pytest.mark.parametrize("device", DEVICES)
PIXELS = noise(97, 61)
LEVELS = {"channels_last": True, "dtype": "uint8"}
ARCFACE = np.array([[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]])


@on_each_device
def test_any_size_resizes_as_in_opencv_or_pillow(device):
    random = np.random.default_rng(0)
    for seed in range(60):
        (width, height), size = random.integers(1, random.choice([5, 300]), 2), random.integers(1, 200, 2)
        pixels = noise(width, height, seed)
        resized = pictures.resize(pictures.decode(pixels, device), size)
        assert_levels(resized, cv2.resize(pixels, size), 1)
        assert_levels(resized, pictures.resize(pixels, size))
        smooth = pictures.resize(pictures.decode(pixels, device), size, antialias=True)
        assert_levels(smooth, np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)), 2)
        assert_levels(smooth, pictures.resize(np.asfortranarray(pixels), size, antialias=True))


def test_antialiasing_gives_the_same_through_any_strides():
    for width, height in (97, 61), (1, 9), (9, 1), (2, 2):
        rgb = noise(width, height)
        rgba, grey = np.dstack([rgb, rgb[..., 0]]), rgb[..., 1].copy()
        repeated = np.broadcast_to(rgb[:, :1], rgb.shape)
        for view in (
            rgb[..., ::-1],
            rgba[::-1, ::-1, 2::-1],
            rgba,
            grey,
            rgb[..., 2],
            rgb[:, ::2],
            repeated,
            rgb.swapaxes(0, 1),
        ):
            packed = pictures.decode(view)
            assert_levels(
                pictures.resize(view, (13, 7), antialias=True), pictures.resize(packed, (13, 7), antialias=True)
            )


@on_each_device
@pytest.mark.parametrize(
    ("fit", "size", "copy", "offset"),
    [
        ("stretch", (64, 64), (64, 64), (0, 0)),
        ("letterbox", (64, 64), (64, 40), (0, 12)),
        ("letterbox_corner", (64, 64), (64, 40), (0, 0)),
        ("short_side", (101, 64), (101, 64), (0, 0)),
        ("centre_crop", (64, 64), (101, 64), (-18, 0)),
    ],
)
def test_each_fit_puts_the_picture_where_it_says(device, fit, size, copy, offset):
    expected = np.full((300, 300, 3), 114, np.uint8)
    expected[100 + offset[1] :, 100 + offset[0] :][: copy[1], : copy[0]] = cv2.resize(PIXELS, copy)
    resized = pictures.resize(pictures.decode(PIXELS, device), 64, fit=fit, pad=114)
    assert_levels(resized, expected[100:, 100:][: size[1], : size[0]], 1)
    placement = pictures.place(PIXELS, 64, fit=fit)
    assert (placement.size, placement.offset) == (size, offset)
    whole = placement.to_result([[0, 0, 97, 61]])
    np.testing.assert_allclose(whole, [[*offset, *np.add(offset, copy)]], atol=1e-4)
    np.testing.assert_allclose(placement.to_picture(whole), [[0, 0, 97, 61]], atol=1e-4)


@on_each_device
def test_a_format_gives_the_models_numbers(device):
    picture = pictures.decode(PIXELS, device)
    mean, std = np.float32([120, 110, 100]), np.float32([58, 57, 1e6])
    expected = (PIXELS - mean) / std
    assert_levels(pictures.normalise(picture, mean=mean, std=std), expected.transpose(2, 0, 1)[None])
    halves = pictures.normalise(picture, mean=mean, std=std, channels_last=True, dtype=np.float16)
    assert_levels(halves, expected[None].astype(np.float16))
    assert_levels(pictures.normalise(picture, channels="bgr", **LEVELS), PIXELS[None, ..., ::-1])
    assert_levels(pictures.normalise(picture, bgr=True, **LEVELS), PIXELS[None, ..., ::-1])
    grey = cv2.cvtColor(PIXELS, cv2.COLOR_RGB2GRAY)
    assert_levels(pictures.normalise(picture, channels="grey", dtype="uint8"), grey[None, None], 1)
    resized = pictures.resize(picture, (40, 50), fit="letterbox", pad=9)
    fused = pictures.normalise(picture, (40, 50), fit="letterbox", pad=9, mean=mean, std=std)
    assert_levels(fused, np.asarray(pictures.normalise(resized, mean=mean, std=std)))


@on_each_device
def test_pixels_come_in_any_layout(device):
    grey, alpha = PIXELS[..., 0], np.dstack([PIXELS, PIXELS[..., 0]])
    for given, expected in [
        (grey, PIXELS[..., [0, 0, 0]]),
        (grey[..., None], PIXELS[..., [0, 0, 0]]),
        (alpha, PIXELS),
        (PIXELS[::-2, 5::3], PIXELS[::-2, 5::3]),
        (np.asfortranarray(PIXELS), PIXELS),
        (np.broadcast_to(PIXELS[:1], PIXELS.shape), PIXELS[[0] * 61]),
    ]:
        assert_levels(pictures.decode(given, device), expected)
        assert_levels(pictures.decode(given, device, bgr=True), expected[..., ::-1])


@on_each_device
def test_crops_are_the_boxes_resized(device):
    random = np.random.default_rng(1)
    starts = random.integers(-30, 90, (40, 2))
    boxes = np.hstack([starts, starts + random.integers(1, 60, (40, 2))])
    framed = np.pad(PIXELS, ((100, 100), (100, 100), (0, 0)))
    expected = np.stack(
        [cv2.resize(framed[top:bottom, left:right], (24, 20)) for left, top, right, bottom in boxes + 100]
    )
    picture = pictures.decode(PIXELS, device)
    assert_levels(pictures.crop(picture, boxes, (24, 20), **LEVELS), expected, 1)
    crops = pictures.crop(picture, boxes, (24, 20), mean=127.5, std=128)
    assert_levels(crops.transpose(0, 2, 3, 1), (expected - np.float32(127.5)) / 128, 1 / 128)
    assert np.asarray(pictures.crop(picture, [], 24)).shape == (0, 3, 24, 24)
    assert_levels(pictures.crop(picture, [5, 7, 5, 7], 1, **LEVELS), PIXELS[None, 7:8, 5:6])


@on_each_device
def test_faces_are_aligned_as_by_opencv(device):
    pixels, random = scene(300, 200), np.random.default_rng(2)
    faces, expected = [], []
    for _ in range(11):
        turn = cv2.getRotationMatrix2D((56, 56), random.uniform(-180, 180), random.uniform(0.5, 2))
        faces.append(ARCFACE @ turn[:, :2].T + turn[:, 2] + random.uniform(0, 140, 2) + random.normal(0, 2, (5, 2)))
        terms = np.array([row for x, y in faces[-1] for row in ([x, -y, 1, 0], [y, x, 0, 1])])
        a, b, right, down = np.linalg.lstsq(terms, ARCFACE.ravel())[0]
        expected.append(cv2.warpAffine(pixels, np.array([[a, -b, right], [b, a, down]]), (112, 112)))
    aligned = pictures.align(pictures.decode(pixels, device), faces, **LEVELS)
    assert_levels(aligned, np.stack(expected), 8)  # OpenCV may place its taps to a 32nd of a pixel.
    assert np.abs(np.asarray(aligned) - np.stack(expected).astype(int)).mean() < 0.3
    assert_levels(aligned, pictures.align(pixels, faces, **LEVELS))


@on_each_device
def test_frames_stack_into_a_clip(device):
    frames = [noise(48, 32, seed) for seed in range(11)]
    there = [pictures.decode(frame, device) for frame in frames]
    options = {"fit": "short_side", "mean": 0.45 * 255, "std": 0.225 * 255}
    expected = np.stack([pictures.normalise(frame, 16, **options) for frame in frames], 2)
    assert expected.shape == (1, 3, 11, 16, 24)
    assert_levels(pictures.clip(there, 16, **options), expected)
    assert_levels(pictures.clip(there, **LEVELS), np.stack(frames)[None])


def test_a_step_decodes_a_file():
    assert_levels(pictures.resize(saved(PIXELS, "PNG", 6), 30), pictures.resize(PIXELS, 30))


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda: pictures.resize(PIXELS, 0), "a side of size is 0"),
        (lambda: pictures.resize(PIXELS, (1, 2, 3)), r"\(width, height\)"),
        (lambda: pictures.resize(PIXELS, 8, fit="squash"), "'letterbox'"),
        (lambda: pictures.resize(PIXELS, 8, pad=256), "pad is 256"),
        (lambda: pictures.resize(noise(9000, 1), 256, fit="short_side"), "each side may be"),
        (lambda: pictures.normalise(PIXELS, std=0), "not 0"),
        (lambda: pictures.normalise(PIXELS, mean=(1, 2)), "one number or three"),
        (lambda: pictures.normalise(PIXELS, dtype="int32"), "not int32"),
        (lambda: pictures.crop(PIXELS, [[1, 2, 3]], 8), r"must be \[n, 4\]"),
        (lambda: pictures.crop(PIXELS, [[0, 0, np.nan, 5]], 8), "not in a picture's pixels"),
        (lambda: pictures.crop(PIXELS, [[30, 30, 10, 10]], 8), "left, top, right and bottom"),
        (lambda: pictures.align(PIXELS, np.zeros((1, 5, 2))), "has no size"),
        (lambda: pictures.align(PIXELS, np.zeros((1, 0, 2))), r"must be \[n, 5, 2\]"),
        (lambda: pictures.clip(PIXELS), "several pictures"),
        (lambda: pictures.clip("walk.mp4"), "does not decode a video"),
        (lambda: pictures.clip([]), "at least one frame"),
        (lambda: pictures.clip([PIXELS, PIXELS[1:]]), "frame 1 comes to 97x60"),
        (lambda: pictures.decode(PIXELS, "tpu"), "may be 'cpu'"),
        (lambda: pictures.draw(PIXELS, [[0, 0, 1, 1]], ["a", "b"]), "one for each"),
    ],
    ids=range(19),
)
def test_a_step_that_makes_no_sense_is_refused(step, reason):
    with pytest.raises(treadle.InvalidInput, match=reason):
        step()


def test_drawing_marks_a_copy():
    black = np.zeros((100, 200), np.uint8)
    boxes = [[20, 40, 80, 90], [120, 40, 180, 90]]
    drawn = pictures.draw(black, boxes, ["cat 0.91", ""], labels=[0, 1], keypoints=[[[50, 60]], [[-5, 1e30]]])
    assert not black.any()
    assert drawn[65, 20].any() and drawn[60, 50].any() and not drawn[75, 50].any()
    assert drawn[65, 20].tolist() != drawn[65, 120].tolist()
    assert 0.5 < drawn[28:39, 20:55].any(-1).mean() < 0.95 and not drawn[28:39, 120:155].any()
    assert_levels(pictures.draw(black, boxes, bgr=True), pictures.draw(black, boxes)[..., ::-1])
    wild = pictures.draw(black, [[-1e30, np.nan, np.inf, 5]], ["\0%s\n猫\udc80" * 500])
    assert wild.shape == (100, 200, 3)


@on_each_device
def test_pytorch_in_gives_pytorch_out(device, torch):
    planar = torch.from_numpy(PIXELS.transpose(2, 0, 1).copy()).to(device)
    crops = pictures.crop(planar.permute(1, 2, 0), [[3, 4, 50, 60]], 16)
    assert crops.device == planar.device
    assert_levels(crops.cpu().numpy(), pictures.crop(PIXELS, [[3, 4, 50, 60]], 16))
    assert torch.equal(torch.from_dlpack(pictures.decode(PIXELS, device).transpose(2, 0, 1)), planar)


@pytest.mark.gpu
def test_a_model_answers_a_card_array_in_numpy():
    net = nets.Net("twice", {"x": nets.floats("n", 3, 8, 8)}, {"y": nets.floats("n", 3, 8, 8)}, "y = Add(x, x)")
    boxes = [[i, i, 40, 40] for i in range(20)]
    with backends.make("tensorrt-bindings").load(net) as model:
        crops = pictures.crop(pictures.decode(PIXELS, "cuda"), boxes, 8).transpose(0, 1, 3, 2)
        for outputs in model(crops), model.submit(crops).result():
            assert isinstance(outputs["y"], np.ndarray)
            assert_levels(outputs["y"], 2 * pictures.crop(PIXELS, boxes, 8).transpose(0, 1, 3, 2))


@pytest.mark.skipif(not importlib.util.find_spec("_standin"), reason="the C++ tests were not built")
def test_card_arrays_on_the_simulated_card():
    program = """
import numpy as np, _standin, treadle
from treadle import pictures
pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
there = pictures.decode(pictures.encode(pixels, "png"), "cuda:1")
assert (there.shape, there.dtype, there.device, len(there)) == ((20, 30, 3), np.uint8, "cuda:1", 20), there
assert np.array_equal(np.asarray(there.transpose()), pixels.T)
assert np.array_equal(pictures.decode(pictures.decode(there, "cuda:0")), pixels)
crops = pictures.crop(there, 9 * [[1, 2, 13, 40]], 8)
assert isinstance(crops, treadle.CardArray) and np.array_equal(crops, pictures.crop(pixels, 9 * [[1, 2, 13, 40]], 8))
assert there.__dlpack_device__() == (2, 1) and "dltensor" in repr(there.__dlpack__(stream=1, max_version=(1, 0)))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")
