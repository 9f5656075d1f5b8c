"""An isolated model's worker, started through the client's interpreter so that it has the same packages."""

import sys

from treadle import _loading, _native, _served


def main() -> None:
    del sys.argv[1:]
    sys.dont_write_bytecode = True
    _loading._find_onnxruntime()
    _native.serve_as_worker(_served.ServedFile)
