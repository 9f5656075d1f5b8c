# These are linked in, so that the program brings its own.
set(OPENSSL_USE_STATIC_LIBS ON)
set(Protobuf_USE_STATIC_LIBS ON)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CLI11 2 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(Protobuf REQUIRED)
find_package(simdjson 3 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(EV_LIBRARY libev.a REQUIRED)
find_library(NGHTTP2_LIBRARY libnghttp2.a REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

# The schema is embedded as data: code generated from it would take longer to compile than the rest.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS models/messages.proto)
execute_process(COMMAND ${Protobuf_PROTOC_EXECUTABLE} -o ${CMAKE_CURRENT_BINARY_DIR}/messages.pb messages.proto
                WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/models COMMAND_ERROR_IS_FATAL ANY)
file(READ ${CMAKE_CURRENT_BINARY_DIR}/messages.pb messages HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" messages ${messages})
file(CONFIGURE OUTPUT messages.inc CONTENT "\"@messages@\"\n" @ONLY)

# All but `main`, which the fuzzer's test shares.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(treadle_server_parts OBJECT ${sources})
target_include_directories(treadle_server_parts PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(treadle_server_parts SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_compile_definitions(treadle_server_parts PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  treadle_server_parts
  PUBLIC treadle fmt::fmt-header-only
  PRIVATE Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json OpenSSL::SSL protobuf::libprotobuf
          simdjson::simdjson Threads::Threads ZLIB::ZLIB ${EV_LIBRARY} ${NGHTTP2_LIBRARY} ${CMAKE_DL_LIBS})

add_executable(treadle-server main.cpp)
target_link_libraries(treadle-server PRIVATE treadle_server_parts)
target_link_options(treadle-server PRIVATE LINKER:--gc-sections,--exclude-libs,ALL)
set_target_properties(treadle-server PROPERTIES RUNTIME_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:treadle>
                                                BUILD_RPATH_USE_ORIGIN ON)
