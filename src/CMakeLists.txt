find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_package(TIFF 4.5 REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)
find_library(WEBP_DEMUX_LIBRARY webpdemux REQUIRED)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)

# For this project's own targets, which also see the private headers.
add_library(treadle_internals INTERFACE)
target_include_directories(treadle_internals INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(treadle_internals INTERFACE fmt::fmt-header-only Threads::Threads)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(device/cuda/|device/no_cuda|vision/no_cuda|worker/main|backend/tensorrt/(no_)?sdk)")
add_library(treadle SHARED ${sources})
add_library(treadle::treadle ALIAS treadle)
target_compile_features(treadle PUBLIC cxx_std_20)
target_compile_options(treadle PRIVATE -fno-semantic-interposition)
set_target_properties(treadle PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(treadle PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(treadle SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${STB_INCLUDE_DIR} ${TIFF_INCLUDE_DIRS})
target_link_libraries(treadle PRIVATE treadle_internals nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_link_libraries(treadle PRIVATE JPEG::JPEG PNG::PNG ${WEBP_LIBRARY} ${WEBP_DEMUX_LIBRARY})
# The host gives the kernels' answers only if neither fuses a multiply and an add.
set_source_files_properties(vision/warp.cpp vision/search.cpp PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-ftree-vectorize")
# stb_image would fill the rest of a BMP's short palette from the stack, where someone else's picture has been.
set_source_files_properties(vision/codecs/stb.cpp PROPERTIES COMPILE_OPTIONS -ftrivial-auto-var-init=zero)
# Its threads outlive any handle, so it must never be unloaded.
target_link_options(treadle PRIVATE LINKER:-z,nodelete)

# The library looks for it in its own folder.
add_executable(treadle-worker worker/main.cpp)
target_link_libraries(treadle-worker PRIVATE treadle treadle_internals)

if(TREADLE_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  message(STATUS "Treadle: CUDA ${CUDAToolkit_VERSION}")
  include(${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake)
  target_sources(treadle PRIVATE device/cuda/cuda_device.cpp device/cuda/driver.cpp device/cuda/nvjpeg.cpp)
  target_include_directories(treadle SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  treadle_embed_kernels(treadle device/cuda/kernels.cu treadle_kernels)
  treadle_embed_kernels(treadle vision/cuda/kernels.cu treadle_picture_kernels)
  find_path(TENSORRT_INCLUDE_DIR NvInfer.h HINTS ${TensorRT_ROOT} ENV TensorRT_ROOT PATH_SUFFIXES include)
else()
  message(STATUS "Treadle: no CUDA toolkit, so models run on the CPU only")
  target_sources(treadle PRIVATE device/no_cuda.cpp vision/no_cuda.cpp)
endif()

if(CUDAToolkit_FOUND AND TENSORRT_INCLUDE_DIR)
  message(STATUS "Treadle: TensorRT's C++ SDK in ${TENSORRT_INCLUDE_DIR}")
  target_sources(treadle PRIVATE backend/tensorrt/sdk.cpp backend/tensorrt/sdk_builder.cpp
                                 backend/tensorrt/sdk_loader.cpp)
  target_include_directories(treadle SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR})
else()
  message(STATUS "Treadle: no TensorRT headers, so only Python's bindings reach TensorRT")
  target_sources(treadle PRIVATE backend/tensorrt/no_sdk.cpp)
endif()
