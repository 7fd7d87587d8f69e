# Configure fetches a prebuilt library into the source tree, unless it is there already. The build unpacks it.
set(lapack_folder ${CMAKE_SOURCE_DIR}/third_party/lapack)
set(lapack_archive ${lapack_folder}/lapack.tar.gz)
set(LAPACK_LIBRARY ${THIRD_PARTY}/install/lapack/liblapack.so.3)

function(fetch_lapack)
  message(STATUS "Fetching ${lapack_archive}")
  file(DOWNLOAD ${SERVER}/lapack.tar.gz ${lapack_archive} EXPECTED_MD5 ${LAPACK_MD5} STATUS outcome)
  if(NOT outcome EQUAL 0)
    message(FATAL_ERROR "Download failed: ${outcome}")
  endif()
endfunction()

if(NOT EXISTS ${lapack_archive})
  fetch_lapack()
else()
  file(MD5 ${lapack_archive} present)
  if(NOT present STREQUAL LAPACK_MD5)
    file(REMOVE_RECURSE ${THIRD_PARTY}/lapack ${THIRD_PARTY}/install/lapack)
    fetch_lapack()
  endif()
endif()

ExternalProject_Add(extern_lapack URL ${lapack_archive} URL_MD5 ${LAPACK_MD5} DOWNLOAD_DIR ${lapack_folder}
  PREFIX ${THIRD_PARTY}/lapack SOURCE_DIR ${THIRD_PARTY}/install/lapack BUILD_BYPRODUCTS ${LAPACK_LIBRARY}
  UPDATE_COMMAND "" CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "")
