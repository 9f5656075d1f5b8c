"""Each call that Treadle makes of the stand-in, against the Python bindings that NVIDIA publishes for that version.

TensorRT's own libraries are not needed: the bindings import over empty ones, and state each method's signature.
"""

import json
import os
import pathlib
import re
import subprocess
import sys

import pytest

import treadle

RELEASES = [
    ("10", "tensorrt-cu12-bindings==10.1.0"),
    ("10.16", "tensorrt-cu13-bindings==10.16.1.11"),
    ("11", "tensorrt-cu13-bindings==11.1.0.106"),
    ("11", "tensorrt-cu13-bindings==11.4.0.106"),
    ("rtx", "tensorrt-rtx-cu13-bindings==1.4.0.76"),
    ("rtx", "tensorrt-rtx-cu13-bindings==1.7.1.116"),
]
EMPTY_LIBRARY = "int getNvOnnxParserVersion, getPluginRegistry, getBuilderPluginRegistry, initLibNvInferPlugins;"
READ_DOCSTRINGS = """
import functools, importlib, json, os, sys
sys.setdlopenflags(os.RTLD_LAZY)
package, absent = importlib.import_module(sys.argv[1]), object()
found = {name: functools.reduce(lambda at, part: getattr(at, part, absent), name.split("."), package)
         for name in sys.argv[2:]}
json.dump({name: member.__doc__ or "" for name, member in found.items() if member is not absent}, sys.stdout)
"""
# What the bindings convert each of Python's types to.
CONVERSIONS = {
    "int": {"SupportsInt"},
    "list": {"Dims", "List", "Sequence"},
    "memoryview": {"buffer", "Buffer"},
    "Allocator": {"IOutputAllocator"},
    "Logger": {"ILogger", "capsule", "CapsuleType"},
}


def signatures(docstring):
    """Each overload's parameters, as their type's last name and whether they have a default."""
    for listed in re.findall(r"^(?:\d+\. )?\w+\((.*)\) -> ", docstring, re.MULTILINE):
        parameters = re.findall(r"(\w+): (?:[\w.:]*[.:])?(\w+)[^,=]*(=)?", re.sub(r"<.*?>", "", listed))
        yield [(kind, bool(default)) for name, kind, default in parameters if name != "self"]


def accepts(parameters, given):
    fitting = (
        kind == ours or kind in CONVERSIONS.get(ours, ()) for (kind, _), ours in zip(parameters, given, strict=False)
    )
    return len(given) <= len(parameters) and all(fitting) and all(default for _, default in parameters[len(given) :])


def test_a_wrong_order_or_count_of_arguments_is_noticed():
    (parameters,) = signatures("f(self: a.B, name: str, index: typing.SupportsInt, how: a.E = <E.X: 0>) -> int\nText.")
    assert accepts(parameters, ["str", "int"]) and accepts(parameters, ["str", "int", "E"])
    assert not any(accepts(parameters, given) for given in (["int", "str"], ["str"], ["str", "int", "E", "E"]))


@pytest.fixture(scope="session")
def calls_of(tmp_path_factory):
    def record(flavour):
        script = pathlib.Path(__file__).parents[1] / "standin/record_calls.py"
        return json.loads(subprocess.check_output([sys.executable, script, flavour, tmp_path_factory.mktemp("calls")]))

    return {flavour: record(flavour) for flavour in dict(RELEASES)}


def test_every_call_in_the_source_is_made_of_some_flavour(calls_of):
    source = pathlib.Path(treadle._tensorrt.__file__).read_text()
    receivers = "trt|builder|config|parser|profile|engine|_engine|_runtime|_context|_kernels"
    written = set(re.findall(rf"\b(?:{receivers})\.([a-zA-Z]\w+)", source))
    made = {name.split(".")[-1] for calls in calls_of.values() for name, _ in calls["used"]}
    assert len(written) > 50 and written - made == set()


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="these releases are published for x86-64")
@pytest.mark.parametrize(("flavour", "release"), RELEASES)
def test_the_published_bindings_take_every_call(flavour, release, calls_of, tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", tmp_path, release], check=True)
    (module,) = tmp_path.glob("*_bindings/*.so")
    needed = re.findall(r"\[(lib(?:nv|tensorrt).*)\]", subprocess.check_output(["readelf", "-d", module], text=True))
    for name in needed:
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / name], input=EMPTY_LIBRARY.encode(), check=True)

    used = calls_of[flavour]["used"]
    docstrings = json.loads(
        subprocess.check_output(
            [sys.executable, "-S", "-c", READ_DOCSTRINGS, module.parent.name, *(name for name, _ in used)],
            env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)},
        )
    )
    assert {name for name, _ in used} - docstrings.keys() == set()
    refused = [
        (name, given, list(signatures(docstrings[name])))
        for name, given in used
        if given is not None and not any(accepts(parameters, given) for parameters in signatures(docstrings[name]))
    ]
    assert refused == []
    # The bindings look these up by name as TensorRT calls back, and publish no signature for some.
    binary = module.read_bytes()
    assert [name for name in calls_of[flavour]["overridden"] if name.encode() + b"\0" not in binary] == []
