import subprocess
import sys

import pytest

from orchestrator.config.load import load
from orchestrator.config.resolved import Retry
from orchestrator.errors import UsageError

PROJECT = 'cmake_minimum_required(VERSION 3.20...3.28)\nproject(p NONE)\noption(WITH_GPU "CUDA" OFF)\n'


@pytest.fixture
def config(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)

    def config(toml=None, name="cpu-linux", environ=None, **command_line):
        if toml is not None:
            (tmp_path / "orch.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return load(tmp_path, name, environ=environ or {}, **command_line)

    return config


def refusal(call, *arguments, **keywords):
    with pytest.raises(UsageError) as error:
        call(*arguments, **keywords)
    assert error.value.remedy
    return str(error.value)


def test_built_ins_are_release_builds_that_set_the_switch_and_say_so(config):
    cpu, gpu = config(), config(name="gpu-linux")
    assert cpu.cmake == {"CMAKE_BUILD_TYPE": "Release", "WITH_GPU": "OFF"}
    assert gpu.cmake == {"CMAKE_BUILD_TYPE": "Release", "WITH_GPU": "ON"}
    assert (cpu.cuda, gpu.cuda) == (False, True)
    assert gpu.notes == ("gpu-linux sets WITH_GPU=ON",)
    assert (cpu.source, cpu.cmake_minimum, cpu.codegen) == ("", "3.20", Retry())


def test_a_project_with_no_settings_file_does_not_import_pydantic(config, tmp_path):
    script = (
        "import pathlib, sys; from orchestrator.config.load import load;"
        "load(pathlib.Path(sys.argv[1]), 'cpu-linux', environ={}); print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "False\n"


def test_gpu_linux_keeps_its_switch_on_when_it_extends_cpu_linux(config):
    toml = """
        [config.cpu-linux]
        cmake = { "WITH_GPU:BOOL" = false, CMAKE_BUILD_TYPE = "Debug" }
        [config.gpu-linux]
        extends = "cpu-linux"
        [config.hopper]
        extends = "gpu-linux"
        cuda-archs = ["90a"]
    """
    hopper = config(toml, "hopper")
    assert hopper.cmake == {"CMAKE_BUILD_TYPE": "Debug", "WITH_GPU": "ON", "CMAKE_CUDA_ARCHITECTURES": "90a"}
    assert hopper.cuda


def test_a_config_that_extends_nothing_is_release_and_leaves_the_switch(config):
    plain = config("[config.plain]", "plain")
    assert (plain.cmake, plain.cuda, plain.notes) == ({"CMAKE_BUILD_TYPE": "Release"}, False, ())


def test_extends_merges_tables_and_replaces_lists(config):
    toml = """
        [config.a]
        cmake = { A = 1, B = true }
        env = { X = "a", Y = "a" }
        targets = ["one", "two"]
        artifacts = ["build/a"]
        cuda-archs = [80]
        [config.b]
        extends = "a"
        cmake = { B = ["x", 3.10, false] }
        env = { Y = "b" }
        targets = ["three"]
        cuda-archs = []
    """
    b = config(toml, "b")
    assert b.cmake == {"CMAKE_BUILD_TYPE": "Release", "A": "1", "B": "x;3.10;OFF"}
    assert (b.env, b.targets, b.artifacts) == ({"X": "a", "Y": "b"}, ("three",), ("build/a",))


def test_the_last_define_of_a_variable_wins_whatever_its_type(config):
    defines = ["A=1", "A:STRING=2", "A=x=y", "WITH_GPU:bool=OFF", "EMPTY="]
    gpu = config(name="gpu-linux", defines=defines)
    assert gpu.cmake == {"CMAKE_BUILD_TYPE": "Release", "WITH_GPU:BOOL": "OFF", "A": "x=y", "EMPTY": ""}
    assert gpu.notes == ("WITH_GPU=OFF overrides the ON of gpu-linux",)


def test_the_shell_overrides_env_and_the_command_line_overrides_both(config):
    toml = '[config.cpu-linux]\nenv = { USE_A = "file", USE_B = "file", USE_C = 3 }\npass-env = ["USE_*"]'
    environ = {"USE_A": "shell", "USE_B": "shell", "use_d": "shell", "SECRET": "shell"}
    found = config(toml, environ=environ, env=["USE_B=flag"])
    assert found.env == {"USE_A": "shell", "USE_B": "flag", "USE_C": "3"}


def test_named_targets_replace_the_configs_targets_and_artifacts(config):
    found = config('[config.cpu-linux]\ntargets = ["a"]\nartifacts = ["build/a"]', targets=["b"])
    assert (found.targets, found.artifacts) == (("b",), ())


def test_each_output_pattern_gets_a_complete_policy_and_the_heirs_come_first(config):
    toml = """
        [config.cpu-linux.codegen]
        attempts = 3
        outputs."*.cc" = { wait = "1s" }
        outputs.stubs = { attempts = 1 }
        [config.b]
        extends = "cpu-linux"
        codegen.timeout = "1h 30m"
        [config.b.codegen.outputs."build/gen/*.pb.cc"]
        give-up-after = 90
        [config.b.codegen.outputs.stubs]
        wait = "500ms"
    """
    b = config(toml, "b")
    assert b.codegen == Retry(3, 5400, 4, 600)
    assert b.codegen_for == (
        ("build/gen/*.pb.cc", Retry(3, 5400, 4, 90)),
        ("stubs", Retry(1, 5400, 0.5, 600)),
        ("*.cc", Retry(3, 5400, 1, 600)),
    )


def test_mounts_expand_the_home_folder_and_matter_only_to_their_config(config, tmp_path):
    (tmp_path / "sdk").mkdir()
    toml = '[config.cpu-linux]\nmounts = "~/sdk/"\n[config.other]\nmounts = ["/no/such/folder"]'
    assert config(toml, environ={"HOME": str(tmp_path)}).mounts == (str(tmp_path / "sdk"),)
    assert "orch.toml:4: mount '/no/such/folder' does not exist" in refusal(config, toml, "other")


CLEAN = """source = "."
exclude = ["docs/**"]
[config.cpu-linux]
targets = ["a", "b"]
pass-env = ["USE_*"]
artifacts = ["build/bin"]
cuda-archs = ["80", "90"]
codegen = { give-up-after = "2m", attempts = 2 }
"""


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("source", "\ufeffsource"),
        ("\n", "\r\n"),
        ("-", "_"),
        ('"."', '"./"'),
        ('["docs/**"]', '"./docs/**/"'),
        ('["a", "b"]', '"a, b"'),
        ('["USE_*"]', '"USE_*"'),
        ('["build/bin"]', '"./build//bin/"'),
        ('["80", "90"]', "[80, 9.0]"),
        ('["80", "90"]', '["8.0", "sm_90", 80]'),
        ('["80", "90"]', '"8.0;9.0+PTX"'),
        ('"2m"', "120"),
        ('"2m"', '"2 minutes"'),
        ("= 2 ", '= "2" '),
    ],
)
def test_a_file_as_people_type_it_means_the_same_as_a_clean_one(config, clean, typed):
    written = CLEAN.replace(clean, typed).replace("cpu_linux", "cpu-linux")
    assert written != CLEAN
    assert config(written) == config(CLEAN)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('target = ["a"]', "unknown key 'target'\nDid you mean 'targets'?"),
        ("codegen = { atempts = 1 }", "Did you mean 'attempts'?"),
        ('exclude = ["a"]', "Move it to the top"),
        ('extends = "gpu"', "unknown config 'gpu'"),
        ('extends = "cpu-linux"', "cpu-linux -> cpu-linux"),
        ("extends = 3", "expected a string"),
        ("targets = true", "expected a list"),
        ("targets = [1]", "expected a string"),
        ('cmake = ["A=1"]', "cmake: expected a table"),
        ("cmake = { A = { B = 1 } }", "A: expected a string, a number"),
        ('cmake = { A = 1, "A:STRING" = 2 }', "'A:STRING' repeats 'A'"),
        ("cmake = { -DA = 1 }", "without -D"),
        ("env = { A = true }", "write a string"),
        ('env = { A = "\\u0000" }', "NUL"),
        ('artifacts = ["bin/*"]', "under build/ or src/"),
        ('artifacts = ["build/../../x"]', 'must not hold ".."'),
        ("artifacts = ['build\\bin']", "separate folders with /"),
        ('mounts = ["sdk"]', "not an absolute path"),
        ("cuda_archs = [8]", "8 is not a CUDA architecture"),
        ('cuda_archs = ["native", 80]', "only by itself"),
        ("cuda-archs = [80]\ncmake.CMAKE_CUDA_ARCHITECTURES = 90", "Keep one"),
        ("codegen.attempts = 0", "from 1 to 1000"),
        ("codegen.attempts = true", "from 1 to 1000"),
        ('codegen.timeout = "soon"', "not a duration"),
        ("codegen.timeout = nan", "not a duration"),
        ("codegen.timeout = 0", "longer than zero"),
        ('codegen.outputs."gen/*.cc".wait = 1', "must start with build/ or src/"),
        ("targets = [core]", "not valid TOML"),
    ],
)
def test_a_mistake_is_refused_with_its_line(config, line, expected):
    message = refusal(config, f'include = [\n"[x] = #",\n]\n[config."cpu-linux"]  # [a]\n{line}\n')
    assert message.startswith("orch.toml:5: ")
    assert expected in message


