cmake_minimum_required(VERSION 4.4)
project(two_streams LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(treadle REQUIRED)
endif()
find_package(Threads REQUIRED)
add_executable(two_streams two_streams.cpp)
target_link_libraries(two_streams PRIVATE treadle::treadle Threads::Threads)
