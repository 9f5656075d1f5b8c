"""Treadle as users get it, used from outside the checkout. `make test-packages` builds what these install."""

import json
import os
import pathlib
import re
import socket
import subprocess
import sys
import time
import urllib.request
import zipfile

import numpy as np
import onnxruntime
import pytest

from support import manual
from support.manual import ROOT

# Nothing may lead back to the checkout.
CLEAN = {name: value for name, value in os.environ.items() if not re.match("PYTHON|TREADLE_|LD_LIBRARY", name)}
MAIN_JOB = """
import concurrent.futures, numpy as np, treadle
assert "site-packages" in treadle.__file__
for isolated in (False, True):
    with treadle.load("model.onnx", isolated=isolated) as model, concurrent.futures.ThreadPoolExecutor(8) as pool:
        means = pool.map(lambda i: model(np.full((1, 3, 8, 8), i, np.float32))[0][0, 0], range(100))
        assert list(means) == list(range(100))
"""

pytestmark = pytest.mark.timeout(600)


def run(*words, environment=CLEAN):
    return subprocess.run(words, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def wheel_in(folder):
    (wheel,) = (ROOT / folder).glob("treadle-*.whl")
    return wheel


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_TEST_FILES", str(tmp_path / "generated"))
    manual.write_files(tmp_path)
    monkeypatch.chdir(tmp_path)


def check_command(treadle, environment=CLEAN):
    assert json.loads(run(treadle, "doctor", "--json", environment=environment))["healthy"]
    run(treadle, "run", "model.onnx", "image.npy", "-o", "out.npz", "--isolated", environment=environment)
    assert np.load("out.npz")["scores"].tolist() == [[1, 1, 1]]
    found = json.loads(run(treadle, "detect", "faces.onnx", "portrait.jpg", "--draw", "drawn", environment=environment))
    assert found["detections"] and pathlib.Path(found["drawn"]).exists()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def check_server(treadle, environment=CLEAN):
    ports = {f"--{kind}-port": free_port() for kind in ("http", "grpc", "metrics")}
    body = {"inputs": [{"name": "image", "datatype": "FP32", "shape": [1, 3, 1, 1], "data": [1, 2, 3]}]}
    request = urllib.request.Request(
        f"http://127.0.0.1:{ports['--http-port']}/v2/models/model/infer",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([treadle, "serve", "model.onnx", *sum(ports.items(), ())], env=environment) as server:
        try:
            for _ in range(600):
                assert server.poll() is None
                try:
                    answer = json.load(client.open(request))
                    break
                except OSError:
                    time.sleep(0.1)
        finally:
            server.terminate()
    assert answer["outputs"][0]["data"] == [1, 2, 3] and server.returncode == 0


@pytest.mark.parametrize("folder", ["build/wheels", "dist"], ids=["as pip builds it from git", "for other machines"])
def test_a_wheel_runs_the_main_job_the_command_and_the_server(folder, tmp_path):
    environment = tmp_path / "an environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "-q", wheel_in(folder))
    run(environment / "bin/python", "-c", MAIN_JOB)
    check_command(environment / "bin/treadle")
    check_server(environment / "bin/treadle")


def test_the_wheel_for_other_machines_is_small_typed_and_licensed():
    wheel = wheel_in("dist")
    names = {pathlib.PurePath(name).name for name in zipfile.ZipFile(wheel).namelist()}
    assert any(name.startswith("libjpeg") for name in names) and wheel.stat().st_size < 30e6
    assert {"py.typed", "_native.pyi", "LICENSE"} <= names


def test_the_wheel_needs_no_newer_libstdcxx_than_that_of_gcc_14():
    with zipfile.ZipFile(wheel_in("dist")) as wheel:
        files = b"".join(map(wheel.read, wheel.namelist()))
    assert max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", files))) <= 33
    assert max(map(int, re.findall(rb"CXXABI_1\.3\.(\d+)", files))) <= 15


def test_cmake_installs_the_command_and_a_package_that_builds_the_manuals_sample(tmp_path):
    run("cmake", "--install", ROOT / "build/dev", "--prefix", tmp_path / "staged")
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")
    (library,) = pathlib.Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    environment = CLEAN | {"TREADLE_ONNXRUNTIME": str(library)}

    project = "cmake_minimum_required(VERSION 4.4)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    pathlib.Path("CMakeLists.txt").write_text(project + manual.samples("docs/cpp.md", "cmake")[0])
    pathlib.Path("app.cpp").write_text(manual.as_program(manual.samples("docs/cpp.md", "cpp")[:1]))
    run("cmake", "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert run("build/app", environment=environment) == "3\n"
    check_command(prefix / "bin/treadle", environment)
    check_server(prefix / "bin/treadle", environment)
