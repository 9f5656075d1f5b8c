# Needs only libtreadle, beside it or where the build put it, so it can be copied to a machine with a card.
add_executable(treadle_gpu_tests main.cpp kernels_test.cpp plan_test.cpp ../sanitizer_options.cpp)
target_link_libraries(treadle_gpu_tests PRIVATE treadle_standin GTest::gtest)
set_target_properties(treadle_gpu_tests PROPERTIES UNITY_BUILD ON BUILD_RPATH $ORIGIN BUILD_RPATH_USE_ORIGIN ON)

add_test(NAME RealCard COMMAND treadle_gpu_tests)
set_tests_properties(RealCard PROPERTIES LABELS gpu)
add_test(NAME RealCardsTestsOnTheSimulatedOne COMMAND treadle_gpu_tests --simulated)
set_tests_properties(RealCardsTestsOnTheSimulatedOne
                     PROPERTIES ENVIRONMENT TREADLE_TEST_PLAN=${CMAKE_CURRENT_SOURCE_DIR}/toy.engine TIMEOUT 180)
