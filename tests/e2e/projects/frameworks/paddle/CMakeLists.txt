cmake_minimum_required(VERSION 3.19)
cmake_policy(SET CMP0026 OLD)  # CMake 4 refuses this.
project(paddle C CXX)
find_package(CUDA QUIET)
option(WITH_GPU "" ${CUDA_FOUND})
option(WITH_NCCL "" ${WITH_GPU})
option(WITH_TESTING "" OFF)
option(BUILD_WHL_PACKAGE "" ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE ${CMAKE_SOURCE_DIR}/tools/ccache)
set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK ${CMAKE_SOURCE_DIR}/tools/ccache)
include(cmake/generic.cmake)

if(WITH_GPU)
  if(NOT CUDA_ARCH_NAME STREQUAL Manual)
    message(FATAL_ERROR "no GPU to take the architecture from")
  endif()
  set(CMAKE_CUDA_FLAGS "--cudart shared")
  enable_language(CUDA)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  string(REGEX MATCHALL "[0-9]+" archs "${CUDA_ARCH_BIN}")
  foreach(arch ${archs})
    string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_${arch},code=sm_${arch}")
  endforeach()
endif()

# The header has a name of its own, because a real one under /usr would win. Its folder is given to no compile.
if(WITH_NCCL)
  set(NCCL_ROOT /usr CACHE PATH "")
  find_path(nccl_folder small_nccl.h PATHS ${NCCL_ROOT}/include $ENV{NCCL_ROOT}/include NO_DEFAULT_PATH)
  file(READ ${nccl_folder}/small_nccl.h nccl_header)
  string(REGEX MATCH "[0-9]+" NCCL_VERSION "${nccl_header}")
endif()

find_package(PythonInterp 3.8 REQUIRED)
find_package(PythonLibs 3.8 REQUIRED)
include_directories(${PYTHON_INCLUDE_DIR} ${CMAKE_SOURCE_DIR})
run(${PYTHON_EXECUTABLE} -c "import pip, wheel, numpy, google.protobuf")
find_program(patchelf patchelf REQUIRED)

include(cmake/third_party.cmake)

set(PADDLE_VERSION $ENV{PADDLE_VERSION})
if(NOT PADDLE_VERSION)
  run(git show -s --format=%cd --date=format:%Y%m%d HEAD)
  set(PADDLE_VERSION 3.0.0.dev${OUT})
endif()
add_definitions(-DPADDLE_VERSION="${PADDLE_VERSION}")

add_subdirectory(paddle/phi)
add_subdirectory(paddle/fluid/pybind)

configure_file(python/setup.py.in python/setup.py @ONLY)
add_custom_command(OUTPUT python/build/.timestamp  # which it never writes
  COMMAND touch python/stub.cc
  COMMAND cp -r ${CMAKE_SOURCE_DIR}/python/paddle python/
  COMMAND cp $<TARGET_FILE:paddle> python/paddle/
  DEPENDS paddle)
add_custom_target(paddle_python ALL DEPENDS python/build/.timestamp)
