find_package(GTest REQUIRED)
include(GoogleTest)
# Tests take longer to compile than to run.
add_compile_options(-O0)

set(standin ${PROJECT_SOURCE_DIR}/tests/standin)
add_library(treadle_standin STATIC ${standin}/sabotage.cpp ${standin}/simulated_card.cpp
                                   ${standin}/strict_context.cpp ${standin}/strict_tensorrt.cpp ${standin}/toys.cpp)
target_include_directories(treadle_standin PUBLIC ${standin})
target_link_libraries(treadle_standin PUBLIC treadle treadle_internals)

# $TREADLE_ONNXRUNTIME overrides this when the tests run.
file(GLOB onnxruntime CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/onnxruntime/capi/libonnxruntime.so.*)
list(APPEND onnxruntime libonnxruntime.so.1)
list(GET onnxruntime 0 onnxruntime)

add_executable(treadle_endings endings_main.cpp sanitizer_options.cpp)
target_link_libraries(treadle_endings PRIVATE treadle_standin)
add_library(treadle_empty_plugin MODULE empty_plugin.cpp)

file(GLOB suites CONFIGURE_DEPENDS *_test.cpp)
add_executable(treadle_tests support.cpp failures.cpp onnx_writer.cpp sanitizer_options.cpp ${suites})
add_dependencies(treadle_tests treadle_endings treadle_empty_plugin)
target_link_libraries(treadle_tests PRIVATE treadle_standin GTest::gtest)
target_compile_definitions(
  treadle_tests PRIVATE TREADLE_TEST_ONNXRUNTIME="${onnxruntime}" TREADLE_TEST_ENDINGS="$<TARGET_FILE:treadle_endings>"
                        TREADLE_TEST_PLUGIN="$<TARGET_FILE:treadle_empty_plugin>")
set_target_properties(treadle_standin treadle_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
gtest_discover_tests(treadle_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 180)

find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h HINTS ${onnxruntime_ROOT} ENV onnxruntime_ROOT
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime)
if(ONNXRUNTIME_INCLUDE_DIR)
  target_sources(treadle_tests PRIVATE onnxruntime_slots.cpp)
  target_include_directories(treadle_tests SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  set_source_files_properties(onnxruntime_slots.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

add_subdirectory(gpu)

if(TREADLE_PYTHON)
  nanobind_add_module(_standin NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN treadle ${standin}/module.cpp)
  target_link_libraries(_standin PRIVATE treadle_standin)
  add_library(few_threads MODULE ${standin}/few_threads.cpp)
  target_link_libraries(few_threads PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(_standin few_threads PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python)
endif()
