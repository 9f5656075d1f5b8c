find_package(GTest REQUIRED)
# Tests take longer to compile than to run.
add_compile_options(-O0)

set(standin ${PROJECT_SOURCE_DIR}/tests/standin)
add_library(treadle_standin STATIC ${standin}/simulated_card.cpp ${standin}/strict_context.cpp
                                   ${standin}/strict_tensorrt.cpp ${standin}/toys.cpp)
target_include_directories(treadle_standin PUBLIC ${standin})
target_link_libraries(treadle_standin PUBLIC treadle treadle_internals)
set_target_properties(treadle_standin PROPERTIES UNITY_BUILD ON)

file(GLOB suites CONFIGURE_DEPENDS *_test.cpp)
add_executable(treadle_tests support.cpp ${suites})
target_link_libraries(treadle_tests PRIVATE treadle_standin GTest::gtest)
target_compile_definitions(treadle_tests PRIVATE TREADLE_TEST_MODELS="${CMAKE_CURRENT_BINARY_DIR}/models")
set_target_properties(treadle_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
