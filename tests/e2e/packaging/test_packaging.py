"""Wheels and archives from what a CMake build stages or installs."""

import hashlib
import json
import sys
import tarfile

import pytest

from tests.support.extension import TAG, configure, contents, value_in, wheel_of, write_extension
from tests.support.project import prints, run

STAGED = 'package = { kind = "wheel", from = "build/stage" }'


def test_a_staged_tree_becomes_a_verified_wheel_with_the_same_bytes_everywhere(either_project, tmp_path):
    project = either_project
    write_extension(project)
    configure(project, STAGED)
    project.write("README.md", "# Demo\n")
    project.write(
        "pyproject.toml",
        '[project]\nname = "De.mo"\nversion = "1.0-rc1"\nreadme = "README.md"\n'
        'scripts = { demo = "demo:value" }',
    )
    project.commit()
    first = project.submit("--env", "TOKEN=hunter2")
    wheel = wheel_of(project)
    made, files = wheel.read_bytes(), contents(wheel)
    assert (wheel.name, first.json["verify"]["imported"]) == (
        f"de_mo-1.0rc1-{TAG}.whl",
        ["demo", "demo._core"],
    )
    assert f"Root-Is-Purelib: false\nTag: {TAG}\n" in files["de_mo-1.0rc1.dist-info/WHEEL"].decode()
    assert b"demo = demo:value" in files["de_mo-1.0rc1.dist-info/entry_points.txt"]
    assert "PASSED" in run(sys.executable, "-m", "twine", "check", "--strict", wheel)
    text = (project.out / "orch-manifest.json").read_text()
    manifest = json.loads(text)
    assert manifest["artifacts"] == [
        {"path": wheel.name, "sha256": hashlib.sha256(made).hexdigest(), "bytes": len(made)}
    ]
    assert (manifest["source"]["commit"], manifest["config"]["name"]) == (
        project.git("rev-parse", "HEAD"),
        "cpu-linux",
    )
    assert (len(manifest["toolchain"]["compilers"]), "hunter2" in text) == (1, False)

    again = project.submit("--env", "TOKEN=hunter2")
    assert [again.steps(stage).ran for stage in ("package", "verify")] == [0, 0]
    project.submit("--clean", "--no-cache")
    assert wheel.read_bytes() == made
    project.submit("-DV=2")
    assert value_in(project, tmp_path / "site") == 2


@pytest.mark.long
def test_a_staged_setup_py_or_a_command_packs_and_leaves_the_workspace_alone(project, tmp_path):
    write_extension(project, "file(COPY setup.py DESTINATION stage)")
    project.write(
        "setup.py",
        """
        import glob, subprocess, setuptools
        subprocess.run(["strip", *glob.glob("demo/*.so")], check=True)
        setuptools.setup(name="demo", version="3", packages=["demo"], package_data={"demo": ["*.so"]},
                         has_ext_modules=lambda: True)
        """,
    )
    configure(project, STAGED)
    project.submit()
    assert (wheel_of(project).name, value_in(project, tmp_path / "one")) == (f"demo-3-{TAG}.whl", 1)
    configure(project, STAGED)
    project.edit(
        "orch.toml",
        " }",
        ', command = "python setup.py -q bdist_wheel", platform = "manylinux_2_17_x86_64" }',
    )
    project.append("orch.toml", 'requires = ["setuptools>=70.1"]')
    project.submit("-DV=2")
    assert wheel_of(project).name.endswith("-manylinux_2_17_x86_64.whl")
    assert b"manylinux_2_17_x86_64" in contents(wheel_of(project))["demo-3.dist-info/WHEEL"]
    assert (value_in(project, tmp_path / "two"), project.submit("-DV=2").steps("link").current) == (2, 1)


def test_repair_grafts_a_library_and_debug_symbols_are_split_off(project, tmp_path):
    write_extension(
        project, "add_library(helper SHARED helper.c)\ntarget_link_libraries(_core PRIVATE helper)"
    )
    project.write("helper.c", "int helper(void) { return 7; }")
    project.write("value.h", "int helper(void);\n#define VALUE helper()\n")
    configure(project, STAGED.replace(" }", ', name = "demo", repair = true, split-debug = true }'))
    project.submit("-DCMAKE_BUILD_TYPE=RelWithDebInfo")
    files = contents(wheel_of(project))
    assert "manylinux" in wheel_of(project).name
    assert any(name.startswith("demo.libs/libhelper") for name in files)
    module = next(name for name in files if "_core" in name)
    assert (b".debug_info" in files[module], b".gnu_debuglink" in files[module]) == (False, True)
    with tarfile.open(project.out / "demo-0-debug.tar.gz") as symbols:
        assert b".debug_info" in symbols.extractfile(f"demo-0/{module}.debug").read()
    assert value_in(project, tmp_path / "site") == 7


def test_an_archive_of_the_install_tree_is_tried_and_reproducible(project):
    project.program(prints("5"), "install(TARGETS app)")
    configure(
        project, 'package = { kind = "archive", version = "2.0" }\nverify = { run = "test $(bin/app) = 5" }'
    )
    assert project.submit().steps("verify").ran == 1
    archive = project.out / "test-2.0-linux_x86_64.tar.gz"
    made = archive.read_bytes()
    with tarfile.open(archive) as opened:
        assert [(each.name, each.mode) for each in opened] == [("test-2.0-linux_x86_64/bin/app", 0o755)]
    project.submit("--clean")
    assert archive.read_bytes() == made
    project.write("main.c", prints("6"))
    assert "`verify.run` failed" in project.fail().stderr


def test_a_folder_that_nothing_stages(project):
    project.program(prints("1"))
    configure(project, STAGED)
    assert "staged nothing in build/stage" in project.fail(status=2).stderr
