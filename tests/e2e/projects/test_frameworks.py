"""Stand-ins for Paddle, ONNX Runtime and PyTorch, each built by that framework's starter config."""

import ast
import hashlib
import shutil
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.downloads import serving
from tests.support.project import Project, run

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

GPU = ("--config", "gpu-linux")
PACKAGES = {"onnxruntime": "onnxruntime", "pytorch": "torch"}
ARCHITECTURES = {
    "paddle": ["sm_80", "sm_90"],
    "onnxruntime": ["sm_80", "sm_90", "compute_80", "compute_90"],
    "pytorch": ["sm_80", "sm_90", "compute_90"],
}


def commit(project, day):
    project.git("add", "-A")
    run(
        "git", "commit", "--allow-empty", "-m", day, cwd=project.folder, GIT_COMMITTER_DATE=f"{day}T12:00:00Z"
    )


def dependency(folder, cluster):
    dep = Project(folder, cluster)
    dep.cmake(
        "add_library(dep STATIC dep.c)\nset_target_properties(dep PROPERTIES POSITION_INDEPENDENT_CODE ON)"
    )
    dep.write("dep.c", "int dependency(void) { return 1; }\n")
    dep.commit()
    return dep


def stand_in(name, folder, cluster):
    project = Project(shutil.copytree(Path(__file__).with_name("frameworks") / name, folder), cluster)
    project.git("init", "-b", "main")
    return project


@pytest.fixture(params=PACKAGES)
def framework(request, tmp_path, cluster):
    dep = dependency(tmp_path / "dep", cluster)
    project = stand_in(request.param, tmp_path / request.param, cluster)
    project.git("submodule", "add", dep.folder, "third_party/dep")
    with serving("small.h", "#define ONE 0\n") as server:
        project.write("cmake/deps.txt", f"{server.url}\n{server.sha1}\n")
        commit(project, "2020-01-01")
        yield project


def wheel(project):
    (path,) = project.folder.glob("dist/gpu-linux/*.whl")
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def described(project, package, scratch):
    """What the wheel's Python and native code say."""
    shutil.rmtree(scratch / "site", ignore_errors=True)
    shutil.unpack_archive(next(project.folder.glob("dist/gpu-linux/*.whl")), scratch / "site", "zip")
    said = run(sys.executable, "-c", f"import {package}; print({package}.describe())", cwd=scratch / "site")
    return ast.literal_eval(said)


def facts(project, scratch):
    """Also whether the wheel has the module `old`."""
    package = PACKAGES[project.folder.name]
    return [*described(project, package, scratch), f"{package}/old.py" in wheel(project)]


def clean_wheel(project, scratch, *flags, **variables):
    shutil.rmtree(scratch / "clean", ignore_errors=True)
    clean = project.copy(scratch / "clean")
    clean.submit(*flags, "--clean", "--no-cache", **variables)
    return wheel(clean)


def check_first_build(first, name):
    assert "uses its starter config" in first.stderr
    assert (first.json["verify"]["gpu"], first.json["cuda_archs"]) == ("not-run", ARCHITECTURES[name])
    compiles = first.steps("compile")
    assert (first.json["local_compiles"], first.json["workers"]) == (
        0,
        {"local": compiles.ran + compiles.cached},
    )
    assert first.json["unscheduled"] == {}


def test_the_wheel_is_verified_and_after_each_edit_equals_a_clean_builds(framework, tmp_path):
    project, name = framework, framework.folder.name
    package, flags = PACKAGES[name], [*GPU]
    first = project.submit(*flags)
    check_first_build(first, name)
    assert "no step built" not in first.stderr
    expected = ["first words", 1, 0, "20200101", True]
    assert facts(project, tmp_path) == expected
    assert project.git("status", "--short") == ""

    def check(position, value):
        expected[position] = value
        result = project.submit(*flags)
        assert facts(project, tmp_path) == expected
        assert wheel(project) == clean_wheel(project, tmp_path, *flags)
        return result.steps("compile")

    project.edit(f"{package}/__init__.py", "first words", "other words")
    assert check(0, "other words").ran == 0
    project.remove(f"{package}/old.py")
    assert check(4, False).ran == 0
    dep = Project(project.folder / "third_party/dep", project.cluster)
    dep.edit("dep.c", "return 1", "return 2")
    dep.commit()
    commit(project, "2020-01-01")
    assert check(1, 2).ran == 1
    flags.append("-DWITH_OPTION=ON")
    check(2, 1)
    commit(project, "2021-02-03")
    assert check(3, "20210203").ran == 1  # Only the source that uses the date: sccache has the others.


@pytest.mark.parametrize("framework", ["pytorch"], indirect=True)
def test_a_project_that_switches_cuda_off_by_itself_fails_before_any_compile(framework):
    failed = framework.cluster.run("submit", framework.folder, "--json", *GPU, USE_BROKEN_TOOLKIT="1")
    assert "has no CUDA compile" in failed.json["error"]["cause"]
    assert failed.json["workers"] == {}


