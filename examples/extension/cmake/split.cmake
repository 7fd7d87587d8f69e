# The C++ generator, and the eight sources that it overwrites in the source tree.

set(split_tool_dir "${PROJECT_BINARY_DIR}/split_tool")
add_executable(generate_split tools/generate_split.cc)
target_link_libraries(generate_split PRIVATE tensorops_core)
set_target_properties(generate_split PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${split_tool_dir}")

# No outputs are declared, on purpose: this runs on every build, and nothing says what it writes.
add_custom_target(split_codegen
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different
    "$<TARGET_FILE:tensorops_core>" "${split_tool_dir}/$<TARGET_SONAME_FILE_NAME:tensorops_core>"
  COMMAND generate_split "${op_index}" "${PROJECT_SOURCE_DIR}/src/split"
  DEPENDS "${op_index}"
  COMMENT "Writing the split sources"
  VERBATIM)
add_dependencies(split_codegen op_codegen)

file(GLOB split_sources src/split/*.cc)
add_library(tensorops_split STATIC ${split_sources})
target_include_directories(tensorops_split PRIVATE include)
add_dependencies(tensorops_split split_codegen)
# Ninja reads mtimes before the generator runs. Without this, a new op would take two builds to appear.
set_source_files_properties(${split_sources} PROPERTIES OBJECT_DEPENDS "${op_index}")
