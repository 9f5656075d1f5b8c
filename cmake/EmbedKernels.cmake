# Compiles a .cu file and adds it to a target as an array for the driver to load, so that nothing links to CUDA.
function(treadle_embed_kernels target source symbol)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.fatbin)
  set(array ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  # Machine code for cards from Turing to Hopper, and PTX for all that come later.
  set(architectures -gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80
                    -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90)
  # nvcc refuses a GCC newer than itself, though here that only preprocesses. Nor does it know C++23.
  add_custom_command(
    OUTPUT ${array}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -ccbin ${CMAKE_CXX_COMPILER} -allow-unsupported-compiler
            -std=c++20 -lineinfo -fmad=false ${architectures}
            -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
            -MD -MF ${fatbin}.d -MT ${array} ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${fatbin}
    COMMAND ${CUDAToolkit_BIN_DIR}/bin2c --const --type longlong --name ${symbol} ${fatbin} > ${array}
    DEPENDS ${source}
    DEPFILE ${fatbin}.d
    VERBATIM)
  target_sources(${target} PRIVATE ${array})
endfunction()
