# The importable package, at python/tensorops in the build tree.

set(package "${PROJECT_BINARY_DIR}/python/tensorops")

add_custom_command(TARGET tensorops_core POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${package}"
  COMMAND "${CMAKE_COMMAND}" -E copy
    "$<TARGET_FILE:tensorops_core>" "${package}/$<TARGET_SONAME_FILE_NAME:tensorops_core>"
  VERBATIM)
add_custom_command(TARGET _C POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E copy "$<TARGET_FILE:_C>" "${package}/$<TARGET_FILE_NAME:_C>"
  VERBATIM)

set(stub_generator "${PROJECT_SOURCE_DIR}/tools/generate_stub.py")
add_custom_command(OUTPUT "${package}/_C.pyi"
  COMMAND "${Python_EXECUTABLE}" "${stub_generator}" "${package}"
  DEPENDS _C tensorops_core "${stub_generator}"
  VERBATIM)
set(staged "${package}/_C.pyi")

file(GLOB python_files CONFIGURE_DEPENDS python/tensorops/*.py)
foreach(file IN LISTS python_files op_list)
  cmake_path(GET file FILENAME name)
  add_custom_command(OUTPUT "${package}/${name}"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${file}" "${package}/${name}"
    DEPENDS "${file}"
    VERBATIM)
  list(APPEND staged "${package}/${name}")
endforeach()

add_custom_target(python_package ALL DEPENDS ${staged})
