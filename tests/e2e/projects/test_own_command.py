"""Projects that build through their own backend or command, with Orch standing in for ninja."""

import subprocess
import sys

import pytest

from tests.support.extension import TAG, configure, contents, value_in, wheel_of, write_extension
from tests.support.machines import wait_until
from tests.support.project import prints, processes_naming, run

PROJECT = '[project]\nname = "demo"\nversion = "1"\n'
SETUP = """
import os, subprocess, tempfile
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class WithCMake(build_ext):
    def build_extension(self, extension):
        out = os.path.abspath(os.path.dirname(self.get_ext_fullpath(extension.name)))
        with tempfile.TemporaryDirectory() as folder:
            options = [f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={out}", f"-DCMAKE_C_FLAGS=-I{folder}"]
            subprocess.check_call(["cmake", "-S.", f"-B{folder}", *options])
            subprocess.check_call(["cmake", "--build", folder, "-j1"])

setup(name="demo", version="1", packages=["demo"], ext_modules=[Extension("demo._core", [])],
      cmdclass={"build_ext": WithCMake})
"""


def backend(name, *requires):
    return f'[build-system]\nrequires = {list(requires)}\nbuild-backend = "{name}"\n{PROJECT}'


def compiled_on_a_worker(result):
    return (result.steps("compile").ran, result.json["workers"], result.json["local_compiles"]) == (
        1,
        {"local": 1},
        0,
    )


def hits_elsewhere(project, tmp_path, *flags):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    second = project.copy(tmp_path / "second")
    result = second.submit(*flags, PATH=f"{tmp_path}/venv/bin:{project.cluster.variables['PATH']}")
    same = wheel_of(second).read_bytes() == wheel_of(project).read_bytes()
    return (result.json["cache"]["action_hits"], result.json["workers"], same) == (1, {}, True)


def test_scikit_build_core(project, tmp_path):
    write_extension(project, "target_include_directories(_core PRIVATE ${SKBUILD_PLATLIB_DIR})")
    project.write("pyproject.toml", backend("scikit_build_core.build", "scikit-build-core"))
    project.write("demo/old.py", "")
    assert compiled_on_a_worker(project.submit("-DV=2"))
    assert (wheel_of(project).name, value_in(project, tmp_path / "one")) == (f"demo-1-{TAG}.whl", 2)
    again = project.submit("-DV=2")
    assert [again.steps(stage).ran for stage in ("package", "verify")] == [0, 0]
    assert hits_elsewhere(project, tmp_path, "-DV=2")

    project.remove("demo/old.py")
    assert project.submit("-DV=2").steps("compile").current == 1
    assert "`demo/old.py` is gone" in project.orch("explain").stdout
    assert "demo/old.py" not in contents(wheel_of(project))
    project.write("value.h", "#define VALUE (V +)\n")
    failed = project.fail("-DV=2")
    assert (f"{project.folder}/value.h:1" in failed.stderr, failed.json["error"]["cause"][:13]) == (
        True,
        "core.c failed",
    )
    project.write("value.h", "#define VALUE (V + 10)\n")
    project.submit()
    assert value_in(project, tmp_path / "two") == 11


@pytest.mark.long
def test_meson_python(project, tmp_path):
    write_extension(project)
    project.remove("CMakeLists.txt")
    project.write("pyproject.toml", backend("mesonpy", "meson-python"))
    project.write("meson_options.txt", "option('v', type: 'integer', value: 1)")
    project.write(
        "meson.build",
        f"""
        project('demo', 'c')
        py = import('python').find_installation(pure: false)
        flags = ['-D{project.mark}', '-DV=@0@'.format(get_option('v'))]
        py.extension_module('_core', 'core.c', c_args: flags, install: true, subdir: 'demo')
        py.install_sources('demo/__init__.py', subdir: 'demo')
        """,
    )
    assert compiled_on_a_worker(project.submit("-Dv=3"))
    assert value_in(project, tmp_path / "site") == 3
    assert hits_elsewhere(project, tmp_path, "-Dv=3")


@pytest.mark.long
def test_a_setup_py_that_calls_cmake_in_a_temporary_folder(project, tmp_path):
    write_extension(project)
    project.write("setup.py", SETUP)
    assert compiled_on_a_worker(project.submit("-DV=4"))
    assert value_in(project, tmp_path / "site") == 4
    assert hits_elsewhere(project, tmp_path, "-DV=4")
    project.write("setup.py", "raise SystemExit('the backend has its own words')")
    assert "the backend has its own words" in project.cluster.run("submit", project.folder).stderr


def test_a_command_gets_its_folder_and_environment_to_ninja_and_starts_afresh(either_project):
    """The manifest is in the manner of torch.utils.cpp_extension: -MMD, and the link left to the caller."""
    project = either_project
    project.write("main.c", prints("V", "#include <v.h>"))
    project.write(
        "build.sh",
        f"""
        set -e
        ninja --version
        mkdir -p temp && cd temp
        printf 'rule cc\\n command = cc -D{project.mark} -MMD -MF $out.d -c $in -o $out\\n' > build.ninja
        printf ' depfile = $out.d\\n deps = gcc\\nbuild main.o: cc ../main.c\\n' >> build.ninja
        ninja -t targets all | grep main.o
        CPATH=$PWD/../$FOLDER ninja -v -j "$MAX_JOBS"
        ninja nothing-such || echo refused >> log
        cc *.o -o ../app
        mkdir -p /tmp/{project.mark} && cd /tmp/{project.mark}
        printf 'rule t\\n command = touch $out\\nbuild x: t\\n' > build.ninja
        ninja && rm x && rm -r /tmp/{project.mark}
        """,
    )
    configure(project, 'command = "sh build.sh"\nenv.MAX_JOBS = "1"\nartifacts = ["src/app", "src/temp/log"]')
    for folder, value in (("a", 1), ("b", 2), ("b", 3)):
        project.write(f"{folder}/v.h", f"#define V {value}\n")
        assert compiled_on_a_worker(project.submit("--env", f"FOLDER={folder}"))
        assert (project.output(), (project.out / "temp/log").read_text()) == (str(value), "refused\n")


def test_cancelling_a_nested_build_leaves_no_process(project):
    project.program(prints("1"), "add_custom_target(slow ALL sh ${CMAKE_SOURCE_DIR}/slow.sh)")
    project.write("slow.sh", f"sh -c 'sleep 600; :' {project.mark}-child")
    configure(project, 'command = "cmake -B out && cmake --build out"')
    project.orch("submit", "--detach")
    wait_until(lambda: processes_naming(f"{project.mark}-child"))
    assert project.orch("cancel", "--json").json["state"] == "cancelled"
    assert not processes_naming(project.mark)
    project.write("slow.sh", "")
    project.submit()
    assert subprocess.check_output(project.out / "out/app") == b"1"
