"""Two builds can make the same bytes and still deserve different packages, or different verdicts."""

import shutil
import tarfile
import zipfile

import pytest

from tests.e2e.packaging.test_packaging import STAGED
from tests.support.extension import configure, contents, wheel_of, write_extension
from tests.support.project import prints, run

TRUE = shutil.which("true")


@pytest.fixture
def copying(project, tmp_path):
    """Configures a command that copies one wheel, which holds a program, after the given step."""

    def set_command(platform, step):
        wheel = tmp_path / f"demo-1-py3-none-{platform}.whl"
        if not wheel.exists():
            with zipfile.ZipFile(wheel, "w") as released:
                released.write(TRUE, "demo/native")
                released.writestr("demo-1.dist-info/METADATA", "Name: demo\nVersion: 1\n")
                released.writestr("demo-1.dist-info/WHEEL", f"Tag: py3-none-{platform}\n")
        configure(project, f'command = "{step} && cp {wheel} ."\nmounts = ["{wheel}"]\nverify = false')

    return set_command


def test_a_wheel_that_passed_once_is_still_refused_if_it_is_downloaded(project, copying):
    copying("linux_x86_64", f"cp {TRUE} native")
    for _ in range(2):
        assert "holds native code that no step built" in project.submit().stderr
    copying("linux_x86_64", "true")
    assert "seems to download" in project.fail().json["error"]["cause"]


def test_another_platforms_program_is_data_only_while_the_checkout_holds_it(project, copying):
    copying("linux_aarch64", f"cp {TRUE} native")
    shutil.copy(TRUE, project.folder / "prebuilt")
    project.submit()
    (project.folder / "prebuilt").unlink()
    assert "not for linux_aarch64" in project.fail(status=2).json["error"]["cause"]


def test_the_same_holds_for_an_archive(project):
    project.write("CMakeLists.txt", f"project(test NONE)\ninstall(PROGRAMS {TRUE} DESTINATION bin)")
    configure(project, 'package = { kind = "archive", platform = "linux_aarch64" }\nverify = false')
    shutil.copy(TRUE, project.folder / "prebuilt")
    project.submit()
    (project.folder / "prebuilt").unlink()
    assert "not for linux_aarch64" in project.fail(status=2).json["error"]["cause"]


def test_a_run_path_is_replaced_once_the_config_no_longer_states_it(project, tmp_path):
    def dynamic_section(*flags):
        project.submit(*flags)
        (module,) = (data for name, data in contents(wheel_of(project)).items() if name.endswith(".so"))
        (tmp_path / "module").write_bytes(module)
        return run("readelf", "-d", tmp_path / "module")

    write_extension(project, "set_target_properties(_core PROPERTIES BUILD_RPATH ${CMAKE_BINARY_DIR}/lib)")
    configure(project, f"{STAGED}\nverify = false")
    assert "/orch/build/lib" in dynamic_section("-DSTATED=/orch/build/lib")
    assert "/orch/build/lib" not in dynamic_section("-DSTATED=")


def test_the_debug_archive_follows_split_dwarf_that_changes_alone(project):
    body = """
    target_compile_options(app PRIVATE -g -gsplit-dwarf)
    install(TARGETS app)
    add_custom_target(tail ALL sh -c "cat ${CMAKE_SOURCE_DIR}/tail >> CMakeFiles/app.dir/main.c.dwo" VERBATIM)
    add_dependencies(tail app)
    """
    project.program(prints("1"), body)
    configure(project, 'package = { kind = "archive", split-debug = true }')
    for tail in ("first", "second"):
        project.write("tail", tail)
        project.submit()
        with tarfile.open(next(project.out.glob("*-debug.tar.gz"))) as symbols:
            (name,) = (name for name in symbols.getnames() if name.endswith(".dwo"))
            assert symbols.extractfile(name).read().strip().endswith(tail.encode())
