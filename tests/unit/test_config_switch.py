import pytest

from orchestrator.config.load import load


def switch(checkout, files):
    for name, text in files.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text)
    found = load(checkout, "gpu-linux", environ={}).cmake
    return next((name for name, value in found.items() if value == "ON"), None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('option(WITH_GPU "Compile with NVIDIA GPU" ${CUDA_FOUND})', "WITH_GPU"),
        ('OPTION (\n  # why\n  onnxruntime_USE_CUDA\n  "(CUDA)" OFF)', "onnxruntime_USE_CUDA"),
        ('cmake_dependent_option(USE_CUDA "" ON "UNIX" OFF)', "USE_CUDA"),
        ('set(FAISS_ENABLE_GPU ON CACHE BOOL "")', "FAISS_ENABLE_GPU"),
        ('ocv_option(WITH_CUDA "" OFF)', "WITH_CUDA"),
        ('macro(knob name)\noption(${name} "")\nendmacro()\nknob(MY_LIB_CUDA)', "MY_LIB_CUDA"),
        ('option(USE_CUDA_GRAPHS "")\noption(USE_STATIC_CUDA "")\noption(USE_CUDA "")', "USE_CUDA"),
        ('option(USE_GPU "")\noption(USE_CUDA "")', "USE_CUDA"),
        ('option(TORCH_USE_CUDA "")\noption(USE_CUDA "")', "USE_CUDA"),
        ('\ufeffoption(GGML_CUDA "")\r\n', "GGML_CUDA"),
    ],
)
def test_a_declared_switch_is_found(tmp_path, text, expected):
    assert switch(tmp_path, {"CMakeLists.txt": text}) == expected


@pytest.mark.parametrize(
    "text",
    [
        '# option(USE_CUDA "")',
        '#[==[\n]]\noption(USE_CUDA "")\n]==]',
        'message("\noption(USE_CUDA x)")',
        "message([[\noption(USE_CUDA x)]])",
        'option(USE_CUDA_GRAPHS "")\noption(GGML_CUDA_F16 "")',
        'option(DISABLE_CUDA "")\noption(NO_GPU "")\noption(WITH_MULTI_GPU "")',
        'option(BUILD_TESTS_WITH_CUDA "")',
        'option(USE_GPU "Train with OpenCL")',
        'set(USE_CUDA OFF)\nset(WITH_GPU OFF CACHE BOOL "" FORCE)',
        "target_compile_options(core_cuda PRIVATE -O2)",
        'include(CMakeLists.txt)\nadd_subdirectory(.)\ninclude(a\0b)\n((( "',
    ],
)
def test_what_only_resembles_a_switch_is_left_alone(tmp_path, text):
    assert switch(tmp_path, {"CMakeLists.txt": text}) is None
    assert "found no CUDA switch" in load(tmp_path, "gpu-linux", environ={}).notes[0]


def test_the_switch_of_a_vendored_library_is_found_through_its_subfolders(tmp_path):
    files = {
        "CMakeLists.txt": "add_subdirectory(vendor/llama.cpp)",
        "aside/CMakeLists.txt": 'option(USE_CUDA "")',
        "vendor/llama.cpp/CMakeLists.txt": "llama_option_depr(WARNING LLAMA_CUDA GGML_CUDA)\n"
        "add_subdirectory(${CMAKE_CURRENT_SOURCE_DIR}/ggml)",
        "vendor/llama.cpp/ggml/CMakeLists.txt": 'option(GGML_CUDA_FA "" ON)\noption(GGML_CUDA "" OFF)',
    }
    assert switch(tmp_path, files) == "GGML_CUDA"


def test_the_top_files_switch_beats_a_dependencys(tmp_path):
    files = {
        "CMakeLists.txt": "add_subdirectory(dep)\noption(WITH_GPU x)",
        "dep/CMakeLists.txt": "option(USE_CUDA x)",
    }
    assert switch(tmp_path, files) == "WITH_GPU"


def test_a_wrapper_may_be_defined_in_an_included_module(tmp_path):
    files = {
        "CMakeLists.txt": "include(Knobs)\nknob(USE_CUDA)",
        "cmake/Knobs.cmake": 'function(knob name)\nset(${name} OFF CACHE BOOL "")\nendfunction()',
    }
    assert switch(tmp_path, files) == "USE_CUDA"


def test_nearby_folders_are_searched_but_not_examples_or_build_trees(tmp_path):
    files = {
        "CMakeLists.txt": "add_subdirectory(${CORE})",
        "build/CMakeCache.txt": "",
        "build/CMakeLists.txt": "option(OLD_CUDA x)",
        "examples/CMakeLists.txt": "option(DEMO_CUDA x)",
        "libs/core/CMakeLists.txt": "option(CORE_CUDA x)",
    }
    assert switch(tmp_path, files) == "CORE_CUDA"
