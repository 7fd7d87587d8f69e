"""The real engine, scheduler and workspace, with a FAKE executor: a command is a Python function."""

import asyncio
import os
import time
from dataclasses import replace
from functools import partial

import pytest

from orchestrator.action.model import Changed, Result, Status
from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.engine import graphs
from orchestrator.engine.engine import Caches, Engine
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.sharing import Sharing
from orchestrator.executors.transactions import InPlace
from orchestrator.observe.history import History
from orchestrator.observe.metrics import Metrics
from orchestrator.observe.recorder import Recorder
from orchestrator.sandbox.sandbox import NoSandbox
from orchestrator.schedule.protocol import Need, Place, PlaceJoined
from orchestrator.store.actions import ActionCache
from orchestrator.store.blobs import BlobStore
from orchestrator.store.costs import Costs
from orchestrator.store.tree import FOLDER, Entry, Kind, Tree
from orchestrator.wire.mask import Mask
from orchestrator.wire.messages import Build, BuildRequest, Environment, RetryRule, Source
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import CONFIGURE
from orchestrator.workspace.workspace import Workspace


class Disk:
    """What a fake command works with. It notes each look, as the tracer would. Paths are the workspace's."""

    def __init__(self, root, options):
        self.root, self.options, self.observed = root, options, []

    def _look(self, fact, name):
        self.observed.append(f"{fact}:{self.root / name}")
        return self.root / name

    def read(self, name):
        return self._look("content", name).read_text()

    def exists(self, name):
        return self._look("kind", name).exists()

    def size(self, name):
        return self._look("size", name).stat().st_size

    def names(self, name):
        return sorted(os.listdir(self._look("names", name)))

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(str(text))


class FakeExecutor:
    """A function that raises has failed. One that returns a `Result` has ended as that says."""

    def __init__(self, bench, root):
        self._bench, self._root = bench, root

    async def run(self, action, options):
        name, workspace = action.argv[2], self._root.workspace
        self._bench.ran.append(name)
        transaction, disk = (
            InPlace(self._root, action, options, workspace.scratch),
            Disk(workspace.root, options),
        )
        await transaction.begin()
        try:
            told = self._bench.commands[name](disk)
        except OSError as error:
            told = Result(Status.FAILED, reason=str(error))
        result = told if isinstance(told, Result) else Result(mode=options.mode)
        changed = (
            await transaction.commit()
            if result.succeeded
            else Changed(returned=await transaction.roll_back())
        )
        return replace(
            result,
            observed=disk.observed,
            changed=changed,
            ended_at=workspace.index.position,
            started=time.time_ns(),
        )


class NoWorkers:
    def workers(self):
        return []

    def copying(self, build):
        return {}

    def unstarted(self, build):
        return ""


class Bench:
    def __init__(self, folder):
        self._blobs = BlobStore(folder / "blobs")
        self._caches = Caches(ActionCache(folder / "actions"), Costs(folder / "costs"))
        self._history = History(folder / "history")
        self._workspace = Workspace(folder / "workspace", self._blobs)
        self._lines = ["rule run\n  command = $name"]
        self._count = 0
        self.files, self.commands, self.ran = {}, {}, []

    def step(self, output, command, inputs=""):
        """The step goes by its output, and writes there what `command` returns, unless that is a result."""

        def run(disk):
            made = command(disk)
            return made if made is None or isinstance(made, Result) else disk.write(f"build/{output}", made)

        self.commands[output] = run
        self._lines.append(f"build {output}: run {inputs}\n  name = {output}")

    def read(self, name):
        return (self._workspace.root / name).read_text()

    def exists(self, name):
        return (self._workspace.root / name).exists()

    def causes(self, output):
        return list(self.recorder.accounts[output].causes)

    def build(self, **files):
        """Returns the commands that ran. A keyword gives a source's new text, or None to delete it."""
        self.files = {name: text for name, text in (self.files | files).items() if text is not None}
        self.ran, self._count = [], self._count + 1
        entries = {name: self._entry(text) for name, text in self.files.items()}
        entries |= {os.path.dirname(name): FOLDER for name in entries if "/" in name}
        self._workspace.apply_upload(str(self._count), Tree(dict(sorted(entries.items()))))
        self._workspace.write("build/build.ninja", self._entry("\n".join([*self._lines, ""])), CONFIGURE)
        asyncio.run(self._build())
        return self.ran

    def _entry(self, text):
        return Entry(Kind.FILE, self._blobs.put(text.encode()), len(text))

    async def _build(self):
        retries = (RetryRule("", attempts=3, timeout=60, wait=0, give_up_after=60),)
        request = BuildRequest("config", "client", "checkout", Source(""), Environment(), retries=retries)
        build, metrics = Build(str(self._count), "config", "checkout", "", "running", time.time()), Metrics()
        self._history.put(build, request)
        self.recorder = recorder = Recorder(build, self._history, metrics, Mask(request))
        dispatcher = Dispatcher(lambda: 1, metrics)
        dispatcher.send(PlaceJoined(Place("here", "here", 1, frozenset([Need.COORDINATOR]), memory=1 << 40)))
        root = ExecutionRoot(request, self._workspace, NoSandbox(), self._workspace.scratch)
        run_graph = partial(dispatcher.run, recorder)
        sharing, executor_for = (
            Sharing(root, self._caches.actions, recorder, {}, {}),
            partial(FakeExecutor, self),
        )
        engine = Engine(root, recorder, self._caches, NoWorkers(), run_graph, executor_for, sharing)
        self._manifest = self._caches.manifests.load(root.files, root.build_folder)
        state = await self._caches.incremental.resume(root, self._manifest, ())
        try:
            await graphs.run(ManifestBuild(engine, state.clean_steps), {})
        finally:
            self._caches.incremental.remember(root, state)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
