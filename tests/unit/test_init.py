import re

import pytest

from orchestrator.config.init import write_starter
from orchestrator.config.load import load
from orchestrator.errors import UsageError

PROJECT = """project(p NONE)
include(Options.cmake)
option(USE_CUDA "Build the kernels" ON)
option(WITH_TESTS "Build the \\"unit\\"
[config.oops] tests\x1b" ON)
option(WITH_TESTS "Declared twice" OFF)
option(WITH_C++.20 "" ${NEW_COMPILER})
"""


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "cmake").mkdir()
    (tmp_path / "cmake/CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "cmake/Options.cmake").write_text('set(WITH_MKL OFF CACHE BOOL "Use MKL")')
    return tmp_path


def test_the_starter_loads_and_sets_only_what_the_built_ins_do(checkout):
    assert write_starter(checkout) == checkout / "orch.toml"
    cpu, gpu = (load(checkout, name, environ={}) for name in ("cpu-linux", "gpu-linux"))
    assert cpu.source == "cmake"
    assert cpu.cmake == {"CMAKE_BUILD_TYPE": "Release", "USE_CUDA": "OFF"}
    assert gpu.cmake == {"CMAKE_BUILD_TYPE": "Release", "USE_CUDA": "ON"}


def test_the_starter_lists_each_option_with_its_help_and_default(checkout):
    text = write_starter(checkout).read_text()
    assert '# Build the "unit" [config.oops] tests (default: ON)\n# WITH_TESTS = true\n' in text
    assert "# Use MKL (default: OFF)\n# WITH_MKL = false\n" in text
    assert "# (default: ${NEW_COMPILER})\n" in text


def test_every_commented_setting_loads_once_uncommented(checkout):
    path = write_starter(checkout)
    path.write_text(re.sub(r"^# (\S+ = )", r"\1", path.read_text(), flags=re.MULTILINE))
    cmake = load(checkout, "cpu-linux", environ={}).cmake
    assert (cmake["WITH_TESTS"], cmake["WITH_MKL"], cmake["WITH_C++.20"]) == ("ON", "OFF", "OFF")


def test_a_project_with_no_options_gets_a_starter_too(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(p NONE)")
    write_starter(tmp_path)
    assert load(tmp_path, "gpu-linux", environ={}).cmake == {"CMAKE_BUILD_TYPE": "Release"}


def test_an_existing_file_is_never_overwritten(checkout):
    (checkout / "orch.toml").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        write_starter(checkout)
    assert (checkout / "orch.toml").read_text() == "mine"


def test_a_folder_with_no_project_gets_no_file(tmp_path):
    with pytest.raises(UsageError, match="no CMake project"):
        write_starter(tmp_path)
    assert list(tmp_path.iterdir()) == []
