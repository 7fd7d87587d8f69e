cmake_minimum_required(VERSION 3.24)
project(onnxruntime C CXX)
option(onnxruntime_USE_CUDA "" OFF)
option(WITH_OPTION "" OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
get_filename_component(ROOT .. ABSOLUTE)

execute_process(COMMAND id -u OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE)
if(user EQUAL 0)
  message(FATAL_ERROR "do not build as root")
endif()
execute_process(COMMAND git submodule update --init --recursive WORKING_DIRECTORY ${ROOT}
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND git show -s --format=%cd --date=format:%Y%m%d HEAD WORKING_DIRECTORY ${ROOT}
                OUTPUT_VARIABLE STAMP OUTPUT_STRIP_TRAILING_WHITESPACE)
file(CONFIGURE OUTPUT onnxruntime_config.h CONTENT "#define ORT_BUILD_INFO \"@STAMP@\"\n")
include_directories(${CMAKE_BINARY_DIR})
add_definitions(-DOPTION=$<BOOL:${WITH_OPTION}>)

include(FetchContent)
file(STRINGS deps.txt download)  # an address and a hash
list(GET download 0 url)
list(GET download 1 hash)
FetchContent_Declare(small URL ${url} URL_HASH SHA1=${hash} PATCH_COMMAND sed -i "s/ONE 0/ONE 1/" small.h)
FetchContent_MakeAvailable(small)
add_subdirectory(${ROOT}/third_party/dep dep)

include(onnxruntime_session.cmake)
include(onnxruntime_python.cmake)
