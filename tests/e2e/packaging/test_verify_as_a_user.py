"""A package passes only if it would work on a machine that has nothing of the build."""

import json
import tarfile

import pytest

from tests.e2e.packaging.test_packaging import STAGED
from tests.support.extension import MODULE, configure, write_extension
from tests.support.project import prints, run

TWO_MODULES = """
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
add_library(core SHARED core.c)
foreach(name first second)
  Python_add_library(${name} MODULE WITH_SOABI ${name}.c)
  target_link_libraries(${name} PRIVATE core)
endforeach()
add_executable(tool tool.c)
target_link_libraries(tool core)
set_target_properties(${WITH_PATH} PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS core first tool DESTINATION pkg)
install(TARGETS second DESTINATION ${PLACE})
install(DIRECTORY py/ DESTINATION .)
"""


def cause(project, *flags, status=1):
    return project.fail(*flags, status=status).json["error"]["cause"]


@pytest.fixture
def two_modules(project):
    project.cmake(TWO_MODULES)
    project.write("core.c", "int core(void) { return 7; }")
    project.write("value.h", "int core(void);\n#define VALUE core()\n")
    project.write("tool.c", prints("VALUE", "value.h"))
    for name in ("first", "second"):
        project.write(f"{name}.c", MODULE.replace("_core", name))
    project.write("py/pkg/__init__.py", "")
    configure(project, 'package = "wheel"\ncmake."PLACE:STRING" = "pkg"')
    return project


def test_each_module_and_program_must_find_its_libraries_by_itself(two_modules):
    project, everywhere = two_modules, "-DWITH_PATH=first;second;tool"
    assert "pkg/tool does not find libcore.so" in cause(project, "-DWITH_PATH=first;second")
    assert "fails to import pkg.second" in cause(project, "-DWITH_PATH=first;tool")
    assert project.submit(everywhere).json["verify"]["imported"] == ["pkg", "pkg.first", "pkg.second"]
    project.write("py/other/__init__.py", "import pybind11")
    assert "fails to import other: ModuleNotFoundError" in cause(project, everywhere)
    project.append("orch.toml", "verify.run = \"python -c 'import pkg.first, pkg.second'\"")
    assert "fails to import pkg.second" in cause(project, "-DWITH_PATH=first;tool")


def test_an_extension_may_rely_on_what_its_package_loads_before_it(two_modules):
    project, flags = two_modules, ("-DWITH_PATH=first;tool", "-DPLACE=.")
    project.write("py/pkg/__init__.py", "from pkg import first")
    assert "fails to import second" in cause(project, *flags)
    project.write("py/kernels/__init__.py", "import pkg\nfrom second import value")
    assert "second" in project.submit(*flags).json["verify"]["imported"]


def test_nothing_of_the_build_machine_is_there_unless_it_is_declared(either_project, tmp_path):
    project, sdk = either_project, tmp_path / "sdk"
    sdk.mkdir()
    (sdk / "sdk.c").write_text("int sdk(void) { return 7; }")
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libsdk.so", "sdk.c", "-o", "libsdk.so", cwd=sdk)
    write_extension(project, f"target_link_libraries(_core PRIVATE {sdk}/libsdk.so)")
    project.write("value.h", "int sdk(void);\n#define VALUE sdk()\n")
    configure(project, f'{STAGED}\nmounts = ["{sdk}"]\nenv.LD_LIBRARY_PATH = "{sdk}"')
    assert "needs libsdk.so" in cause(project)
    project.append("CMakeLists.txt", copy := f"file(COPY {sdk}/libsdk.so DESTINATION stage/demo)\n")
    assert "libsdk.so" in cause(project)
    project.edit("CMakeLists.txt", copy, "")
    project.append("orch.toml", 'verify.external = ["libsdk*"]')
    passed = project.submit().json["verify"]
    assert (passed["imported"], passed["external"]) == (["demo", "demo._core"], ["libsdk.so"])


def test_an_import_gets_no_folder_and_no_variable_of_the_builds(project, tmp_path):
    (tmp_path / "data").mkdir()
    write_extension(project)
    configure(project, f'{STAGED}\nmounts = ["{tmp_path}/data"]\nenv.DEMO_HOME = "x"')
    for line in (f"os.listdir('{tmp_path}/data')", "os.environ['DEMO_HOME']"):
        project.write("demo/__init__.py", f"import os; {line}")
        assert "fails to import demo" in cause(project)


def test_tags_are_true(project):
    write_extension(project)
    project.write("value.h", "#include <pthread.h>\n#define VALUE (long)pthread_detach\n")
    for platform, problem in (
        ("manylinux2014_x86_64", "needs GLIBC_2.34, which manylinux2014_x86_64 does not have"),
        ("musllinux_1_2_x86_64", "with glibc"),
        ("linux_aarch64", "is for Linux on x86_64"),
        ("any", "not for any"),
    ):
        configure(project, STAGED.replace(" }", f', platform = "{platform}" }}'))
        assert problem in cause(project, status=2)
    configure(project, STAGED.replace(" }", ', platform = "manylinux_2_34_x86_64" }'))
    project.submit()
    project.append("CMakeLists.txt", "target_link_libraries(_core PRIVATE -Wl,--no-as-needed gomp)")
    assert "needs libgomp.so.1" in cause(project)


def test_a_backends_own_tags_are_checked_too(project):
    write_extension(project)
    project.write(
        "pack.sh",
        """
        mkdir demo-1.dist-info; touch demo-1.dist-info/WHEEL demo-1.dist-info/METADATA
        python -m zipfile -c ../demo-1-$1.whl demo demo-1.dist-info
        """,
    )
    for tag, problem in (("py3-none-any", "not for any"), ("cp39-abi3-linux_x86_64", "is tagged abi3")):
        configure(project, STAGED.replace(" }", f', command = "sh ../../src/pack.sh {tag}" }}'))
        assert problem in cause(project, status=2)


def test_a_free_threaded_wheel_is_verified_by_such_a_python(project):
    write_extension(project)
    project.append("demo/__init__.py", "import sys; assert 't' in sys.abiflags")
    parts = "packages=['demo'], ext_modules=[Extension('demo._core', ['core.c'], define_macros=[('V', 1)])]"
    project.write("setup.py", f"from setuptools import *\nsetup(name='demo', version='1', {parts})")
    configure(project, 'python = "3.13t"')
    result = project.submit().json
    assert result["artifacts"][0]["path"].endswith("-cp313-cp313t-linux_x86_64.whl")
    assert result["verify"]["imported"] == ["demo", "demo._core"]


def test_the_debug_archive_holds_split_dwarf(project):
    project.program(prints("1"), "target_compile_options(app PRIVATE -g -gsplit-dwarf)\ninstall(TARGETS app)")
    configure(project, 'package = { kind = "archive", split-debug = true }')
    project.submit()
    with tarfile.open(next(project.out.glob("*-debug.tar.gz"))) as symbols:
        names = [name.partition("/")[2] for name in symbols.getnames()]
    assert names == ["bin/CMakeFiles/app.dir/main.c.dwo", "bin/app.debug"]


def test_an_untracked_source_makes_the_manifest_say_dirty(project):
    def is_dirty():
        project.submit()
        return json.loads((project.out / "orch-manifest.json").read_text())["source"]["dirty"]

    project.program(prints("1"), "file(GLOB more more*.c)\ntarget_sources(app PRIVATE ${more})")
    project.commit()
    assert is_dirty() is False
    project.write("more.c", "int more;")
    assert is_dirty() is True
