# The reader of arrays, built alone so that the sanitizers see it.
find_package(GTest REQUIRED)
include(GoogleTest)
add_executable(treadle_npy_tests npy_test.cpp ${PROJECT_SOURCE_DIR}/cli/npy.cpp)
target_compile_options(treadle_npy_tests PRIVATE -O0)
target_include_directories(treadle_npy_tests PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(treadle_npy_tests PRIVATE treadle treadle_internals GTest::gtest_main)
set_target_properties(treadle_npy_tests PROPERTIES UNITY_BUILD ON)
gtest_discover_tests(treadle_npy_tests DISCOVERY_MODE PRE_TEST)
