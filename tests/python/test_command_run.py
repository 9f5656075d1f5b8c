"""`treadle run`, on arrays as NumPy saves them."""

import io
import os
import subprocess
import zipfile
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from support import files, nets
from support.command import command, command_line, complaint, results

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "float32", "float64"]
SHAPES = [(), (5,), (2, 3), (2, 0, 3), (3, 1, 4, 2)]
X = np.arange(32, dtype=np.float32).reshape(2, 16)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(net, *arguments):
    return ("run", "--device", "cpu", files.onnx_file(net), *arguments)


def echo_of(arrays):
    """A net that gives back each array, with "_out" after its name."""
    specs = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    outputs = {f"{name}_out": spec for name, spec in specs.items()}
    return nets.Net("echo", specs, outputs, " ".join(f"{name}_out = Identity({name})" for name in specs))


def saved(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def save_as_zip64(path, **arrays):
    with mock.patch("zipfile.ZIP64_LIMIT", 16), mock.patch("zipfile.ZIP_FILECOUNT_LIMIT", 1):
        np.savez_compressed(path, **arrays)


def save_in_versions_2_and_3(path, **arrays):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._a.npy", "a shadow")
        for index, (name, array) in enumerate(arrays.items()):
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, (2 + index % 2, 0))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_as_zip64, save_in_versions_2_and_3])
def test_every_type_shape_and_order_comes_back_as_it_went_in(save):
    random = np.random.default_rng(0)
    arrays = {
        f"{dtype}_{len(shape)}_{order}_{ends}": np.array(
            random.integers(0, 2 if dtype == "bool" else 127, shape), np.dtype(dtype).newbyteorder(ends), order=order
        )
        for dtype in TYPES
        for shape in SHAPES
        for order in "CF"
        for ends in ("little", "big")
    }
    save("in.npz", **dict(reversed(arrays.items())))
    command(*run(echo_of(arrays), "in.npz", "-o", "out.npz", "--no-batch"))
    with np.load("out.npz") as outputs:
        assert list(outputs) == [f"{name}_out" for name in arrays]
        for name, array in arrays.items():
            np.testing.assert_array_equal(outputs[f"{name}_out"], array.astype(array.dtype.name), name, strict=True)


def test_the_types_of_ml_dtypes_come_back_as_raw_bytes():
    arrays = {name: X.astype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")}
    arrays = {f"in_{name}": array for name, array in arrays.items()}
    np.savez("in.npz", **arrays)
    command(*run(echo_of(arrays), "in.npz", "-o", "out.npz"))
    with np.load("out.npz") as outputs:
        assert all(np.array_equal(outputs[f"{name}_out"].view(array.dtype), array) for name, array in arrays.items())


def test_one_array_in_and_out_with_awkward_names(tmp_path):
    (tmp_path / "a=b c.bin").write_bytes(saved(np.asfortranarray(X)))
    printed = command(*run(nets.AFFINE, "a=b c.bin", "-o", "new folder/y.npy")).stdout
    assert printed == "'y' float32 [2, 16]  [1,3,5,7,9,11,13,15,17,19] and more\n"
    assert (tmp_path / "new folder/y.npy").read_bytes() == saved(2 * X + 1)


def test_an_array_may_come_from_a_pipe():
    done = subprocess.run(command_line(*run(nets.AFFINE, "/dev/stdin")), input=saved(X), capture_output=True)
    assert done.stdout.startswith(b"'y' float32 [2, 16]  [1,3,")


def test_an_archive_from_a_pipe_is_explained():
    done = subprocess.run(command_line(*run(nets.AFFINE, "/dev/stdin")), input=ARCHIVE, capture_output=True)
    assert done.returncode == 2 and b"cannot come from a pipe" in done.stderr


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to anything")
def test_a_read_only_output_is_kept(tmp_path):
    np.save("x.npy", X)
    (tmp_path / "y.npy").touch(0o444)
    assert "Permission denied" in complaint(*run(nets.AFFINE, "x.npy", "-o", "y.npy"))


@pytest.mark.parametrize("inputs", [["c.npy", "a.npy", "b.npy"], ["b=b.npy", "c=c.npy", "a=a.npy"], ["unnamed.npz"]])
def test_inputs_go_by_position_or_by_name(inputs):
    request = nets.THREE_IN_NINE_OUT.request(3)
    for name, array in request.items():
        np.save(name, array)
    np.savez("unnamed", *request.values())
    command(*run(nets.THREE_IN_NINE_OUT, *inputs, "--output", "out.npz"))
    nets.THREE_IN_NINE_OUT.check(dict(np.load("out.npz")), request)


def test_json_holds_wide_integers_exactly():
    np.save("ids.npy", np.int64([[2**61 + 1, -1, 0, 7]]))
    assert results(*run(nets.TOKENS, "ids.npy"))["outputs"] == [
        {"name": "twice", "dtype": "int64", "shape": [1, 4], "values": [2**62 + 2, -2, 0, 14]}
    ]


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


ARCHIVE = zipped(**{"x.npy": saved(X)})
BAD_FILES = {
    "empty": (b"", "not a NumPy array"),
    "text": (b"1,2,3\n4,5,6\n", "not a NumPy array"),
    "text_that_starts_as_a_zip_does": (b"Price,Count\n", "not a NumPy array"),
    "cut": (saved(X)[:-1], "cut off"),
    "cut_header": (saved(X)[:40], "header is damaged"),
    "huge": (saved(X).replace(b"(2, 16), }           ", b"(200000000000, 16), }"), "cut off"),
    "objects": (saved(np.array([{}, 1], object)), "never unpickled"),
    "records": (saved(np.zeros(2, "f4,i4")), "records"),
    "complex": (saved(X * 1j), "element type, 'c8'"),
    "doubles": (saved(X.astype(float)), "is float64, and the model takes float32"),
    "rank": (saved(X[0]), "the model takes rank 2"),
    "cut_archive": (ARCHIVE[:-30], "cut off"),
    "flipped_bit": (ARCHIVE.replace(X.tobytes(), (X + 1).tobytes()), "x.npy: it is damaged"),
    "checkpoint": (zipped(**{"data.pkl": b"."}), "holds no arrays"),
    "misnamed": (zipped(**{"z.npy": saved(X)}), "'z'"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_explained_and_the_old_output_is_kept(kind, tmp_path):
    content, words = BAD_FILES[kind]
    (tmp_path / "in.npy").write_bytes(content)
    (tmp_path / "out.npy").write_bytes(b"precious")
    assert words in complaint(*run(nets.AFFINE, "in.npy", "-o", "out.npy"))
    assert (tmp_path / "out.npy").read_bytes() == b"precious"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.npy"], "missing.npy: cannot read the file: No such file"),
        (["folder.npy"], "Is a directory"),
        (["x.npy", "a=x.npy"], "some inputs are named and some are not"),
        (["x.npy", "-o", "x.npy"], "one of the files to read"),
        (["x.npy", "-o", "folder.npy"], "not an ordinary file"),
        (["x.npy", "-o", "x.npy/y.npy"], "cannot write"),
        (["x.npy", "-o", "y.txt"], "must end in .npy or .npz"),
        (["x.npy", "-o", "y.npy"], "9 outputs; save them in an .npz"),
        ([], "takes 3 inputs"),
    ],
)
def test_bad_paths_are_refused(arguments, words, tmp_path):
    np.save("x.npy", X)
    (tmp_path / "folder.npy").mkdir()
    assert words in complaint(*run(nets.THREE_IN_NINE_OUT, *arguments))
