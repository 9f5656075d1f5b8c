"""Files as cameras, phones, scanners and browsers save them; and damaged ones."""

import ctypes.util
import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

import treadle
from support.pictures import DEVICES, STORED, assert_levels, by_pillow, noise, saved, scene
from treadle import pictures

on_each_device = pytest.mark.parametrize("device", DEVICES)
PIXELS = scene(203, 131)
IMAGE = Image.fromarray(PIXELS)
JPEG = saved(PIXELS, quality=90)
TABLES, SCAN = JPEG.index(b"\xff\xc4"), JPEG.index(b"\xff\xda")


def two_frames(kind, **options):
    return saved(PIXELS, kind, save_all=True, append_images=[Image.fromarray(noise(203, 131))], **options)


def by_opencv(*options):
    return cv2.imencode(".jpg", PIXELS, options)[1].tobytes()


def segment(marker, content):
    return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content


FILES = {
    "JPEG 4:2:0": JPEG,
    "JPEG 4:2:2": saved(PIXELS, subsampling=1),
    "JPEG 4:4:4": saved(PIXELS, subsampling=0),
    "JPEG 4:1:1": by_opencv(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
    "JPEG 4:4:0": by_opencv(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
    "JPEG progressive": saved(PIXELS, progressive=True),
    "JPEG with its own tables": saved(PIXELS, optimize=True),
    "JPEG with restarts": saved(PIXELS, restart_marker_rows=1),
    "JPEG with 16-bit tables": saved(PIXELS, qtables=2 * [[300] * 64]),
    "JPEG grey": saved(IMAGE.convert("L")),
    "JPEG CMYK": saved(IMAGE.convert("CMYK")),
    "JPEG of RGB": saved(PIXELS, keep_rgb=True),
    "JPEG of one pixel": saved(PIXELS[:1, :1]),
    "JPEG of one row": saved(scene(3001, 1)),
    "JPEG of 12 megapixels": saved(cv2.resize(PIXELS, (4032, 3024))),
    "JPEG of two pictures": two_frames("MPO"),
    "PNG": saved(PIXELS, "PNG"),
    "PNG with alpha": saved(np.dstack([PIXELS, PIXELS[..., 0]]), "PNG"),
    "PNG grey with alpha": saved(IMAGE.convert("LA"), "PNG"),
    "PNG of a palette": saved(IMAGE.quantize(13), "PNG", transparency=0),
    "PNG of one bit": saved(IMAGE.convert("1"), "PNG"),
    "PNG animated": two_frames("PNG"),
    "WebP": saved(PIXELS, "WEBP"),
    "WebP lossless": saved(PIXELS, "WEBP", lossless=True),
    "WebP with alpha": saved(np.dstack([PIXELS, PIXELS[..., 0] | 1]), "WEBP"),
    "WebP animated": two_frames("WEBP", lossless=True),
    "TIFF": saved(PIXELS, "TIFF"),
    "TIFF LZW, of two pages": two_frames("TIFF", compression="tiff_lzw"),
    "TIFF with alpha": saved(np.dstack([PIXELS, PIXELS[..., 0]]), "TIFF"),
    "TIFF of a fax": saved(IMAGE.convert("1"), "TIFF", compression="group4"),
    "TIFF of JPEG": saved(PIXELS, "TIFF", compression="jpeg"),
    "BMP": saved(PIXELS, "BMP"),
    "BMP of a palette": saved(IMAGE.quantize(200), "BMP"),
    "GIF animated": two_frames("GIF"),
}
# Each holds the same picture as JPEG does.
QUIRKS = {
    "progressive": saved(PIXELS, quality=90, progressive=True),
    "a webcam's, with no Huffman tables": JPEG[:TABLES] + JPEG[SCAN:],
    "no end marker": JPEG[:-2],
    "a video after the end": JPEG + b"\0\0\0\x18ftypmp42" + noise(50, 50).tobytes(),
    "a thumbnail in a long segment": JPEG[:2] + segment(0xE1, saved(noise(9, 9)).ljust(65533, b"x")) + JPEG[2:],
    "an empty comment": JPEG[:2] + segment(0xFE, b"") + JPEG[2:],
    "fill before a marker": JPEG[:SCAN] + b"\xff\xff\xff" + JPEG[SCAN:],
    "junk between segments": JPEG[:SCAN] + b"\0\0\0" + JPEG[SCAN:],
    "an extended frame": JPEG.replace(b"\xff\xc0", b"\xff\xc1", 1),
    "a table that is replaced": JPEG[:TABLES] + segment(0xC4, b"\x10\x01" + bytes(16)) + JPEG[TABLES:],
    "restarts that are called off": JPEG[:SCAN] + segment(0xDD, b"\0\1") + segment(0xDD, b"\0\0") + JPEG[SCAN:],
    "junk before the end marker": JPEG[:-2] + bytes(range(200)) + JPEG[-2:],
    "damaged Exif": JPEG[:2] + segment(0xE1, b"Exif\0\0II*\0\xff\xff\xff\xff") + JPEG[2:],
}


@on_each_device
@pytest.mark.parametrize("name", FILES)
def test_files_decode_as_in_pillow(device, name):
    assert_levels(pictures.decode(FILES[name], device), by_pillow(FILES[name]), 2 if "JPEG" in name else 0)


@on_each_device
@pytest.mark.parametrize("name", QUIRKS)
def test_a_jpegs_quirks_change_nothing(device, name):
    assert_levels(pictures.decode(QUIRKS[name], device), pictures.decode(JPEG), 0 if device == "cpu" else 1)


@pytest.mark.parametrize("kind", [".png", ".tiff"])
def test_sixteen_bits_become_eight(kind):
    deep = PIXELS[..., 0].astype(np.uint16) * 257
    file = cv2.imencode(kind, deep)[1].tobytes()
    for given in file, Image.open(io.BytesIO(file)):
        assert_levels(pictures.decode(given), PIXELS[..., [0, 0, 0]])


def test_a_bmp_may_run_downwards():
    file = FILES["BMP"]
    assert_levels(pictures.decode(file[:22] + struct.pack("<i", -131) + file[26:]), PIXELS[::-1])


def bmp(width, height, palette, indices):
    header = struct.pack("<IIIIiiHHIIiiII", 0, 0, 54 + len(palette), 40, width, height, 1, 8, 0, 0, 0, 0, 0, 0)
    return b"BM" + header + palette + indices


def test_colours_that_a_bmps_palette_lacks_never_come_from_another_picture():
    indices = bytes(range(256))
    assert (pictures.decode(bmp(256, 1, 1024 * b"x", indices)) == ord("x")).all()
    assert not pictures.decode(bmp(256, 1, bytes(8), indices)).any()


def test_a_bmp_too_short_for_its_size_takes_no_memory():
    script = f"""
import resource, pytest, treadle
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
pytest.raises(treadle.InvalidInput, treadle.pictures.decode, {bmp(16000, 16000, bytes(8), bytes(99))})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], timeout=120)) < 50_000


def test_a_pngs_exif_may_follow_its_pixels():
    file = saved(PIXELS, "PNG", 6)
    start, pixels = file.index(b"eXIf") - 4, file.index(b"IDAT") - 4
    assert_levels(pictures.decode(file[:start] + file[pixels:-12] + file[start:pixels] + file[-12:]), PIXELS)


def test_a_tiff_whose_jpeg_ends_early_is_refused():
    file = bytearray(FILES["TIFF of JPEG"])
    scan = file.index(b"\xff\xda")
    file[scan + 500 : scan + 502] = b"\xff\xd9"
    with pytest.raises(treadle.InvalidInput, match=r"TIFF.*Corrupt JPEG data"):
        pictures.decode(file)


@pytest.mark.skipif(not ctypes.util.find_library("heif"), reason="libheif is not installed")
@pytest.mark.parametrize("orientation", [1, 6, 8])
def test_avif_decodes_upright(orientation):
    file = saved(PIXELS, "AVIF", orientation, quality=95, subsampling="4:4:4")
    assert_levels(pictures.decode(file), PIXELS, 12)
    with pytest.raises(treadle.InvalidInput, match="AVIF"):
        pictures.decode(file[:-200])


@on_each_device
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation_comes_out_upright(device, kind):
    for orientation in STORED:
        file = saved(PIXELS, kind, orientation, **({} if kind == "TIFF" else {"quality": 98, "lossless": True}))
        assert_levels(pictures.decode(file, device), PIXELS, 30 if kind == "JPEG" else 0)
        assert pictures.place(file, 131, fit="short_side").size == (203, 131)


def test_big_endian_exif_is_read():
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHH", 8, 1, 0x112, 3, 1, 3, 0)
    assert_levels(pictures.decode(JPEG[:2] + segment(0xE1, exif) + JPEG[2:]), pictures.decode(JPEG)[::-1, ::-1])


@on_each_device
@pytest.mark.parametrize("name", ["JPEG 4:2:0", "JPEG progressive", "PNG", "WebP", "TIFF", "BMP", "GIF animated"])
def test_a_file_that_is_cut_off_is_refused(device, name, capfd):
    file = FILES[name]
    for length in 12, 40, len(file) // 10, len(file) // 4 if "animated" in name else len(file) * 9 // 10:
        with pytest.raises(treadle.InvalidInput, match=f"the {name.split()[0]} file"):
            pictures.decode(file[:length], device)
    assert capfd.readouterr() == ("", "")


def test_a_progressive_jpeg_cut_between_scans_is_refused():
    file = FILES["JPEG progressive"]
    with pytest.raises(treadle.InvalidInput, match="Premature end"):
        pictures.decode(file[: file.rindex(b"\xff\xda")])


@on_each_device
@pytest.mark.parametrize("name", ["JPEG 4:2:0", "JPEG with restarts", "JPEG with its own tables", "JPEG grey"])
def test_a_jpeg_with_data_missing_is_refused(device, name):
    """Decoding hardware would fill the gap from the picture before, which may be someone else's."""
    file = FILES[name]
    for rest in file[-2:], file[-500:]:
        with pytest.raises(treadle.InvalidInput, match="Corrupt JPEG data"):
            pictures.decode(file[: file.index(b"\xff\xda") + 500] + rest, device)


@pytest.mark.gpu
def test_a_damaged_jpeg_never_shows_another_picture():
    def after(other, file):
        pictures.decode(other, "cuda")
        try:
            return zlib.crc32(np.asarray(pictures.decode(file, "cuda")))
        except treadle.InvalidInput as error:
            return str(error)

    random = np.random.default_rng(1)
    for name in 300 * ["JPEG 4:2:0", "JPEG with restarts", "JPEG with its own tables"]:
        damaged = bytearray(FILES[name])
        damaged[random.integers(random.choice([700, len(damaged)]))] = random.integers(256)
        first, second = (after(saved(np.full_like(PIXELS, level)), damaged) for level in (0, 255))
        assert first == second


@on_each_device
def test_random_damage_gives_pixels_or_an_error(device, capfd):
    random = np.random.default_rng(0)
    refused = 0
    for file in (file for file in FILES.values() if len(file) < 200_000):
        for _ in range(12):
            damaged = np.frombuffer(file, np.uint8).copy()
            damaged[random.integers(0, random.choice([min(200, len(file)), len(file)]), 3)] = random.integers(0, 256, 3)
            try:
                assert pictures.decode(damaged, device, max_pixels=10**6).shape[2] == 3
            except treadle.InvalidInput:
                refused += 1
    assert refused > 50
    assert_levels(pictures.decode(JPEG, device), by_pillow(JPEG), 2)
    assert capfd.readouterr() == ("", "")


def test_a_damaged_file_never_shows_what_its_memory_held():
    def decoded(file, stain):
        ctypes.CDLL(None).mallopt(-6, stain)  # M_PERTURB fills all new memory.
        try:
            return zlib.crc32(pictures.decode(file, max_pixels=10**5))
        except treadle.InvalidInput:
            return None
        finally:
            ctypes.CDLL(None).mallopt(-6, 0)

    random = np.random.default_rng(2)
    for name, file in FILES.items():
        for _ in range(12 if len(file) < 200_000 else 0):
            damaged = bytearray(file)
            at = random.integers(*random.choice([(0, min(200, len(file))), (0, len(file)), (-min(200, len(file)), 0)]))
            damaged[at] = random.integers(256)
            assert decoded(damaged, 1) == decoded(damaged, 200), (name, at, damaged[at])


def claiming_60000_a_side():
    frame = JPEG.index(b"\xff\xc0") + 5
    yield JPEG[:frame] + struct.pack(">HH", 60000, 60000) + JPEG[frame + 4 :]
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + FILES["PNG"][24:29]
    yield FILES["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["PNG"][33:]
    yield FILES["BMP"][:18] + struct.pack("<ii", 60000, 60000) + FILES["BMP"][26:]
    yield FILES["GIF animated"][:6] + struct.pack("<HH", 60000, 60000) + FILES["GIF animated"][10:]


@on_each_device
def test_too_many_pixels_are_refused_from_the_header(device):
    for file in claiming_60000_a_side():
        with pytest.raises(treadle.InvalidInput, match="claims 60000x60000 pixels, and the limit is 268435456"):
            pictures.decode(file, device)
    for name in "JPEG 4:2:0", "PNG", "WebP", "TIFF", "BMP", "GIF animated":
        assert pictures.decode(FILES[name], device, max_pixels=203 * 131).shape == PIXELS.shape
        with pytest.raises(treadle.InvalidInput, match="claims 203x131"):
            pictures.decode(FILES[name], device, max_pixels=203 * 131 - 1)


def test_a_file_is_known_by_its_content_however_it_is_given(tmp_path):
    file = saved(PIXELS, "PNG", 6)
    path = tmp_path / "fotografía.jpg"
    path.write_bytes(file)
    for given in path, str(path), bytearray(file), memoryview(file), io.BytesIO(file), Image.open(path):
        assert_levels(pictures.decode(given), PIXELS)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>", "not a JPEG.*starts with '<!DOCTYPE"),
        ("no such file.jpg", "no such file.jpg.*No such file"),
        ("/", "directory"),
        ("a\0b", "not a path"),
        (None, "NoneType"),
        ([JPEG], "give several to `map`"),
        (PIXELS / 255, "float64.*uint8"),
        (PIXELS.transpose(2, 0, 1), r"\[3, 131, 203\].*\[height, width, channels\]"),
        (PIXELS[None], r"\[1, 131, 203, 3\]"),
        (PIXELS[:0], "empty"),
        (io.BytesIO(), "read already"),
        (Image.new("I", (9, 9), 30000), "mode is 'I'"),
        (Image.new("F", (9, 9), 0.5), "mode is 'F'"),
    ],
    ids=range(14),
)
def test_what_is_no_picture_is_refused_with_the_reason(given, reason):
    with pytest.raises(treadle.InvalidInput, match=reason):
        pictures.decode(given)


def test_pictures_are_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures.save(PIXELS[..., ::-1], "out.PNG", bgr=True)
    assert_levels(by_pillow((tmp_path / "out.PNG").read_bytes()), PIXELS)
    assert_levels(by_pillow(pictures.encode(PIXELS)), PIXELS, 30)
    for kind in "png", "jpeg":
        assert by_pillow(pictures.encode(noise(1, 700), kind)).shape == (700, 1, 3)
    with pytest.raises(treadle.InvalidInput, match="not 'xyz'"):
        pictures.save(PIXELS, "out.xyz")
    with pytest.raises(treadle.InvalidInput, match="cannot be written"):
        pictures.save(PIXELS, "out.PNG/inside.png")
