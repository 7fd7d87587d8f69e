"""Several Pythons and configs in one command."""

from tests.support.project import prints, run

MODULE = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "demo"};
int core(void);
PyMODINIT_FUNC PyInit_demo(void) { return core() ? PyModule_Create(&module) : NULL; }
"""
PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "demo"
version = "1.0"
"""


def test_each_python_gets_a_verified_wheel_and_what_has_no_python_compiles_once(project):
    project.cmake(
        """
        find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
        Python_add_library(demo MODULE WITH_SOABI module.c core.c)
        install(TARGETS demo DESTINATION .)
        """
    )
    project.write("module.c", MODULE)
    project.write("core.c", f"int core(void) {{ return sizeof {str(project.folder)!r}; }}".replace("'", '"'))
    project.write("pyproject.toml", PYPROJECT)
    builds = project.submit("--python", "3.11,3.12,3.13").json
    assert [each["python"] for each in builds] == ["3.11", "3.12", "3.13"]
    assert [each["steps"]["compile"]["ran"] for each in builds[1:]] == [1, 1]
    assert all(each["steps"]["verify"]["ran"] for each in builds)
    assert sorted(path.name.split("-")[2] for path in project.out.glob("*.whl")) == [
        "cp311",
        "cp312",
        "cp313",
    ]


def test_configs_land_side_by_side_and_one_that_fails_spares_the_others(project):
    project.program(prints("VALUE"), "target_compile_definitions(app PRIVATE VALUE=${VALUE})")
    values = {"one": "1", "two": "2", "broken": "undeclared"}
    project.write(
        "orch.toml", "".join(f'[config.{name}]\ncmake.VALUE = "{value}"\n' for name, value in values.items())
    )
    result = project.fail(*(f"--config={name}" for name in ("one", "broken", "two")))
    assert [each["state"] for each in result.json] == ["succeeded", "failed", "succeeded"]
    assert [run(project.out.with_name(name) / "app") for name in ("one", "two")] == ["1", "2"]
    assert "1 of 3 builds failed" in result.stderr
    project.submit("--config=one", "--config=two", f"--out={project.folder}/dist/both")
    assert [run(project.out.with_name("both") / name / "app") for name in ("one", "two")] == ["1", "2"]
