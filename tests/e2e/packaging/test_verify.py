"""Broken wheels are caught, and the GPU check finds a device."""

import os

from tests.e2e.packaging.test_packaging import STAGED
from tests.support.extension import configure, wheel_of, write_extension
from tests.support.project import prints

HELPER = """
add_library(helper SHARED helper.c)
target_link_libraries(_core PRIVATE helper)
set_target_properties(_core PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${RPATH}")
if(STAGE_IT)
  set_target_properties(helper PROPERTIES LIBRARY_OUTPUT_DIRECTORY stage/demo)
endif()
"""


def test_a_missing_library_a_leaked_run_path_and_a_failing_import(project):
    write_extension(project, HELPER)
    project.write("helper.c", "int helper(void) { return 7; }")
    project.write("value.h", "int helper(void);\n#define VALUE helper()\n")
    configure(project, STAGED)
    assert "needs libhelper.so" in project.fail().json["error"]["cause"]
    leaked = project.fail("-DSTAGE_IT=ON", "-DRPATH=/orch/build/stage/demo").json["error"]["cause"]
    assert "run path leads into the build's workspace" in leaked

    unreachable = project.fail("-DSTAGE_IT=ON")
    assert "libhelper.so: cannot open shared object file" in unreachable.json["error"]["cause"]
    assert (unreachable.steps("verify").failed, list(project.out.glob("*.whl"))) == (1, [])
    assert (project.orch("fetch").status, wheel_of(project).exists()) == (0, True)
    assert project.submit("-DSTAGE_IT=ON", "-DRPATH=$ORIGIN").json["verify"]["external"] == []

    project.append("orch.toml", 'verify = { external = ["libhelper.*"] }')
    named = project.submit()
    assert (named.json["verify"]["external"], "was not imported" in named.stderr) == (["libhelper.so"], True)


def test_a_check_sees_the_wheel_and_its_dependencies_but_not_the_build(project):
    write_extension(project)
    project.write("pyproject.toml", '[project]\nname = "demo"\nversion = "1"\ndependencies = ["iniconfig"]')
    unseen = "test ! -e /orch/src/core.c && test ! -e /orch/build/stage && ! python -c 'import pybind11' 2>&-"
    configure(project, f"""{STAGED}\nverify.run = "{unseen} && python tests/t.py"\nverify.files = "tests" """)
    project.write("tests/t.py", "import demo, iniconfig")
    assert project.submit().steps("verify").ran == 1
    project.write("demo/__init__.py", "raise SystemExit('no good')")
    assert "no good" in project.fail().stderr
    project.edit("orch.toml", 'build/stage" }', 'build/stage/demo" }')
    assert "would install __init__.py at the top" in project.fail(status=2).stderr
    configure(project, f"{STAGED}\nverify = false")
    assert project.submit().json["verify"] is None


def test_the_gpu_check_reaches_only_a_worker_with_a_device(network, far_project, tmp_path):
    """The device is a fake: an nvidia-smi that names one."""
    project = far_project
    network.coordinator("--worker-wait", "2")
    network.worker("plain")
    write_extension(project)
    check = "python -c 'import demo' && test -e $MARK && echo on device $CUDA_VISIBLE_DEVICES"
    configure(project, f'{STAGED}\nenv.MARK = "/usr/src/device"\nverify.gpu = "{check}"')
    without = project.submit()
    assert (without.json["verify"]["gpu"], "DID NOT RUN" in without.stderr) == ("not-run", True)
    project.append("orch.toml", "verify.require-gpu = true")
    assert "the GPU check did not run" in project.fail(status=3).stderr

    fake = network.folder / "gpu/bin/nvidia-smi"
    fake.parent.mkdir(parents=True)
    fake.write_text("#!/bin/sh\necho 'GPU-1a, Fake GPU, 8.0'\n")
    fake.chmod(0o755)
    only_there = ["--tmpfs", "/usr/src", "--dir", "/usr/src/device"]
    network.worker("gpu", mounts=only_there, PATH=f"{fake.parent}:{os.environ['PATH']}")
    result = project.submit()
    assert (result.json["verify"]["gpu"], result.json["workers"]) == ("passed", {"gpu": 1})
    assert "on device 0" in result.stderr
    project.edit("orch.toml", "import demo", "import nothing_such")
    failed = project.cluster.run("submit", project.folder)
    assert (failed.status, "`verify.gpu` failed on gpu" in failed.stderr) == (1, True)


def test_a_system_library_is_named_unless_the_config_allows_none(project):
    project.program(prints("omp_get_num_threads()", "#include <omp.h>"), "target_link_libraries(app gomp)")
    configure(project, 'package = "archive"')
    assert project.submit().json["verify"]["external"] == ["libgomp.so.1"]
    project.append("orch.toml", "verify.external = []")
    assert "app needs libgomp.so.1" in project.fail().stderr
