cmake_minimum_required(VERSION 3.22)
project(tensorops VERSION 1.2.0 LANGUAGES CXX)

option(WITH_GPU "Build the CUDA kernels" OFF)
set(EXTENSION_SOURCES 60 CACHE STRING "About how many sources to compile, from 60 to 5000")
if(NOT EXTENSION_SOURCES MATCHES "^[0-9]+$" OR EXTENSION_SOURCES GREATER 5000)
  message(FATAL_ERROR "EXTENSION_SOURCES is '${EXTENSION_SOURCES}'. Set it to a number from 60 to 5000.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Nothing points into the build tree: a binary finds its libraries only if they are copied beside it.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")

if(WITH_GPU)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "CUDA architectures")
  endif()
  # With a static runtime the module imports where there is no toolkit, driver or device.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
endif()

set(Python_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE pybind11_status)
if(NOT pybind11_status EQUAL 0)
  message(FATAL_ERROR "pybind11 is missing. Run: ${Python_EXECUTABLE} -m pip install pybind11")
endif()
find_package(pybind11 CONFIG REQUIRED PATHS "${pybind11_hint}" NO_DEFAULT_PATH)

include(cmake/generate.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/core/*.cc)
add_library(tensorops_core SHARED ${core_sources})
target_include_directories(tensorops_core PUBLIC include)
set_target_properties(tensorops_core PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_library(tensorops_ops STATIC ${op_sources} ${dialect_sources})
target_include_directories(tensorops_ops PRIVATE include)
add_dependencies(tensorops_ops op_codegen)

include(cmake/split.cmake)

if(WITH_GPU)
  file(GLOB_RECURSE device_sources src/cuda/*.cu)
else()
  set(device_sources src/module/no_cuda.cc)
endif()

# NO_EXTRAS and -O0: link-time optimisation and optimised bindings would take most of the build's time.
pybind11_add_module(_C NO_EXTRAS src/module/bindings.cc src/module/dispatch.cc ${device_sources})
set_source_files_properties(src/module/bindings.cc PROPERTIES COMPILE_OPTIONS -O0)
# A dialect source registers itself from a static initialiser, so no symbol pulls it from the archive.
target_link_libraries(_C PRIVATE
  tensorops_split -Wl,--whole-archive tensorops_ops -Wl,--no-whole-archive tensorops_core)
set(version_script "${PROJECT_SOURCE_DIR}/src/module/exports.map")
target_link_options(_C PRIVATE "LINKER:--version-script=${version_script}")
set_target_properties(_C PROPERTIES LINK_DEPENDS "${version_script}")

include(cmake/stage.cmake)
