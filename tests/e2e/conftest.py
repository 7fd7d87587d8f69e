"""Every test here runs the real program, with real Redis, Celery, gRPC, sccache, CMake and compilers."""

import os
import shutil
import signal
from contextlib import contextmanager

import pytest

from tests.support.driver import PROGRAM
from tests.support.forked import ForkedDriver
from tests.support.machines import Network

pytest.register_assert_rewrite("tests.support.project")

from tests.support.project import ROOT, CommandProject, ExternalProject, Project  # noqa: E402

# A shell ignores SIGINT for what it runs in the background, and `orch` would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


_IS_CONTAINED = "TESTS_ARE_CONTAINED" in os.environ  # by scripts/in-container

# These files' runs without the sandbox are left to `make soak`, to keep `make test` under 20 minutes.
_LONG_WHEN_BARE = {
    "test_generators",
    "test_habits",
    "test_keys",
    "test_packaging",
    "test_rewinding",
    "test_toolchains",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem in _LONG_WHEN_BARE and "bare_cluster" in item.name:
            item.add_marker(pytest.mark.long)


@contextmanager
def _cluster(home, **variables):
    path = os.pathsep.join([str(PROGRAM.parent), os.environ["PATH"]])  # for a Python with pybind11
    variables |= {"ORCH_ROOT": ""} if _IS_CONTAINED else {}
    with ForkedDriver(home, {"PATH": path, "ORCH_SLOTS": "2", **variables}) as driver:
        yield driver
    log = home / "cluster" / "log"
    text = log.read_text() if log.exists() else ""
    assert not any(words in text for words in ("Traceback", "Orch cannot read")), text


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with _cluster(tmp_path_factory.mktemp("home")) as driver:
        driver.run("workers")
        has_sandbox = driver.run("cluster", "--json").json["sandbox"]
        assert has_sandbox != _IS_CONTAINED, "these tests need user namespaces, unless they are contained"
        yield driver


@pytest.fixture(scope="session")
def bare_cluster(tmp_path_factory):
    with _cluster(tmp_path_factory.mktemp("bare"), ORCH_SANDBOX="off") as driver:
        yield driver


@pytest.fixture
def project(tmp_path, cluster):
    return Project(tmp_path / "project", cluster)


@pytest.fixture(params=["cluster", "bare_cluster"])
def either_project(tmp_path, request):
    """With the sandbox, and without."""
    return Project(tmp_path / "project", request.getfixturevalue(request.param))


@pytest.fixture(params=[Project, CommandProject, ExternalProject], ids=["cmake", "command", "external"])
def any_project(tmp_path, cluster, request):
    """By each of the three ways into Orch."""
    project = request.param(tmp_path / "project", cluster)
    project.config()
    return project


@pytest.fixture
def lone_project(tmp_path):
    """On a cluster of its own, which is not running yet."""
    with _cluster(tmp_path / "home") as driver:
        yield Project(tmp_path / "project", driver)


@pytest.fixture
def example(tmp_path, cluster):
    """Its staged files come back beside its wheel."""
    ignored = shutil.ignore_patterns("dist", "build", "__pycache__")
    project = Project(
        shutil.copytree(ROOT / "examples/extension", tmp_path / "example", ignore=ignored), cluster
    )
    project.edit("orch.toml", "package =", 'artifacts = ["build/python/**"]\npackage =')
    return project


@pytest.fixture
def network(tmp_path):
    """Simulated machines, with no coordinator yet."""
    with Network(tmp_path / "machines") as machines:
        machines.client = ForkedDriver(machines.client.home, machines.client.variables)
        yield machines
    for machine in machines.machines:
        assert "Traceback" not in machine.log, machine.log


@pytest.fixture
def far_project(tmp_path, network):
    return Project(tmp_path / "project", network.client)
