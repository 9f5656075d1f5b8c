// Read by the sanitizers' run-time libraries, where they are linked.
extern "C" {

// Tests start threads after a fork, and exit with threads asleep.
const char* __tsan_default_options() {
  return "halt_on_error=1 die_after_fork=0 atexit_sleep_ms=0 report_thread_leaks=0";
}

// ONNX Runtime and libstdc++ are not instrumented, so their own synchronisation, such as the count of an exception's
// owners, cannot be seen. The last owner frees the exception, and its message in a frame of its own.
const char* __tsan_default_suppressions() {
  return "race:libonnxruntime.so\nrace:exception_ptr::_M_release\nrace:std::runtime_error::~runtime_error\n";
}
}
