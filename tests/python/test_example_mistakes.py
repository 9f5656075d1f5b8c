"""examples/mistakes. What a mistake does is undefined, so only the mended programs are held to anything."""

import re

import pytest

from support import examples, files

pytest.importorskip("cuda.bindings")
if not files.installed_bindings():
    pytest.skip("TensorRT's Python bindings are not installed", allow_module_level=True)


@pytest.mark.parametrize("variant", ["treadle", pytest.param("mended", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("program", ["threads", "beside_torch", "two_loggers", "changing_shapes", "streams"])
def test_the_mended_program_is_right_and_ends_silently(program, variant):
    assert re.fullmatch(r"\d+ right\n", examples.output_of(f"mistakes/{program}.py", variant))
