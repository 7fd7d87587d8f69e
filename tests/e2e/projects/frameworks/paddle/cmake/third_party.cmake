include(ExternalProject)
cmake_policy(SET CMP0135 NEW)
include(cmake/addresses.cmake)  # SERVER, and the hash of each archive on it
set(THIRD_PARTY ${CMAKE_BINARY_DIR}/third_party)

run(git submodule sync --recursive)
run(git submodule status)
string(REGEX MATCHALL "third_party/[a-z]+" submodules "${OUT}")
foreach(submodule ${submodules})
  run(git submodule update --init --recursive ${submodule})
endforeach()

ExternalProject_Add(extern_warpctc SOURCE_DIR ${CMAKE_SOURCE_DIR}/third_party/dep PREFIX third_party/warpctc
  UPDATE_COMMAND "" PATCH_COMMAND git checkout -- . && sed -i "s/return /return 100 + /" dep.c
  INSTALL_COMMAND "" BINARY_DIR warpctc BUILD_BYPRODUCTS warpctc/libdep.a)
ExternalProject_Add(extern_openblas URL ${CMAKE_SOURCE_DIR}/third_party/blas PREFIX third_party/openblas
  SOURCE_DIR blas BUILD_IN_SOURCE ON CONFIGURE_COMMAND "" BUILD_COMMAND make -j2 INSTALL_COMMAND ""
  LOG_BUILD ON BUILD_BYPRODUCTS blas/libblas.a)

include(cmake/lapack.cmake)

# Unpacking replaces the folder, and so deletes the archive.
ExternalProject_Add(download_messages URL ${SERVER}/messages.tar.gz URL_MD5 ${MESSAGES_MD5}
  PREFIX ${THIRD_PARTY}/messages DOWNLOAD_DIR ${THIRD_PARTY}/messages/data/ SOURCE_DIR ${THIRD_PARTY}/messages/data/
  UPDATE_COMMAND "" CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "")

option(FA_BUILD_WITH_CACHE "" ON)
if(FA_BUILD_WITH_CACHE)
  message(FATAL_ERROR "this would download the attention kernels, and not compile them")
endif()
if(NOT DEFINED FA_JOB_POOLS_COMPILE)
  set(FA_JOB_POOLS_COMPILE 4)
endif()
set(FLASHATTN_LIBRARY ${THIRD_PARTY}/install/flashattn/lib/libflashattn.so)
list(JOIN archs - dashed_archs)
ExternalProject_Add(extern_flashattn SOURCE_DIR ${CMAKE_SOURCE_DIR}/third_party/flashattn
  PREFIX ${THIRD_PARTY}/flashattn UPDATE_COMMAND "" BUILD_BYPRODUCTS ${FLASHATTN_LIBRARY}
  CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${THIRD_PARTY}/install/flashattn -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER}
             -DCMAKE_BUILD_TYPE=Release -DARCHS=${dashed_archs}
             -DCMAKE_JOB_POOL_COMPILE:STRING=compile -DCMAKE_JOB_POOLS:STRING=compile=${FA_JOB_POOLS_COMPILE})
