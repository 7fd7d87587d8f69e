# The Python files are copied only when the module is linked.
add_library(state SHARED $<TARGET_OBJECTS:session>)
target_link_libraries(state -Wl,--whole-archive dep -Wl,--no-whole-archive)
file(GLOB modules CONFIGURE_DEPENDS ${ROOT}/onnxruntime/*.py)
add_custom_command(TARGET state POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory onnxruntime
  COMMAND ${CMAKE_COMMAND} -E copy ${modules} $<TARGET_FILE:state> onnxruntime
  COMMAND ${CMAKE_COMMAND} -E copy ${ROOT}/VERSION_NUMBER .)
