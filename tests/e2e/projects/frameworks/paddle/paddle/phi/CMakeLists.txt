# Configure runs the generators, which write into the source tree. CMake is told of none of their inputs.
run(${PYTHON_EXECUTABLE} -m pip install --no-index pyyaml jinja2)
set(parsed ${CMAKE_BINARY_DIR}/ops.parsed.json)
run(${PYTHON_EXECUTABLE} generator/parse.py ops.yaml ${parsed})
foreach(name api.h api.c)
  run(${PYTHON_EXECUTABLE} generator/render.py ${parsed} ${name} ${name}.tmp)
  run(${CMAKE_COMMAND} -E copy_if_different ${name}.tmp ${name})
endforeach()
add_library(api STATIC api.c)
