find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
# Debian's CMake package for libzip demands its tools too.
find_library(ZIP_LIBRARY zip REQUIRED)
find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
if(TREADLE_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
set(cuda_version 0)
if(CUDAToolkit_FOUND)
  math(EXPR cuda_version "${CUDAToolkit_VERSION_MAJOR} * 1000 + ${CUDAToolkit_VERSION_MINOR} * 10")
endif()

# A library, so that under pip it can run inside the interpreter.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(treadle-command SHARED ${sources})
target_link_libraries(treadle-command PRIVATE treadle treadle_internals CLI11::CLI11 nlohmann_json::nlohmann_json
                                              ${ZIP_LIBRARY})
target_include_directories(treadle-command SYSTEM PRIVATE ${ZIP_INCLUDE_DIR})
target_compile_definitions(treadle-command PRIVATE TREADLE_VERSION="${PROJECT_VERSION}"
                                                   TREADLE_CUDA_VERSION=${cuda_version})
# The hot paths are all in libtreadle, and this compiles in half the time.
target_compile_options(treadle-command PRIVATE -Og)
set_target_properties(treadle-command PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
if(TREADLE_PYTHON)
  set_target_properties(treadle-command PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/treadle)
endif()

add_executable(treadle-program main.cpp)
target_link_libraries(treadle-program PRIVATE treadle-command)
set_target_properties(treadle-program PROPERTIES OUTPUT_NAME treadle)
