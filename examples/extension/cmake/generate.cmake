# The Python generators. Sets op_sources, dialect_sources and op_index.

set(op_list "${PROJECT_SOURCE_DIR}/ops.txt")
set(op_generator "${PROJECT_SOURCE_DIR}/tools/generate_ops.py")
set(info_generator "${PROJECT_SOURCE_DIR}/tools/write_build_info.py")
set(generated "${PROJECT_BINARY_DIR}/generated")
set(op_index "${generated}/op_index.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${op_list}" "${op_generator}" "${info_generator}")

# Sixteen sources are there at any size, and each op adds two.
math(EXPR wanted_ops "(${EXTENSION_SOURCES} - 16) / 2")
set(generate_ops "${Python_EXECUTABLE}" "${op_generator}" "${op_list}" "--at-least=${wanted_ops}")

# A dry run names the outputs, so that they need not appear on any command line.
execute_process(COMMAND ${generate_ops} --names
  OUTPUT_VARIABLE op_names OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" op_names "${op_names}")
list(LENGTH op_names op_count)
list(TRANSFORM op_names REPLACE "^.+$" "${generated}/ops/\\0_op.cc" OUTPUT_VARIABLE op_sources)
list(TRANSFORM op_names REPLACE "^.+$" "${generated}/dialect/\\0_ir.cc" OUTPUT_VARIABLE dialect_sources)

add_custom_command(
  OUTPUT "${op_index}" ${op_sources} ${dialect_sources}
  COMMAND ${generate_ops} --out "${generated}"
  DEPENDS "${op_list}" "${op_generator}"
  COMMENT "Generating the sources of ${op_count} ops"
  VERBATIM)
add_custom_target(op_codegen DEPENDS "${op_index}")

# This one goes into the source tree, now, and the glob over src/core collects it.
execute_process(
  COMMAND "${Python_EXECUTABLE}" "${info_generator}"
    "${PROJECT_SOURCE_DIR}/src/core/generated/build_info.cc" ${PROJECT_VERSION} ${op_count}
  COMMAND_ERROR_IS_FATAL ANY)
