# Within the main build, each target is a test that feeds its samples and seeded mutations of them.
# As a project of its own (`make fuzz`), each is a libFuzzer program. Only the sources that it lists are instrumented,
# and the rest comes from the library in build/dev.
cmake_minimum_required(VERSION 4.4)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
if(NOT PROJECT_NAME)
  project(treadle_fuzz LANGUAGES CXX)
  set(with_libfuzzer ON)
  set(CMAKE_CXX_STANDARD 23)
  add_compile_options(-O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=fuzzer,address,undefined)
  find_package(fmt 9 REQUIRED)
  add_library(treadle_fuzz_driver OBJECT libfuzzer.cpp)
  target_link_libraries(treadle_fuzz_driver PUBLIC ${root}/build/dev/python/treadle/libtreadle.so fmt::fmt-header-only)
else()
  add_compile_options(-O0)
  add_library(treadle_fuzz_driver OBJECT replay.cpp)
  target_link_libraries(treadle_fuzz_driver PUBLIC treadle treadle_internals)
endif()
target_include_directories(treadle_fuzz_driver PUBLIC ${root}/include ${root}/src)

# Makes fuzz_NAME from NAME_fuzzer.cpp. SOURCES, the code under test, and INCLUDES are relative to the repository.
function(treadle_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 its "" "" "SOURCES;INCLUDES;LIBRARIES")
  if(NOT with_libfuzzer)
    list(FILTER its_SOURCES EXCLUDE REGEX "^src/")
    add_test(NAME Fuzz.${name} COMMAND fuzz_${name})
  endif()
  list(TRANSFORM its_SOURCES PREPEND ${root}/)
  list(TRANSFORM its_INCLUDES PREPEND ${root}/)
  add_executable(fuzz_${name} ${name}_fuzzer.cpp ${its_SOURCES})
  target_include_directories(fuzz_${name} PRIVATE ${its_INCLUDES})
  target_link_libraries(fuzz_${name} PRIVATE treadle_fuzz_driver ${its_LIBRARIES})
  set_target_properties(fuzz_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

treadle_fuzzer(model_file SOURCES src/backend/model_file.cpp src/backend/cache.cpp)
treadle_fuzzer(worker SOURCES src/worker/message.cpp src/worker/recipe.cpp src/worker/ring.cpp src/core/layout.cpp)
treadle_fuzzer(command SOURCES cli/npy.cpp cli/npz.cpp cli/files.cpp cli/loading.cpp cli/terminal.cpp
               src/core/host_copy.cpp INCLUDES cli LIBRARIES zip)
treadle_fuzzer(picture SOURCES src/vision/codecs/picture_file.cpp src/vision/codecs/jpeg.cpp src/vision/codecs/jpeg_scan.cpp
               src/vision/codecs/png.cpp src/vision/codecs/webp.cpp src/vision/codecs/stb.cpp
               LIBRARIES jpeg png webp webpdemux)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)
target_include_directories(fuzz_picture SYSTEM PRIVATE ${STB_INCLUDE_DIR})

if(with_libfuzzer)
  file(GLOB parts RELATIVE ${root} ${root}/server/*/*.cpp)
  list(REMOVE_ITEM parts server/base/settings.cpp server/net/listener.cpp)
  treadle_fuzzer(server SOURCES ${parts} INCLUDES server build/dev/server
                 LIBRARIES crypto ev nghttp2 protobuf simdjson ssl z)
  target_compile_definitions(fuzz_server PRIVATE TREADLE_VERSION="")
  # Names are distinct only within a folder.
  set_target_properties(fuzz_server PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(part ${parts})
    string(REGEX REPLACE "server/(.*)/.*" "\\1" folder ${part})
    set_source_files_properties(${root}/${part} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
elseif(TREADLE_SERVER)
  treadle_fuzzer(server LIBRARIES treadle_server_parts)
endif()
