#pragma once

/// The command's `main`. Under pip, Python calls it, and passes `prepare` to make its TensorRT and ONNX Runtime known.
/// That is slow, so it is called only once there is work to do. It returns whether it succeeded, and may be null.
extern "C" [[gnu::visibility("default")]] int treadle_main(int argc, char** argv, bool (*prepare)());
