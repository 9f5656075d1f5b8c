// Read by the sanitizers' run-time libraries, where they are linked.
extern "C" {

// Tests start threads after a fork, and exit with threads asleep.
const char* __tsan_default_options() {
  return "halt_on_error=1 die_after_fork=0 atexit_sleep_ms=0 report_thread_leaks=0";
}

// ONNX Runtime is not instrumented, so its own synchronisation cannot be seen.
const char* __tsan_default_suppressions() { return "race:libonnxruntime.so\n"; }
}
