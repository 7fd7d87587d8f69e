add_library(torch SHARED $<TARGET_OBJECTS:c10> $<TARGET_OBJECTS:aten>)
add_dependencies(torch nccl_external)
set_target_properties(torch PROPERTIES LINK_WHAT_YOU_USE ON)
target_link_libraries(torch -Wl,--whole-archive dep -Wl,--no-whole-archive
                      ${CMAKE_SOURCE_DIR}/third_party/nccl/libblas.a)
install(TARGETS torch DESTINATION lib)
