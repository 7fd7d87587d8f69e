"""What the large frameworks' scripts do, one habit at a time. test_frameworks.py has them together."""

import shutil
import zipfile

import pytest

from tests.support.downloads import serving
from tests.support.extension import configure
from tests.support.project import prints, run, without_nvcc


def fetching(project, server, url=""):
    body = f"""
    include(FetchContent)
    FetchContent_Declare(small URL {url or server.url} URL_HASH SHA1={server.sha1})
    FetchContent_MakeAvailable(small)
    target_include_directories(app PRIVATE ${{small_SOURCE_DIR}})
    """
    project.program(prints("V", "small.h"), body)
    project.edit("CMakeLists.txt", "project(test", f"project({project.mark}")


def test_a_download_is_retried_and_then_kept_for_every_workspace_until_its_hash_changes(project, tmp_path):
    with serving("small.h", "#define V 1\n", refusals=1) as server:
        fetching(project, server)
        assert project.submit().steps("configure").retries == 1
        assert (project.copy(tmp_path / "second").built(), len(server.requests)) == ("1", 2)
    with serving("small.h", "#define V 2\n") as server:
        fetching(project, server)
        assert (project.built(), len(server.requests)) == ("2", 1)
    project.program(prints("3"))
    project.edit("CMakeLists.txt", "project(test", f"project({project.mark}")
    project.submit()
    assert project.orch("fetch", "--path", "build/_deps").status == 2


def test_a_download_goes_through_the_shells_proxy(project):
    with serving("small.h", "#define V 1\n") as proxy:
        fetching(project, proxy, "http://files.invalid/a.tar")
        assert project.built(http_proxy=proxy.address) == "1"
        assert proxy.requests == ["http://files.invalid/a.tar"]


def test_make_has_no_timeout_and_what_it_compiled_by_itself_is_reported(project):
    body = """
    include(ExternalProject)
    ExternalProject_Add(blas SOURCE_DIR ${CMAKE_SOURCE_DIR}/blas BUILD_IN_SOURCE ON LOG_BUILD ON
      CONFIGURE_COMMAND "" BUILD_COMMAND make -j2 INSTALL_COMMAND "")
    """
    project.program(prints("1"), body)
    project.write("blas/Makefile", "all: a.o b.o\n\tsleep 4; echo 'int y;' | cc -xc -c - -o piped.o\n")
    for name in "ab":
        project.write(f"blas/{name}.c", "int x;\n")
    configure(project, 'codegen = { timeout = "3s" }')
    result = project.submit()
    assert result.json["unscheduled"] == {"build/blas-prefix/src/blas-stamp/blas-build": 1}
    assert "compiled 1 object by itself" in result.stderr
    assert result.steps("compile").ran + result.steps("compile").cached == 3
    (attempt,) = (each for each in project.orch("logs", "--json").json if each["step"].endswith("blas-build"))
    assert attempt["number"] == 1


def test_ccache_is_taken_off_links_and_archives_too(project):
    body = """
    set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK ${CMAKE_SOURCE_DIR}/ccache)
    add_library(part STATIC part.c)
    target_link_libraries(app part)
    """
    project.program(prints("part", "extern int part;"), body)
    project.write("part.c", "int part = 7;\n")
    project.write("ccache", "#!/bin/sh\nexit 1\n", executable=True)
    assert project.built() == "7"


def test_a_command_gets_its_options_as_variables_which_no_compile_depends_on(project):
    project.program(prints("1"), "option(USE_FAST x OFF)")
    script = "echo $FLAVOUR $TORCH_CUDA_ARCH_LIST > told && cmake -B out && cmake --build out"
    configure(project, f'command = "{script}"\ncuda-archs = ["80", "90a"]\nartifacts = ["src/told"]')
    result = project.submit("-DFLAVOUR=sweet", USE_FAST="1", BUILD_NUMBER="7")
    assert result.json["passed_env"].count("BUILD_NUMBER") == 0
    assert (project.out / "told").read_text() == "sweet 8.0;9.0a+PTX\n"
    assert project.submit("-DFLAVOUR=sour", "--env", "BUILD_NUMBER=8").steps("compile").current == 1
    assert (project.out / "told").read_text().startswith("sour")


def test_gpu_linux_fails_before_any_compile_if_the_graph_has_no_cuda(project):
    project.program(prints("1"))
    failed = project.fail("--config", "gpu-linux")
    assert (failed.json["error"]["cause"], failed.json["workers"]) == (
        "gpu-linux is a CUDA config, but the build has no CUDA compile",
        {},
    )


def test_a_wheel_with_downloaded_native_code_gets_a_warning(project):
    with zipfile.ZipFile(project.folder / "released.zip", "w") as released:
        released.write(shutil.which("true"), "demo/native")
        released.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        released.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n")
    command = "cmake -E tar xf released.zip && cp released.zip demo-1-py3-none-linux_x86_64.whl"
    configure(project, f'command = "{command}"\nverify = false')
    assert "holds native code that no step built: demo/native" in project.submit().stderr


