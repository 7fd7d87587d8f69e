"""Toolchains and Pythons that the coordinator installs from conda-forge."""

import os
import sys

import pytest

from tests.e2e.cluster.test_cluster import compiles, without_nvcc
from tests.support.project import Project, prints, run

NO_COMPILER = ["--tmpfs", "/usr/lib/gcc", "--tmpfs", "/usr/include"]


@pytest.mark.long
def test_workers_with_no_compiler_build_the_example_through_a_pinned_toolchain(network, example):
    example = Project(example.folder, network.client)
    network.coordinator(isolated=False)
    for name, flags in (("cpu", ["--no-cuda"]), ("gpu", [])):
        network.worker(name, "--slots", "1", *flags, mounts=[*NO_COMPILER, *without_nvcc()])
    assert not network.workers()["gpu"]["toolkits"]
    result = example.submit("--config", "gpu-pinned")
    assert (result.json["workers"].keys(), result.json["local_compiles"]) == ({"cpu", "gpu"}, 0)
    assert {job["worker"] for job in compiles(example) if job["step"].endswith(".cu")} == {"gpu"}
    out = example.folder / "dist/gpu-pinned"
    assert run(sys.executable, "-B", "-m", "tensorops.selftest", cwd=out).startswith("ok")
    (module,) = out.glob("tensorops/_C*.so")
    assert "sm_80" in run("cuobjdump", "--list-elf", module)
    assert "conda-forge gcc 13" in run("readelf", "-p", ".comment", module)


@pytest.mark.parametrize(
    ("toolchain", "options", "program", "mark"),
    [
        ('"clang_linux-64=19"', "", "app", b"clang version 19"),
        pytest.param(
            '"gcc_win-64"',
            'cmake = { CMAKE_SYSTEM_NAME = "Windows" }',
            "app.exe",
            b"cannot be run in DOS mode",
            marks=pytest.mark.long,
        ),
    ],
    ids=["clang", "mingw"],
)
def test_clang_and_a_cross_compiler_work_on_a_worker(network, far_project, toolchain, options, program, mark):
    project = far_project
    network.coordinator(isolated=False)
    network.worker("one", mounts=NO_COMPILER)
    project.program(prints("V", "v.h", form="value %d"))
    project.write("orch.toml", f"[config.cpu-linux]\ntoolchain = [{toolchain}]\n{options}")
    made = set()
    for value in "12":
        project.write("v.h", f"#define V {value}\n")
        assert project.submit().json["workers"] == {"one": 1}
        made.add((project.out / program).read_bytes())
    assert [mark in content for content in made] == [True, True]
    assert project.submit().steps("compile").current == 1


def test_a_new_worker_gets_what_went_into_clangs_precompiled_header(network, far_project):
    project, coordinator = far_project, network.coordinator(isolated=False, ORCH_LOG_LEVEL="debug")
    first = network.worker("one")
    project.program(prints("V"), "target_precompile_headers(app PRIVATE pre.h)")
    project.write("pre.h", "#define V 1\n")
    project.config('toolchain = ["clang_linux-64=19"]')
    assert project.built() == "1"
    first.stop()
    network.worker("two")
    project.write("main.c", prints("V + 1"))
    assert (project.submit().json["workers"], project.output()) == ({"two": 1}, "2")
    assert "goes again" not in coordinator.log


@pytest.mark.long
@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_a_worker_with_no_sandbox_gets_the_pinned_toolchain_and_python(network, far_project, sandbox):
    network.coordinator(isolated=False, ORCH_SANDBOX=sandbox)
    network.forbids_namespaces = network.has_own_root = True
    network.worker("one", mounts=NO_COMPILER)
    body = "find_package(Python COMPONENTS Interpreter Development.Module)\n"
    body += "target_include_directories(app PRIVATE ${Python_INCLUDE_DIRS})"
    far_project.program(prints("__clang_major__ * 100 + PY_MINOR_VERSION", "patchlevel.h"), body)
    far_project.config('toolchain = ["clang_linux-64=19"]\npython = "3.13"')
    assert (far_project.submit().json["workers"], far_project.output()) == ({"one": 1}, "1913")


