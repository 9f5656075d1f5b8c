// All that marks a library as one of TensorRT's plugins.
extern "C" void* getCreators(int& count) {
  count = 0;
  return nullptr;
}
