add_custom_command(OUTPUT ${CMAKE_CURRENT_SOURCE_DIR}/ops.h
  COMMAND ${PYTHON_EXECUTABLE} ${CMAKE_SOURCE_DIR}/paddle/phi/generator/render.py
          ${CMAKE_BINARY_DIR}/ops.parsed.json ops.h ${CMAKE_CURRENT_SOURCE_DIR}/ops.h)
add_library(kernels STATIC kernel.cu ops.h)
add_library(base STATIC base.c)
merge_static_libs(merged kernels base api)
add_library(paddle SHARED module.cc)
add_dependencies(paddle extern_warpctc extern_openblas extern_lapack extern_flashattn download_messages)
target_link_libraries(paddle -Wl,--whole-archive merged ${CMAKE_BINARY_DIR}/warpctc/libdep.a
                      ${CMAKE_BINARY_DIR}/blas/libblas.a -Wl,--no-whole-archive ${CUDA_CUDART_LIBRARY})