def test_a_pinned_toolchain_on_the_embedded_cluster(either_project):
    either_project.program(prints("__clang_major__"))
    either_project.write("orch.toml", '[config.cpu-linux]\ntoolchain = ["clang_linux-64=19"]')
    assert either_project.built(CC="/the/shells/compiler") == "19"


def test_a_macro_that_clang_expands_only_in_a_pragma_gets_no_stale_hit(project):
    packed = "#pragma pack(WIDTH)\nstruct pair { char small; long large; };"
    project.program(prints("(int) sizeof(struct pair)", "width.h", packed))
    project.write("orch.toml", '[config.cpu-linux]\ntoolchain = ["clang_linux-64=19"]')
    for width in (1, 4):
        project.write("width.h", f"#define WIDTH {width}\n")
        assert project.built() == str(8 + width)


def test_a_private_python_has_its_version_and_packages_and_is_writable(either_project):
    project = either_project
    project.program(
        prints("V + PY_MINOR_VERSION", "v.h", "patchlevel.h"),
        """
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        add_custom_command(OUTPUT first COMMAND python ${CMAKE_SOURCE_DIR}/install.py COMMAND touch first)
        add_custom_command(OUTPUT v.h COMMAND python -m installed > v.h DEPENDS first)
        target_sources(app PRIVATE v.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR} ${Python_INCLUDE_DIRS})
        """,
    )
    module = "import six; print('#define V', 100 * six.PY3)"
    project.write(
        "install.py", f"import site\nopen(site.getsitepackages()[0] + '/installed.py', 'w').write({module!r})"
    )
    project.write("orch.toml", '[config.cpu-linux]\npython = "3.12"\nrequires = ["six"]')
    assert project.built() == "112"


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('toolchain = ["gxx_linux-64=0.0.1"]', "Correct `toolchain`"),
        ('toolchain = ["other::gxx"]', "orch.toml:2"),
        ('requires = ["six==0.0.0.1"]', "Correct the requirement"),
        ('requires = ["--index-url=x"]', "orch.toml:2"),
        ("python = 2.7", "orch.toml:2"),
    ],
)
def test_a_package_that_cannot_be_had_is_a_wrong_config(project, setting, words):
    project.program(prints("1"))
    project.write("orch.toml", f"[config.cpu-linux]\n{setting}")
    assert words in project.fail(status=2).stderr
    os.remove(project.folder / "orch.toml")
    assert project.built() == "1"


def test_what_a_config_file_of_clangs_includes_is_tracked_and_its_side_file_kept(project):
    flags = '"SHELL:--config ${CMAKE_SOURCE_DIR}/flags/top.cfg" "SHELL:-MJ entry.json"'
    project.program(prints("V + W", "#include <w.h>"), f"target_compile_options(app PRIVATE {flags})")
    project.write("flags/top.cfg", "# Its own.\n-I<CFGDIR>/early -I<CFGDIR>/late\n@inner.cfg\n")
    project.write("flags/late/w.h", "#define W 10\n")
    artifacts = 'artifacts = ["build/app", "build/entry.json"]'
    project.write("orch.toml", f'[config.cpu-linux]\ntoolchain = ["clang_linux-64=19"]\n{artifacts}')
    for value in "12":
        project.write("flags/inner.cfg", f"-DV={value}\n")
        assert (project.submit().json["workers"], project.output()) == ({"local": 1}, f"1{value}")
    project.write("flags/early/w.h", "#define W 20\n")
    assert project.built() == "22"
    assert (project.submit("--clean").steps("compile").cached, project.artifacts()) == (
        1,
        ["app", "entry.json"],
    )
