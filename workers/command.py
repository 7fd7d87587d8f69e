"""One job: a generator, link or test on an overlay over the mirror, what it observed and what it wrote."""

import os
import posixpath
import re
import shutil
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.action import reads
from orchestrator.action.command_report import CommandReport, WrittenFile, value_of
from orchestrator.action.observations import Fact
from orchestrator.compilers.names import COMPILER, MAKES
from orchestrator.sandbox import affinity, overlay, process
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.sandbox import SCRATCH, Mounts, Sandbox
from orchestrator.sandbox.tracer import Trace, TraceReader
from orchestrator.store.blobs import BlobStore
from orchestrator.store.digests import digest_file
from orchestrator.store.folders import remove
from orchestrator.store.tree import Kind, is_plain, without
from orchestrator.wire.jobs import CommandJob, Job, JobResult
from workers.device import Device
from workers.tree import Tree

_OF_THE_COORDINATOR = (*MAKES, "git", "ninja", "ninja-build")  # It has the repositories and the stand-ins.
_ASKS_ABOUT_HARDWARE = ("uname", "nproc", "lscpu", "getconf", "nvidia-smi")
_HARDWARE = re.compile(
    r"/(sys/(?!fs/selinux|kernel/mm)|proc/(cpuinfo|meminfo|stat|version|driver)|dev/(nvidia|dxg))"
)
# An exit status cannot tell a crash from `exit(139)`, but the shell's own words about it do.
_TELLS_OF_A_SIGNAL = 'exec 3>&2 2>"$0"; (exec "$@" 2>&3 3>&-); exit $?'
_CLOCK_SLACK = 50_000_000


