add_custom_command(OUTPUT ${CMAKE_CURRENT_SOURCE_DIR}/ops.h
  COMMAND ${PYTHON_EXECUTABLE} -m op_names > ${CMAKE_CURRENT_SOURCE_DIR}/ops.h)
set_property(GLOBAL PROPERTY JOB_POOLS heavy=4)
add_library(kernels STATIC kernel.cu ops.h)
set_target_properties(kernels PROPERTIES JOB_POOL_COMPILE heavy)
add_library(base STATIC base.c)
merge_static_libs(merged kernels base)
add_library(paddle SHARED module.cc)
add_dependencies(paddle extern_warpctc extern_openblas)
find_package(CUDAToolkit REQUIRED)
target_link_libraries(paddle -Wl,--whole-archive merged ${CMAKE_BINARY_DIR}/warpctc/libdep.a
                      ${CMAKE_BINARY_DIR}/blas/libblas.a -Wl,--no-whole-archive CUDA::cudart_static)