@pytest.fixture
def site(tmp_path):
    """A web server on loopback for a folder, from which git can clone too."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        server.shutdown()


def publish_archive(site, name, file):
    """Returns its MD5."""
    run("tar", "czf", f"{name}.tar.gz", file, cwd=site.folder)
    return hashlib.md5((site.folder / f"{name}.tar.gz").read_bytes()).hexdigest()


def pin_submodule(project, dep):
    """To the newest commit of `dep`, without checking it out."""
    dep.git("update-server-info")
    project.git(
        "update-index", "--add", "--cacheinfo", "160000", dep.git("rev-parse", "HEAD"), "third_party/dep"
    )


@pytest.fixture
def paddle(tmp_path, cluster, site):
    """A plain clone, in which the submodule is an empty folder."""
    dep = dependency(site.folder / "dep", cluster)
    run("cc", "-shared", "-fPIC", "-o", "liblapack.so.3", "dep/dep.c", cwd=site.folder)
    (site.folder / "messages.txt").write_text("out of memory\n")
    origin = stand_in("paddle", tmp_path / "origin", cluster)
    origin.write(
        "cmake/addresses.cmake",
        f"""\
        set(SERVER {site.url})
        set(LAPACK_MD5 {publish_archive(site, "lapack", "liblapack.so.3")})
        set(MESSAGES_MD5 {publish_archive(site, "messages", "messages.txt")})
        """,
    )
    origin.write(".gitmodules", f'[submodule "dep"]\npath = third_party/dep\nurl = {site.url}/dep/.git\n')
    (origin.folder / "third_party/dep").mkdir()
    pin_submodule(origin, dep)
    commit(origin, "2020-01-01")
    run("git", "clone", origin.folder, tmp_path / "paddle")
    return Project(tmp_path / "paddle", cluster)


def test_a_plain_clone_of_paddle_downloads_once_and_after_each_edit_equals_a_clean_build(
    paddle, site, tmp_path
):
    nccl = Project(tmp_path / "nccl", paddle.cluster)
    nccl.write("include/small_nccl.h", "#define NCCL_VERSION_CODE 22105\n")
    shell = {"NCCL_ROOT": str(nccl.folder), "CPATH": str(nccl.folder / "include")}
    # Configure runs git, so the first edit of a file would rerun it whether or not it had read that file.
    paddle.append("python/paddle/__init__.py", "# edited\n")
    paddle.append("paddle/phi/ops.yaml", "# edited\n")
    status = paddle.git("status", "--short")
    first = paddle.submit(*GPU, **shell)
    check_first_build(first, "paddle")
    (prebuilt,) = [line for line in first.stderr.splitlines() if "no step built" in line]
    assert "liblapack.so.3" in prebuilt
    assert "libcudart.so" in first.stderr  # The summary names it as a library that users must have.
    expected = {
        "words": "first words",
        "dependency": 101,  # with the patch
        "ops": [1, 41],
        "version": "0.0.0",
        "nccl": [22105, 22105],
        "python": sys.version_info.minor,
        "pool": 64,
    }
    assert described(paddle, "paddle", tmp_path) == expected
    assert "paddle/old.py" in wheel(paddle)
    assert paddle.git("status", "--short") == status
    assert list((paddle.folder / "third_party/dep").iterdir()) == []

    def check(**changes):
        """Returns how many compiles ran, and what was asked of the server."""
        expected.update(changes)
        site.requests.clear()
        result = paddle.submit(*GPU, **shell)
        requests = list(site.requests)
        assert described(paddle, "paddle", tmp_path) == expected
        assert wheel(paddle) == clean_wheel(paddle, tmp_path, *GPU, **shell)
        return result.steps("compile").ran, requests

    paddle.edit("python/paddle/__init__.py", "first words", "other words")
    assert check(words="other words") == (0, [])

    paddle.edit("paddle/phi/ops.yaml", "41", "42")
    assert check(ops=[1, 42]) == (1, [])  # The kernel: the generated source has the same text as before.

    paddle.remove("python/paddle/old.py")
    commit(paddle, "2021-02-03")
    assert check() == (0, [])
    assert "paddle/old.py" not in wheel(paddle)

    dep = Project(site.folder / "dep", paddle.cluster)
    old = dep.git("rev-parse", "HEAD:CMakeLists.txt")
    dep.edit("dep.c", "return 1", "return 2")
    dep.commit()
    pin_submodule(paddle, dep)
    commit(paddle, "2021-02-04")
    ran, requests = check(dependency=102)
    assert ran == 1
    assert [each for each in requests if not each.startswith("/dep/") or old[2:] in each] == []

    shell["PADDLE_VERSION"] = "3.1.0"
    _, requests = check(version="3.1.0")  # A variable that the config names is in every step's key.
    assert set(requests) <= {"/messages.tar.gz"}  # Its step deletes it, before Orch can keep it.
    assert [path.name.split("-")[1] for path in paddle.folder.glob("dist/gpu-linux/*.whl")] == ["3.1.0"]