class Command:
    def __init__(self, job: Job, sandbox: Sandbox, tree: Tree, files: Files, layer: Path) -> None:
        assert job.command
        self._job = job
        self._command: CommandJob = job.command
        self._sandbox = replace(sandbox, root=job.root)
        self._tree = tree
        self._layer = layer
        self._folder = tree.folder if sandbox.has_overlays else Path(job.root)
        self._upper = layer / "upper" if sandbox.has_overlays or tree.entries is None else self._folder
        # The view may gain files meanwhile. Only those that it has now are sure to be found.
        self._entries = without(dict(tree.entries or {}), job.command.hidden)
        self._files = files.with_entries(self._entries)
        self._trace = TraceReader(layer / "scratch", job.folder, reads.classifier())
        self._started = 0

    def give(self, blobs: BlobStore) -> None:
        """Puts the job's `given` files in front of it."""
        for each in self._command.given:
            if not is_plain(each.path):
                raise ValueError(f"{each.path!r} is not a plain path")
            (file := self._upper / each.path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(blobs.copy_out(each.entry, time.time_ns()), file)

    def run(
        self, stop: threading.Event, gauge: Callable[[int], None], device: Device | None = None
    ) -> process.Finished:
        """It is stopped as soon as it does what only the coordinator can."""
        job, command, sandbox, upper = self._job, self._command, self._sandbox, self._layer / "upper"
        ending = threading.Event()

        def watch(memory: int) -> None:
            gauge(memory)
            if stop.is_set() or self._needs_coordinator(self._trace.so_far()):
                ending.set()

        overlay.hide(upper, command.hidden)
        if command.response_file:
            (upper / command.response_file).parent.mkdir(parents=True, exist_ok=True)
            remove(upper / command.response_file)
            (upper / command.response_file).write_bytes(command.response)
        scratch, variables = sandbox.scratch_of(self._layer), job.environment.variables
        cores = () if command.untraced or command.is_test else affinity.usable_cores()
        traced = sandbox.tracer.command(job.argv, scratch, on_worker=True, cores=cores)
        argv = job.argv if command.untraced else traced
        launch = sandbox.launch(
            ["/bin/sh", "-c", _TELLS_OF_A_SIGNAL, f"{scratch}/signal", *argv] if command.is_test else argv,
            replace(
                job.environment,
                variables=variables | device.variables if device else variables,
                mounts=(*job.environment.mounts, *sandbox.tracer.mounts),
            ),
            self._folder,
            job.folder,
            Mounts(
                self._layer,
                {SCRATCH: self._layer / "scratch"},
                self._tree.shipped,
                device.nodes if device else (),
                self._layer,
                offline=not device,
            ),
        )
        self._started = time.time_ns()
        finished = process.run(replace(launch, gauge=watch, cores=cores), ending, command.timeout)
        if command.response_file:
            remove(upper / command.response_file)
        said = self._layer / "scratch/signal"
        if command.is_test and finished.status > 128 and said.exists() and said.stat().st_size:
            return replace(finished, status=128 - finished.status)
        return finished

    def result(self, finished: process.Finished, hardware: str) -> tuple[JobResult, dict[str, Path]]:
        """Also the files to send, by digest."""
        job = self._job
        if not (trace := Trace() if self._command.untraced else self._trace.finish()):
            return JobResult(job.id, differs="strace does not work there"), {}
        if why := self._needs_coordinator(trace) or self._needs_hardware(trace, hardware):
            return JobResult(job.id, needs_coordinator=why), {}
        items = [] if finished.status or self._command.is_test else list(self._written())
        if any(not within(each.path, ("src", "build")) or "/.git/" in f"{each.path}/" for each in items):
            return JobResult(job.id, needs_coordinator="it writes outside the source and build folders"), {}
        if any(
            each.status and stat.S_ISREG(each.status.st_mode) and each.status.st_nlink > 1 for each in items
        ):
            return JobResult(job.id, needs_coordinator="it makes hard links"), {}
        report = self._report(trace, list(map(self._describe, items)))
        paths = (path for path in reads.paths_read(report.reads) if not path.startswith(f"{job.root}/"))
        if changed := next((path for path in paths if self._files.changed_outside(path, self._started)), ""):
            return JobResult(job.id, fault=f"{changed} changed during the job"), {}
        (file := self._layer / "report").write_bytes(report.encode())
        made = (each for each in report.written if each.kind and each.entry.is_file)
        blobs = {each.content: self._layer / "upper" / each.path for each in made}
        blobs[digest := digest_file(file)] = file
        result = JobResult(
            job.id, "", finished.status, finished.output, seconds=finished.seconds, report=digest
        )
        return replace(result, untraced=trace.uses_ptrace), blobs

    def _needs_coordinator(self, trace: Trace) -> str:
        if self._command.on_device:
            return ""
        if any(map(reads.is_counters, trace.written)):
            return "it writes counters"
        for name in map(posixpath.basename, trace.programs):
            if not self._command.is_link and (name in _OF_THE_COORDINATOR or COMPILER.fullmatch(name)):
                return f"it runs {name}"
        if trace.wanted_network:
            return "it uses the network"
        is_misled = trace.recounted_cores and not self._command.is_test
        if trace.uses_ptrace or trace.is_partial or trace.refused_moves or is_misled:
            return "the tracer or the overlay is in its way"
        return ""

    def _needs_hardware(self, trace: Trace, hardware: str) -> str:
        if self._command.hardware in ("", hardware):
            return ""
        sought = (path for each in trace.by_class.values() for paths in vars(each).values() for path in paths)
        asks = (
            trace.counted_cores
            or any(map(_HARDWARE.match, sought))
            or any(
                posixpath.basename(path) in _ASKS_ABOUT_HARDWARE or path in trace.written
                for path in trace.programs
            )
        )
        return "it asks about the hardware, which differs" if asks else ""

    def _written(self) -> Iterator[overlay.Written]:
        """Less the top folders, and Python's bytecode for the checkout."""
        for item in overlay.read(self._layer):
            is_top = "/" not in item.path and item.status and stat.S_ISDIR(item.status.st_mode)
            is_bytecode = item.path.startswith("src/") and "/__pycache__/" in f"{item.path}/"
            if not ((is_top and not item.replaces) or is_bytecode):
                yield item

    def _describe(self, item: overlay.Written) -> WrittenFile:
        file, status = self._layer / "upper" / item.path, item.status
        if not status:
            return WrittenFile(item.path)
        if stat.S_ISDIR(status.st_mode):
            return WrittenFile(item.path, Kind.FOLDER, replaces=item.replaces)
        if stat.S_ISLNK(status.st_mode):
            return WrittenFile(item.path, Kind.SYMLINK, os.readlink(file))
        now, mtime = time.time_ns(), status.st_mtime_ns
        is_new = self._started - _CLOCK_SLACK <= mtime <= now
        kind, mode = Kind.of_file(status.st_mode), stat.S_IMODE(status.st_mode)
        return WrittenFile(
            item.path, kind, digest_file(file), status.st_size, mode, mtime - now if is_new else max(1, mtime)
        )

    def _report(self, trace: Trace, written: Sequence[WrittenFile]) -> CommandReport:
        """A write also relies on what was there, which the mirror may have lacked."""
        job, files, entries = self._job, self._files, self._entries
        found = reads.of_trace(trace, files) - {f"content:{job.root}/{self._command.response_file}"}
        facts = {
            (Fact.CONTENT if fact in (Fact.APPEND, Fact.TREE) else fact, path)
            for fact, path in reads.parsed(found)
        }
        facts.update(
            (Fact.KIND, path) for path in trace.written if files.relative(path) and "/__pycache__" not in path
        )
        facts.update((Fact.KIND, f"{job.root}/{each.path}") for each in written)
        facts.update(
            (Fact.NAMES, f"{job.root}/{each.path}") for each in written if each.replaces or not each.kind
        )
        listed = {files.locate(path) for fact, path in facts if fact == Fact.NAMES} - {""}
        names = defaultdict(list)
        for folder, _, name in (path.rpartition("/") for path in (entries if listed else ())):
            names[folder].append(name)
        visible = self._sandbox.visible(job.environment.mounts)
        return CommandReport(
            sorted(found),
            {f"{fact}:{path}": value_of(files, visible, fact, path) for fact, path in facts},
            {folder: names[folder] for folder in listed if folder in entries},
            written,
            sorted(trace.programs),
        )
