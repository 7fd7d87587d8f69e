function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} OUTPUT_VARIABLE out
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(OUT "${out}" PARENT_SCOPE)
endfunction()

# The merge is a POST_BUILD command, which a touched dummy source forces.
function(merge_static_libs name)
  set(dummy ${CMAKE_CURRENT_BINARY_DIR}/${name}_dummy.c)
  file(WRITE ${dummy} "int ${name}_dummy;\n")
  add_custom_command(OUTPUT ${dummy} COMMAND ${CMAKE_COMMAND} -E touch ${dummy} DEPENDS ${ARGN})
  add_library(${name} STATIC ${dummy})
  set(script "open $<TARGET_FILE:${name}>\n")
  foreach(part ${ARGN})
    string(APPEND script "addlib $<TARGET_FILE:${part}>\n")
  endforeach()
  file(GENERATE OUTPUT ${name}.mri CONTENT "${script}save\nend\n")
  add_custom_command(TARGET ${name} POST_BUILD COMMAND ${CMAKE_AR} -M < ${name}.mri)
endfunction()
