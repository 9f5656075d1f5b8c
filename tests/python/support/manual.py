"""The manual's code samples, and the files and variables that they take for granted."""

import ast
import asyncio
import inspect
import pathlib
import re
import textwrap

import numpy as np

import treadle
from support import files, pictures
from support.nets import Net, constant, floats

ROOT = pathlib.Path(__file__).parents[3]
PAGES = sorted(path.relative_to(ROOT).as_posix() for pattern in ("*.md", "docs/*.md") for path in ROOT.glob(pattern))

CLASSIFIER = Net(
    "classifier",
    {"image": floats("n", 3, "h", "w")},
    {"scores": floats("n", 3)},
    constant("axes", 2, 3) + "scores = ReduceMean <keepdims = 0> (image, axes)",
)
OPEN_SIZED = Net(
    "open_sized", {"images": floats("n", 3, "h", "w")}, {"y": floats("n", 3, "h", "w")}, "y = Relu(images)"
)
ENCODER = Net(
    "encoder",
    {"input_ids": ("int64", ("n", "t")), "attention_mask": ("int64", ("n", "t"))},
    {"hidden": ("int64", ("n", "t"))},
    "hidden = Add(input_ids, attention_mask)",
)
VOICE = Net(
    "voice",
    {"input": floats("n", 4), "state": floats("n", 4), "sr": ("int64", ())},
    {"output": floats("n", 4), "stateN": floats("n", 4)},
    "stateN = Add(input, state) output = Neg(stateN)",
)
IMAGE = np.ones((1, 3, 224, 224), np.float32)


def samples(page, language, runnable=True):
    """The page's blocks in that language, but for those marked as not to be run."""
    blocks = re.findall(
        rf"(<!-- not run: .*-->\n+)?^ *```{language}\n((?:.*\n)*?) *```", (ROOT / page).read_text(), re.M
    )
    return [textwrap.dedent(code) for mark, code in blocks if not (mark and runnable)]


def as_program(blocks):
    """C++ samples, as the body of one main."""
    lines = "".join(blocks).splitlines()
    includes = [line for line in lines if line.startswith("#include")]
    body = [line for line in lines if line not in includes]
    return "\n".join([*includes, "#include <treadle/treadle.hpp>", "int main() {", *body, "}"])


def face_finder():
    """An Ultralytics export that finds the same two things in every picture."""
    table = np.zeros((1, 5, 84))
    table[0, :, :2] = np.transpose([[20, 24, 16, 20, 0.9], [44, 36, 16, 20, 0.7]])
    return pictures.model_file("faces", (64, 64), [table], metadata={"task": "detect", "names": "{0: 'face'}"})


def write_files(folder):
    """A model is told by its content, so ONNX under a plan's name runs here with no card."""
    for stem, net in {
        "classifier": CLASSIFIER,
        "model": CLASSIFIER,
        "encoder": ENCODER,
        "detector": OPEN_SIZED,
    }.items():
        for extension in ("engine", "onnx"):
            (folder / f"{stem}.{extension}").write_bytes(net.onnx())
    for name in ("faces.onnx", "yolo.onnx"):
        (folder / name).write_bytes(face_finder().read_bytes())
    (folder / "photos").mkdir()
    for name in ("photo.jpg", "portrait.jpg", "photos/a.jpg"):
        (folder / name).write_bytes(pictures.saved(pictures.scene(160, 120)))
    ids = np.ones((1, 5), np.int64)
    for name, array in {"image": IMAGE, "ids": ids, "mask": ids}.items():
        np.save(folder / name, array)
    np.savez(folder / "request", input_ids=ids, attention_mask=ids)


def variables(page):
    given = {"treadle": treadle, "np": np, "image": IMAGE, "x": IMAGE, "frames": [IMAGE] * 3}
    given["model"] = treadle.load("classifier.onnx")
    if page == "docs/python.md":
        import torch

        given |= {"path": "classifier.onnx", "options": {}, "fn": lambda x: x[:, :2]}
        given |= {"module": torch.nn.Linear(4, 2), "example": torch.ones(1, 4)}
    if page == "docs/batching.md":
        given |= {"model": treadle.load(files.onnx_file(VOICE)), "chunks": np.ones((3, 1, 4), np.float32)}
    return given


def run_python_samples(page):
    """Each in turn, in the current folder. Names carry over, but those that are given start afresh."""
    given, names = variables(page), {}
    for sample in samples(page, "python"):
        names |= given
        result = eval(compile(sample, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(result):
            asyncio.run(result)
