"""The `treadle` command: the C++ main, run in this interpreter so that it reaches TensorRT and ONNX Runtime.

This lies outside the package because importing that imports NumPy, for which `treadle --help` should not wait.
"""

import ctypes
import os
import signal
import sys


def _prepare() -> bool:
    try:
        from treadle import _loading, _options
    except ImportError as error:
        print(f"treadle: the package cannot be imported ({error}); install it again", file=sys.stderr)
        return False
    _loading._find_onnxruntime()
    _options.use_this_python_for_workers()
    return True


def main() -> int:
    # Python's own handlers would not run until the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.environ["TREADLE_PYTHON"] = sys.executable
    library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "treadle", "libtreadle-command.so"))
    arguments = [b"treadle", *map(os.fsencode, sys.argv[1:])]
    argv = (ctypes.c_char_p * (len(arguments) + 1))(*arguments)
    return int(library.treadle_main(len(arguments), argv, ctypes.CFUNCTYPE(ctypes.c_bool)(_prepare)))
