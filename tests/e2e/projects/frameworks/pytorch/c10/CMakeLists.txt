execute_process(COMMAND git show -s --format=%cd --date=format:%Y%m%d HEAD WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
                OUTPUT_VARIABLE STAMP OUTPUT_STRIP_TRAILING_WHITESPACE)
file(CONFIGURE OUTPUT version.c CONTENT "const char* version(void) { return \"@STAMP@\"; }\n")
add_library(c10 OBJECT ${CMAKE_CURRENT_BINARY_DIR}/version.c)
