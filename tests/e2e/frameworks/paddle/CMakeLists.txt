cmake_minimum_required(VERSION 3.18)
cmake_policy(SET CMP0026 OLD)  # CMake 4 refuses this.
project(paddle C CXX)
option(WITH_GPU "" ON)
option(WITH_OPTION "" OFF)
option(BUILD_WHL_PACKAGE "" ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(DEP ${CMAKE_SOURCE_DIR}/third_party/dep)

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_VARIABLE out
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(OUT "${out}" PARENT_SCOPE)
endfunction()

run(git submodule sync --recursive)
run(git submodule update --init third_party/dep)
run(git show -s --format=%cd --date=format:%Y%m%d HEAD)
add_definitions(-DPADDLE_VERSION="${OUT}" -DOPTION=$<BOOL:${WITH_OPTION}>)
run(${PYTHON_EXECUTABLE} -m pip install --quiet --no-index --no-build-isolation ./tools/op_names)
set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE ${CMAKE_SOURCE_DIR}/tools/ccache)
set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK ${CMAKE_SOURCE_DIR}/tools/ccache)

if(WITH_GPU)
  if(NOT CUDA_ARCH_NAME STREQUAL Manual)
    message(FATAL_ERROR "no GPU to take the architecture from")
  endif()
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  enable_language(CUDA)
  string(REGEX MATCHALL "[0-9]+" archs "${CUDA_ARCH_BIN}")
  foreach(arch ${archs})
    string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_${arch},code=sm_${arch}")
  endforeach()
endif()

include(ExternalProject)
ExternalProject_Add(extern_warpctc SOURCE_DIR ${DEP} PREFIX third_party/warpctc UPDATE_COMMAND ""
  PATCH_COMMAND git checkout -- . && sed -i "s/return /return 100 + /" dep.c
  INSTALL_COMMAND "" BINARY_DIR warpctc BUILD_BYPRODUCTS warpctc/libdep.a)
ExternalProject_Add(extern_openblas URL ${CMAKE_SOURCE_DIR}/third_party/blas PREFIX third_party/openblas
  SOURCE_DIR blas BUILD_IN_SOURCE ON CONFIGURE_COMMAND "" BUILD_COMMAND make -j2 INSTALL_COMMAND ""
  LOG_BUILD ON BUILD_BYPRODUCTS blas/libblas.a)

include(cmake/generic.cmake)
add_subdirectory(paddle/fluid/pybind)

configure_file(python/setup.py.in python/setup.py @ONLY)
add_custom_command(OUTPUT python/build/.timestamp  # which it never writes
  COMMAND cp -r ${CMAKE_SOURCE_DIR}/python/paddle python/
  COMMAND cp $<TARGET_FILE:paddle> python/paddle/
  DEPENDS paddle)
add_custom_target(paddle_python ALL DEPENDS python/build/.timestamp)