@pytest.mark.long
def test_an_nvcc_in_the_workspace_reaches_a_worker_that_has_none(network, far_project):
    """In the manner of flash-attention: its own manifest, with a depfile that nothing writes."""
    project = far_project
    toolkit = run("sh", "-c", "nvcc --dryrun -c -x cu /dev/null 2>&1 | sed -n 's/^#. TOP=//p'").strip()
    network.coordinator()
    network.worker("plain", mounts=without_nvcc())
    project.write("kernel.cu", '#include "value.h"\n__global__ void kernel(int* out) { *out = VALUE; }\n')
    project.write(
        "build.sh",
        f"""
        mkdir -p kit && cp -rL {toolkit}/bin {toolkit}/nvvm {toolkit}/include kit/
        printf 'rule cuda_compile\\n depfile = $out.d\\n deps = gcc\\n' > build.ninja
        printf ' command = kit/bin/nvcc -Ikit/include -arch=sm_80 -c $in -o $out\\n' >> build.ninja
        printf 'build kernel.o: cuda_compile kernel.cu\\n' >> build.ninja
        ninja
        """,
    )
    configure(project, 'command = "sh -e build.sh"\nartifacts = ["src/kernel.o"]')
    objects = set()
    for value in (1, 2):
        project.write("value.h", f"#define VALUE {value}\n")
        result = project.submit()
        assert (result.json["workers"], result.json["cuda_archs"]) == ({"plain": 1}, ["sm_80", "compute_80"])
        objects.add(run("sha256sum", project.out / "kernel.o"))
    assert len(objects) == 2


def test_a_date_in_a_global_definition_recompiles_only_its_users_and_is_named(project):
    body = "target_sources(app PRIVATE other.c)\nadd_definitions(-DDATE=${DATE} -DGONE=1 -UGONE -g)"
    project.program(prints("DATE", "#ifdef GONE", "#error", "#endif"), body)
    project.write("other.c", f"int {project.mark}_other;\n")
    project.submit("-DDATE=1")
    result = project.submit("-DDATE=2")
    assert (project.output(), result.steps("compile").ran, result.json["cache"]["sccache_hits"]) == (
        "2",
        1,
        1,
    )
    assert "`-DDATE=…` differs" in project.orch("explain").stdout


def test_a_wheel_that_the_project_downloads_whole_is_not_called_a_build(project, tmp_path):
    name = "demo-1-py3-none-linux_x86_64.whl"
    with zipfile.ZipFile(tmp_path / name, "w") as released:
        released.write(shutil.which("true"), "demo/native")
        released.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        released.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n")
    configure(project, f'command = "cp {tmp_path / name} ."\nmounts = ["{tmp_path / name}"]\nverify = false')
    assert f"seems to download {name} in place of building it" in project.fail().json["error"]["cause"]


def given_a_folder(project, script):
    project.write("gen.sh", f'echo "#define V $({script})" > v.h')
    project.write("data/ops", "1")
    project.write("data/kernel.cu", "1")
    project.program(
        prints("V", "v.h"),
        """
        add_custom_command(OUTPUT v.h COMMAND sh ${CMAKE_SOURCE_DIR}/gen.sh ${CMAKE_SOURCE_DIR}/data)
        target_sources(app PRIVATE v.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
        """,
    )


def test_a_generator_that_picks_files_from_a_folder_is_not_rerun_for_the_text_of_sources_there(project):
    given_a_folder(project, "cat $1/extra 2> /dev/null; cat $1/ops")
    assert project.built() == "1"
    project.write("data/kernel.cu", "22")
    assert project.submit().steps("codegen").ran == 0
    project.write("data/ops", "2")
    assert project.built() == "2"
    project.write("data/extra", "3")
    assert project.built() == "32"


def test_a_generator_that_picks_files_from_a_folder_may_ask_for_the_size_or_mode_of_others(project):
    given_a_folder(project, "cat $1/ops; test -x $1/kernel.cu && printf 9; stat -c %s $1/table")
    project.write("data/table", "1")
    assert project.built() == "11"
    project.write("data/table", "22")
    assert project.built() == "12"
    project.write("data/kernel.cu", "1", executable=True)
    assert project.built() == "192"


@pytest.mark.parametrize("script", ["stat -c %s $1/kernel.cu", "cat $1/ops > /dev/null; stat -c %s $1/k*"])
def test_a_generator_that_lists_a_folder_or_opens_nothing_there_depends_on_all_of_it(project, script):
    given_a_folder(project, script)
    assert project.built() == "1"
    project.write("data/kernel.cu", "22")
    assert project.built() == "2"


def test_a_file_that_comes_back_with_the_same_text_has_its_new_mode(project):
    project.program(
        prints("V", "v.h"),
        """
        add_custom_command(OUTPUT made COMMAND sh ${CMAKE_SOURCE_DIR}/make.sh)
        add_custom_command(OUTPUT v.h COMMAND sh ${CMAKE_SOURCE_DIR}/tell.sh DEPENDS made)
        target_sources(app PRIVATE v.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
        """,
    )
    project.write("tell.sh", "stat -c '#define V %a' made > v.h")
    for mode in ("644", "600"):
        project.write("make.sh", f"echo same > made; chmod {mode} made")
        assert project.built() == mode
