"""The action key of one compile. Its toolchain is fake, so that the key is the same on any machine."""

from orchestrator.compilers import compile_line
from orchestrator.compilers.toolchain import Toolchain
from orchestrator.engine.step_keys import StepKeys
from orchestrator.ninja.parser import parse
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.bubblewrap import Bubblewrap
from orchestrator.store.blobs import BlobStore
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import Entry, Kind
from orchestrator.wire.messages import BuildRequest, Environment, Source
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.workspace import Workspace

FILES = {"a.c": '#include "a.h"\n', "late/a.h": "int a;\n"}
ARGV = ("cc", "-I/orch/src/early", "-I/orch/src/late", "-o", "a.o", "-c", "/orch/src/a.c")


def key(folder, files=FILES, argv=ARGV, fingerprint="compiler", **variables):
    workspace = Workspace(folder / "workspace", BlobStore(folder / "blobs"))
    for name, text in files.items():
        workspace.write(f"src/{name}", Entry(Kind.FILE, workspace.blobs.put(text.encode()), len(text)), "")
    request = BuildRequest("config", "client", "checkout", Source(""), Environment(variables))
    root = ExecutionRoot(request, workspace, Bubblewrap(), folder)
    line = compile_line.parse(argv, "/orch/build")
    (step,) = parse("build.ninja", lambda _: "build a.o: phony\n").steps
    plan = Plan(
        step=step,
        argv=argv,
        folder="/orch/build",
        inputs=(line.source,),
        pure=True,
        uncacheable=None,
        toolchain=Toolchain("gcc", {}, fingerprint),
        source=line.source,
        search=line.search,
        compile=line,
        named=line.named,
    )
    return StepKeys(root, None, {}).key(plan, ReadSet.of(["/orch/src/a.c", "/orch/src/late/a.h"])).digest


def test_the_key_is_stable_because_stored_caches_depend_on_it(tmp_path):
    assert key(tmp_path) == "abdee4314a22b67ef74156b2d1e1a9632980bea10798780d694c5b52cd118b52"


def test_what_can_change_an_object_changes_the_key(tmp_path):
    changes = [
        {},
        {"files": {**FILES, "a.c": '#include "a.h"\n\n'}},
        {"files": {**FILES, "late/a.h": "int b;\n"}},
        {"files": {**FILES, "early/a.h": ""}},
        {"files": {**FILES, "a.h": ""}},
        {"argv": (*ARGV, "-O2")},
        {"fingerprint": "another"},
        {"CPATH": "/x"},
        {"NVCC_APPEND_FLAGS": "-G"},
    ]
    assert len({key(tmp_path / str(number), **change) for number, change in enumerate(changes)}) == len(
        changes
    )


def test_what_differs_between_users_does_not(tmp_path):
    other = key(tmp_path / "b", files={**FILES, "early/unrelated.h": ""}, PATH="/other", VIRTUAL_ENV="/other")
    assert key(tmp_path / "a") == other
