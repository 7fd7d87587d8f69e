"""`orch develop`, by each way in which a project makes its package."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.driver import PROGRAM
from tests.support.extension import MODULE, write_extension
from tests.support.machines import wait_until
from tests.support.project import prints, run

PROJECT = '[project]\nname = "demo"\nversion = "1.0"\n[project.scripts]\ndemo-value = "demo:main"\n'
INIT = """
from pathlib import Path
from demo._core import value
HERE = Path(__file__).resolve().parent
def main(): print(value)
"""
SETUP = """
from setuptools import Extension, setup
setup(packages=["demo"], package_data={"demo": ["*.txt"]}, ext_modules=[Extension("demo._core", ["core.c"])])
"""
MESON = """
project('demo', 'c')
python = import('python').find_installation(pure: false)
helper = shared_library('helper', 'helper.c', install: true)
python.extension_module('_core', 'core.c', link_with: helper, link_args: '-Wl,--no-as-needed',
                        install: true, subdir: 'demo')
python.install_sources('demo/__init__.py', 'demo/words.py', 'demo/data.txt', subdir: 'demo')
"""
STAGED_SETUP = """
from setuptools import setup
setup(name="demo", version="1.0", packages=["demo"], package_data={"demo": ["*.so", "*.txt"]},
      entry_points={"console_scripts": ["demo-value = demo:main"]})