def test_two_spellings_of_one_key_are_refused(config):
    assert "orch.toml:3: 'pass-env' is set twice" in refusal(
        config, '[config.a]\npass-env = "A"\npass_env = "B"'
    )


def test_an_unknown_config_names_the_nearest(config):
    assert "Did you mean 'gpu-linux'?" in refusal(config, name="gpu_linux")


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        (b"#" * (2**20 + 1), "larger than 1 MiB"),
        (b"a = " + b"[" * 100_000, "deeper than 32"),
        (b"a = " + b"{a=" * 100_000, "deeper than 32"),
        (b"a" + b".a" * 100_000 + b" = 1", "deeper than 32"),
        (b"a = " + b"9" * 100_000, "too long"),
        (b"\n# caf\xe9", "orch.toml:2: this is not UTF-8"),
        ("".join(f'config.c{n}.extends = "c{n + 1}"\n' for n in range(99)).encode(), "more than 64"),
    ],
    ids=["size", "arrays", "tables", "dots", "digits", "encoding", "extends"],
)
def test_a_file_past_a_limit_is_refused(config, toml, expected):
    assert expected in refusal(config, toml, "c0")


def test_a_message_carries_no_terminal_escape(config):
    assert "\x1b" not in refusal(config, '"\\u001b[2J" = 1')
    assert "\x1b" not in refusal(config, "\x1b[2J = 1")


