"""`treadle doctor`, with a driver that plays each fault."""

import subprocess

import pytest

import treadle
from support.command import command, results

DRIVER = r"""
#include <stdlib.h>
#include <string.h>
static int setting(const char* name) { return atoi(getenv(name)); }
int cuDriverGetVersion(int* version) { *version = setting("DRIVER_CUDA"); return 0; }
int cuInit(unsigned flags) { return setting("DRIVER_ERROR"); }
int cuGetErrorName(int error, const char** name) { *name = "CUDA_ERROR_PLAYED"; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, "A card"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = (size_t)8 << 30; return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  *value = which == 75 ? setting("DRIVER_SM") / 10 : setting("DRIVER_SM") % 10;
  return 0;
}
"""


@pytest.fixture(scope="module")
def problems_with(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"], input=DRIVER.encode(), check=True
    )

    def problems(cuda=99000, error=0, sm=86, flavour="11", verdict="problem", **variables):
        played = {"DRIVER_CUDA": cuda, "DRIVER_ERROR": error, "DRIVER_SM": sm, "LD_LIBRARY_PATH": folder} | variables
        found = results("doctor", status=1, flavour=flavour, environment={k: str(v) for k, v in played.items()})
        assert not found["healthy"]
        return {
            finding["subject"]: f"{finding['found']} => {finding['remedy']}"
            for finding in found["findings"]
            if finding["verdict"] == verdict
        }

    return problems


@pytest.mark.skipif(treadle._native.has_nvidia_card(), reason="there is an NVIDIA card")
def test_a_machine_with_no_card_is_healthy():
    text = command("doctor").stdout
    assert "absent   driver" in text and "a test model runs on the CPU" in text and "remedy" not in text


@pytest.mark.parametrize(
    ("error", "remedy"), [(34, "stubs"), (100, "CUDA_VISIBLE_DEVICES"), (803, "restart"), (999, "nvidia-smi")]
)
def test_a_driver_that_does_not_start_gets_its_remedy(problems_with, error, remedy):
    found, advice = problems_with(error=error)["driver"].split(" => ")
    assert "CUDA_ERROR_PLAYED" in found and remedy in advice


def test_an_old_driver_and_old_cards_are_named(problems_with):
    problems = problems_with(cuda=11080, sm=61)
    assert "update the driver" in problems["CUDA"] or "without CUDA" in problems["CUDA"]
    assert all("A card, sm_61, 8192.0 MiB => Treadle needs Turing" in problems[card] for card in ("cuda:0", "cuda:1"))


def test_missing_libraries_get_the_package_that_fits_the_driver(problems_with):
    problems = problems_with(cuda=12040, flavour=None, TREADLE_TENSORRT="absent", TREADLE_ONNXRUNTIME="absent.so")
    assert "pip install tensorrt-cu12" in problems["TensorRT"]
    assert "pip install onnxruntime" in problems["ONNX Runtime"]


def test_a_tensorrt_that_cannot_build_for_the_card_is_found_out(problems_with):
    problems = problems_with()
    assert "cannot build it" in problems.get("on the card", "") or "without CUDA" in problems["CUDA"]


def test_rtx_on_a_card_that_it_does_not_support_is_warned_of(problems_with):
    assert "wrong answers => install" in problems_with(flavour="rtx", sm=90, verdict="warning")["TensorRT-RTX"]
    assert not problems_with(flavour="rtx", sm=89, verdict="warning")
