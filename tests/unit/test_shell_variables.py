"""Which of the shell's variables a build gets."""

import pytest

from orchestrator.config import mentions, shell_variables
from orchestrator.config.load import load
from tests.support.driver import write_files

FILES = {
    "CMakeLists.txt": "project(t)\nfind_package(Blas)\n"
    "set(a $ENV{FROM_CMAKE} ${OF_CMAKE} $ENV{API_TOKEN} $ENV{INDEX})\n"
    "add_custom_target(g COMMAND python -m gen.ops COMMAND sh make.sh)\n",
    "setup.py": "import torch\nfrom tools.helpers import env\nprint('HOME', 'USE_AUTH')\n",
    "tools/helpers/env.py": "from . import more\ndebug = flag('DEBUG')\nname.startswith(('USE_', 'WITH_'))\n",
    "tools/helpers/more.py": "import os\nos.getenv('lower_case')\n",
    "gen/ops.py": "version = environ['OPS_VERSION']\n",
    "scripts/make.sh": 'echo "${FLAVOUR:-plain}"\n',
    "vendor/GNUmakefile": "ifdef IF_DEFINED\nendif\nDEFAULTED ?= $(V)\ninclude flags.inc\n",
    "vendor/flags.inc": "A = $(IN_INCLUDED)\n",
    "vendor/config.make": "B = $(IN_DOT_MAKE)\n",
    "tests/test_it.py": "environ['OF_A_TEST']\n",
}


def chosen(folder, environ, pinned=False, remote=False, env=()):
    write_files(folder, FILES)
    found, _ = mentions.find(folder, "", FILES, ["echo $IN_COMMAND"])
    return shell_variables.choose(
        environ, load(folder, "cpu-linux", environ={}, env=env), found, pinned, remote
    )


@pytest.mark.parametrize(
    "name",
    [
        "FROM_CMAKE",
        "Blas_ROOT",
        "BLAS_DIR",
        "DEBUG",
        "USE_FAST",
        "USE_AUTH",
        "lower_case",
        "OPS_VERSION",
        "FLAVOUR",
        "IN_COMMAND",
        *("IF_DEFINED", "DEFAULTED", "V", "IN_INCLUDED", "IN_DOT_MAKE"),
        "CMAKE_PREFIX_PATH",
        "CUDAHOSTCXX",
        "CXXFLAGS",
        "SETUPTOOLS_SCM_PRETEND_VERSION",
    ],
)
def test_what_a_script_or_a_tool_reads_is_passed_named_and_kept_from_compiles(tmp_path, name):
    result = chosen(tmp_path, {name: "1"})
    assert (result.variables, result.for_scripts) == ({name: "1"}, (name,))
    assert result.notes == (f"The build gets this shell's {name}.",)


@pytest.mark.parametrize(
    "name", ["OF_CMAKE", "OF_A_TEST", "UNRELATED", "HOME", "MAKEFLAGS", "CMAKE_GENERATOR"]
)
def test_any_other_is_not(tmp_path, name):
    assert chosen(tmp_path, {name: "1"}) == shell_variables.Chosen({}, (), ())


def test_what_a_compiler_reads_reaches_compiles(tmp_path):
    result = chosen(tmp_path, {"CPATH": "/x", "LD_LIBRARY_PATH": "/y"})
    assert (len(result.variables), result.for_scripts) == (2, ())


@pytest.mark.parametrize(
    ("name", "value"), [("API_TOKEN", "abc"), ("INDEX", "https://me:abc@example.invalid")]
)
def test_a_credential_is_not_passed_and_its_value_not_shown(tmp_path, name, value):
    result = chosen(tmp_path, {name: value})
    assert (result.variables, name in result.notes[0], "abc" in result.notes[0]) == ({}, True, False)


def test_the_config_and_a_pinned_toolchain_win(tmp_path):
    result = chosen(tmp_path, {"DEBUG": "1", "CUDAHOSTCXX": "g++"}, pinned=True, env=["DEBUG=0"])
    assert (result.variables, result.notes) == ({}, ("The config or --env overrides this shell's DEBUG.",))


def test_a_remote_build_gets_options_but_not_this_machines_tools(tmp_path):
    environ = {"DEBUG": "1", "CC": "gcc", "LD_LIBRARY_PATH": str(tmp_path), "Blas_ROOT": str(tmp_path)}
    result = chosen(tmp_path, environ, remote=True)
    assert sorted(result.variables) == ["Blas_ROOT", "DEBUG"]
    assert "does not use this shell's CC, LD_LIBRARY_PATH." in result.notes[1]


def test_remembered_scripts_are_read_again_when_they_change(tmp_path, monkeypatch):
    monkeypatch.setattr(mentions, "_SETTLED_NS", -(10**9))
    write_files(tmp_path, FILES)
    first, text = mentions.find(tmp_path, "", FILES, [], tmp_path / "cache")
    (tmp_path / "cache").write_text(text)
    assert mentions.find(tmp_path, "", FILES, [], tmp_path / "cache") == (first, "")
    assert first.imports == {"torch"}
    write_files(tmp_path, {"gen/ops.py": "environ['ANOTHER']\n"})
    assert "ANOTHER" in mentions.find(tmp_path, "", FILES, [], tmp_path / "cache")[0].variables