@pytest.mark.parametrize(
    "flags",
    [{"defines": [bad]} for bad in ("A", "=1", "A:FOO=1", "A B=1", "-DA=1", "A=1\n2")]
    + [{"env": ["A"]}, {"env": ["=1"]}, {"targets": [""]}],
)
def test_a_malformed_flag_is_refused_by_name(config, flags):
    flag = {"defines": "-D", "env": "--env", "targets": "--target"}[next(iter(flags))]
    assert refusal(config, **flags).startswith(flag)


def test_source_is_a_project_inside_the_checkout(config, tmp_path):
    (tmp_path / "cmake").mkdir()
    (tmp_path / "out").symlink_to(tmp_path.parent)
    (tmp_path / "CMakeLists.txt").rename(tmp_path / "cmake/CMakeLists.txt")
    assert 'Set source = "cmake"' in refusal(config)
    assert config('source = "./cmake/"').source == "cmake"
    assert "orch.toml:1: source 'nope' is not a folder" in refusal(config, 'source = "nope"')
    assert "outside the checkout" in refusal(config, 'source = ".."')
    assert "outside the checkout" in refusal(config, 'source = "out"')


def test_a_folder_with_no_project_is_refused(tmp_path):
    assert "does not exist" in refusal(load, tmp_path / "nope", "cpu-linux", environ={})
    assert "no CMake project" in refusal(load, tmp_path, "cpu-linux", environ={})


@pytest.mark.parametrize("name", ["Orch.toml", "ORCH.TOML", "orch.toml.txt", "orch_toml", ".orch.toml"])
def test_a_misnamed_file_is_not_passed_over(config, tmp_path, name):
    (tmp_path / name).write_text("")
    assert name in refusal(config)
    assert config("").name == "cpu-linux"


@pytest.mark.parametrize(
    ("table", "asked"),
    [("CPU-Linux", "cpu-linux"), ("gpu_linux", "gpu-linux"), ("gpu_linux", "gpu_linux"), ("mine", "MINE")],
)
def test_a_misspelled_config_is_not_passed_over(config, table, asked):
    assert table in refusal(config, f"[config.{table}]\ncmake.X = 1", asked)


def test_a_like_name_that_extends_the_built_in_is_a_config_of_its_own(config):
    text = '[config.gpu_linux]\nextends = "gpu-linux"'
    assert (config(text, "gpu_linux").cuda, config(text, "gpu-linux").cuda) == (True, True)
