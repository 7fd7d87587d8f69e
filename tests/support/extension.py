"""A one-file Python extension, and ways to look at the wheel that holds it."""

import base64
import csv
import hashlib
import sys
import zipfile

from tests.support.project import run

TAG = "cp{0}{1}-cp{0}{1}-linux_x86_64".format(*sys.version_info)
MODULE = """
#include <Python.h>
#include "value.h"
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core"};
PyMODINIT_FUNC PyInit__core(void) {
  PyObject *made = PyModule_Create(&module);
  PyModule_AddIntConstant(made, "value", VALUE);
  return made;
}
"""


def write_extension(project, body=""):
    """CMake stages it in build/stage, and installs it."""
    project.cmake(
        """
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        set(V 1 CACHE STRING "")
        Python_add_library(_core MODULE WITH_SOABI core.c)
        target_compile_definitions(_core PRIVATE V=${V})
        if(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
          set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY stage/demo)
        endif()
        file(COPY demo DESTINATION stage)
        install(TARGETS _core DESTINATION demo)
        """
        + body
    )
    project.write("core.c", MODULE)
    project.write("value.h", "#define VALUE V\n")
    project.write("demo/__init__.py", "from demo._core import value\n")


def configure(project, text):
    project.write("orch.toml", f"[config.cpu-linux]\n{text}\n")


def wheel_of(project):
    (path,) = project.out.glob("*.whl")
    return path


def contents(wheel):
    """By name. RECORD must list every file, with its size and hash."""
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    record = next(name for name in files if name.endswith(".dist-info/RECORD"))
    hashes = {name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()) for name, data in files.items()}
    rows = {name: [f"sha256={hashes[name].decode().rstrip('=')}", str(len(files[name]))] for name in files}
    assert {name: rest for name, *rest in csv.reader(files[record].decode().splitlines())} == rows | {
        record: ["", ""]
    }
    return files


def value_in(project, folder):
    zipfile.ZipFile(wheel_of(project)).extractall(folder)
    return int(run(sys.executable, "-Bc", "import demo; print(demo.value)", cwd=folder))
