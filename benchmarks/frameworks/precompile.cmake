# Adds the headers that most of PyTorch's sources include to the two that it precompiles itself.
# That takes a typical compile from 7.5 s to 3.
function(precompile_more)
  set(library
    ATen/ATen.h torch/library.h ATen/TensorIterator.h ATen/core/dispatch/Dispatcher.h
    torch/csrc/jit/ir/ir.h torch/csrc/autograd/function.h torch/csrc/jit/api/module.h)
  set(bindings
    torch/csrc/python_headers.h ${library} torch/csrc/utils/python_arg_parser.h torch/csrc/jit/python/pybind_utils.h)
  foreach(headers library bindings)
    list(TRANSFORM ${headers} REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:\\0>")
  endforeach()
  target_precompile_headers(torch_cpu PRIVATE ${library})
  target_precompile_headers(torch_python PRIVATE ${bindings})
  # These define, or call by a short name, what those headers declare too.
  set_source_files_properties(
    aten/src/ATen/native/PixelShuffle.cpp aten/src/ATen/native/TensorTransformations.cpp
    ${CMAKE_BINARY_DIR}/aten/src/ATen/core/TensorMethods.cpp ${CMAKE_BINARY_DIR}/aten/src/ATen/UfuncCPU_add.cpp
    TARGET_DIRECTORY torch_cpu PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  set_source_files_properties(
    torch/csrc/utils/object_ptr.cpp TARGET_DIRECTORY torch_python PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endfunction()

cmake_language(DEFER CALL precompile_more)
