# The C++ threads that the benchmarks call from. They need the Python module, and CUDA for the hand-written patterns.
find_package(CUDAToolkit 12 QUIET)
if(TREADLE_PYTHON AND TREADLE_CUDA AND CUDAToolkit_FOUND)
  nanobind_add_module(cpp_callers NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN treadle cpp_callers.cpp)
  target_link_libraries(cpp_callers PRIVATE treadle treadle_internals)
  target_include_directories(cpp_callers PRIVATE ${PROJECT_SOURCE_DIR}/python/src)
  target_include_directories(cpp_callers SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(cpp_callers PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python
                                               BUILD_RPATH_USE_ORIGIN ON)
endif()