"""


def backend(project, name, *requires):
    system = f'[build-system]\nrequires = {json.dumps(requires)}\nbuild-backend = "{name}"\n'
    project.write("pyproject.toml", system + PROJECT)


def scikit_build(project):
    backend(project, "scikit_build_core.build", "scikit-build-core")
    project.edit("CMakeLists.txt", "file(COPY demo DESTINATION stage)", "")


def meson(project):
    backend(project, "mesonpy", "meson-python")
    project.remove("CMakeLists.txt")
    project.write("meson.build", MESON)
    project.write("helper.c", "int helper(void) { return 1; }\n")


def setuptools(project):
    backend(project, "setuptools.build_meta", "setuptools")
    project.remove("CMakeLists.txt")
    project.write("setup.py", SETUP)


def command(project):
    setuptools(project)
    project.config('requires = ["setuptools", "wheel"]\ncommand = "python setup.py bdist_wheel"')


def staged(project):
    project.write("pyproject.toml", PROJECT)
    project.config('package.from = "build/stage"')


def packed_by_a_command(project):
    project.write("setup.py", STAGED_SETUP)
    project.config(
        'requires = ["setuptools", "wheel"]\n'
        'package = { from = "build/stage", command = "python /orch/src/setup.py bdist_wheel" }'
    )


def write(project, way):
    write_extension(project)
    project.write("value.h", f"#define VALUE 1\nint own{project.mark};\n")
    project.write("demo/__init__.py", INIT)
    project.write("demo/words.py", "WORD = 'one'\n")
    project.write("demo/data.txt", "first")
    way(project)


def packing(project):
    attempts = project.orch("logs", "--json").json
    return [each["step"] for each in attempts if each["stage"] == "package" and each["outcome"] == "ran"]


@pytest.mark.parametrize(
    ("way", "after_an_edit"),
    [
        (scikit_build, ["install"]),
        (meson, []),
        (setuptools, ["backend"]),
        (command, ["command"]),
        (staged, []),
        (packed_by_a_command, []),
    ],
)
def test_edits_reach_a_new_process_and_pip_undoes_it_all(project, venv, way, after_an_edit):
    write(project, way)
    empty, checkout = venv.files(), project.state()
    venv.develop(project)
    assert venv.prints("import demo; print(demo.value)", cwd=project.folder) == "1"
    assert run(venv.folder / "bin/demo-value") == "1\n"
    assert venv.prints("import demo; print(len(list(demo.HERE.glob('_core*.so'))))") == "1"
    assert venv.prints("import demo.words; print(demo.words.WORD)") == "one"
    assert project.state() == checkout

    project.edit("demo/words.py", "one", "two")
    project.write("demo/data.txt", "second")
    project.append("demo/__init__.py", "MORE = 3\n")
    code = "import demo, demo.words as w; print(w.WORD, (demo.HERE / 'data.txt').read_text(), demo.MORE)"
    assert venv.prints(code) == "two second 3"
    assert (
        venv.prints("import demo; print(demo.main.__code__.co_filename)")
        == f"{project.folder}/demo/__init__.py"
    )
    project.write("demo/added/__init__.py", "NEW = 4\n")
    assert venv.prints("import demo.added; print(demo.added.NEW)") == "4"
    run("rm", "-r", project.folder / "demo/added")
    assert venv.prints("import importlib.util as u; print(u.find_spec('demo.added'))") == "None"

    venv.develop(project)
    project.edit("value.h", "VALUE 1", "VALUE 2")
    edited = venv.develop(project)
    assert (venv.prints("import demo; print(demo.value)"), edited.steps("compile").ran) == ("2", 1)
    assert packing(project) == after_an_edit
    assert "pip" not in edited.stderr
    assert not list(project.out.rglob("*.whl"))
    project.edit("value.h", "VALUE 2", "VALUE 1")
    venv.develop(project)
    assert venv.prints("import demo; print(demo.value)") == "1"

    pip = (sys.executable, "-m", "pip", "--python", venv.folder / "bin/python")
    assert str(project.folder) in run(*pip, "list", "--editable")
    run(*pip, "uninstall", "--yes", "demo")
    assert [path for path in venv.files() if path not in empty] == []


def test_a_packing_command_that_derives_a_file_from_a_binary_runs_after_each_edit(project, venv):
    write(project, packed_by_a_command)
    project.write(
        "setup.py",
        f"import glob, zlib\ntext = open(glob.glob('demo/*.so')[0], 'rb').read()\n"
        f"open('demo/sum.txt', 'w').write(str(zlib.crc32(text)))\n{STAGED_SETUP}",
    )
    code = (
        "import demo, zlib; (core,) = demo.HERE.glob('*.so')\n"
        "print(zlib.crc32(core.read_bytes()) == int((demo.HERE / 'sum.txt').read_text()), demo.value)"
    )
    venv.develop(project)
    project.edit("value.h", "VALUE 1", "VALUE 2")
    venv.develop(project)
    assert venv.prints(code) == "True 2"


@pytest.mark.parametrize("text", ["", "from pathlib import Path; Path(__file__).resolve()"])
def test_a_generated_module_is_imported_as_it_was_built(project, venv, text):
    write(project, staged)
    project.write("made.py.in", f"{text}\nNUMBER = @NUMBER@\n")
    project.append("CMakeLists.txt", "configure_file(made.py.in stage/demo/made.py)\n")
    for number in "12":
        venv.develop(project, f"-DNUMBER={number}")
        assert [venv.prints("import demo.made as m; print(m.NUMBER)") for _ in range(2)] == [number] * 2


def test_the_package_has_every_kind_of_file_and_keeps_what_it_writes(project, venv):
    write(project, staged)
    venv.develop(project)
    for name in (".hidden", "libvendored.so", "_core.abi3.so"):
        project.write(f"demo/{name}", "text")
    names = {"cache/model.bin", "table.py"}
    venv.prints(
        f"from demo import HERE; (HERE / 'cache').mkdir(); [(HERE / each).touch() for each in {names}]"
    )
    listed = set(
        venv.prints("from demo import HERE as H; [print(p.relative_to(H)) for p in H.rglob('*')]").split()
    )
    assert {*names, ".hidden", "libvendored.so"} <= listed
    assert "_core.abi3.so" not in listed


def test_a_running_process_keeps_its_binary_and_an_import_builds_nothing(project, venv):
    write(project, staged)
    venv.develop(project)
    code = "import demo; print(flush=True); input(); print(demo.value, repr(demo._core))"
    argv = [venv.folder / "bin/python", "-c", code]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        (module,) = project.out.rglob("_core*.so")
        before = module.stat().st_ino
        project.edit("value.h", "VALUE 1", "VALUE 2")
        assert venv.prints("import demo; print(demo.value)") == "1"
        venv.develop(project)
        assert module.stat().st_ino != before
        assert process.communicate("\n")[0].startswith("1 <module")


def test_watching_builds_at_each_save_and_outlasts_an_error(project, venv, tmp_path):
    write(project, staged)
    log = tmp_path / "log"
    with log.open("w") as file:
        variables = project.cluster.variables | venv.variables
        process = subprocess.Popen(
            [PROGRAM, "develop", "--watch"], cwd=project.folder, env=variables, stderr=file
        )
    try:
        for count, (old, new) in enumerate([("VALUE 1", "VALUE ?"), ("VALUE ?", "VALUE 5")], 1):
            wait_until(lambda count=count: log.read_text().count("Watching") >= count)
            project.edit("value.h", old, new)
        wait_until(lambda: log.read_text().count("is editable") == 2)
        assert "error: core.c failed" in log.read_text()
        assert venv.prints("import demo; print(demo.value)") == "5"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    finally:
        process.kill()


def test_a_project_with_no_package_is_told_so(project, venv):
    project.program(prints("1"))
    result = project.orch("develop", **venv.variables)
    assert result.status == 2
    assert "no Python package" in result.stderr


def test_a_lone_module_in_a_src_layout(project, venv):
    backend(project, "setuptools.build_meta", "setuptools")
    project.write(
        "setup.py", 'from setuptools import *\nsetup(ext_modules=[Extension("_core", ["core.c"])])\n'
    )
    project.write("core.c", MODULE)
    project.write("value.h", "#define VALUE 7\n")
    project.write("src/demo.py", "from _core import value\n")
    venv.develop(project)
    assert venv.prints("import demo; print(demo.value)") == "7"


def test_on_a_remote_cluster(far_project, network, venv):
    network.coordinator()
    network.worker("w1")
    write(far_project, staged)
    venv.develop(far_project)
    far_project.edit("value.h", "VALUE 1", "VALUE 2")
    venv.develop(far_project)
    assert venv.prints("import demo; print(demo.value)") == "2"
    (row,) = json.loads((far_project.out / "compile_commands.json").read_text())
    folders = [word for word in row["command"].split() if os.path.exists(f"{word}/Python.h")]
    assert folders
    assert all(each.startswith(str(far_project.out)) for each in folders)


def test_the_tests_command_gets_the_package_and_returns_its_report(project):
    write(project, scikit_build)
    test = '{ command = "pytest tests --junitxml junit.xml", requires = ["pytest"], outputs = ["junit.xml"] }'
    project.config(f"test = {test}")
    text = "import demo, subprocess as s\n"
    text += "def test(): assert s.getoutput('demo-value') == f'{demo.value}' == '1'"
    project.write("tests/test_demo.py", text)
    assert project.orch("test", "--json").steps("test").ran == 1
    project.edit("demo/words.py", "one", "unread")
    (project.out / "junit.xml").unlink()
    assert project.orch("test", "--json").steps("test").cached == 1
    assert 'failures="0"' in (project.out / "junit.xml").read_text()
    for name, old, new in (
        ("value.h", "VALUE 1", "VALUE 2"),
        ("demo/__init__.py", "print(value)", "print(0)"),
    ):
        project.edit(name, old, new)
        result = project.orch("test", "--json", "--junit", "report.xml")
        assert (result.status, result.steps("test").failed, result.steps("test").retries) == (1, 1, 0)
        assert 'failures="1"' in project.read("report.xml")
        project.edit(name, new, old)


def test_a_target_under_a_backend_keeps_its_defines(project):
    write(project, scikit_build)
    project.append("pyproject.toml", '[tool.scikit-build.cmake.define]\nWORD = "7"\n')
    project.append("CMakeLists.txt", "add_executable(app main.c)\n")
    project.append(
        "CMakeLists.txt", "target_compile_definitions(app PRIVATE W=${WORD}+${SKBUILD_PROJECT_VERSION})"
    )
    project.write("main.c", prints("(int)(W)"))
    assert project.built("-t", "app") == "8"
    assert project.built("-t", "app", "-DWORD=2") == "3"
