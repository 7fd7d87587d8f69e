"""One job: a compile in the sandbox, what it read and what it wrote."""

import contextlib
import os
import re
import shutil
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from orchestrator.action.observations import Contents, checksums_of, digest_of
from orchestrator.compilers import lexical, nvcc
from orchestrator.compilers.depfile import parse_depfile
from orchestrator.sandbox import overlay, symptoms
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.process import Finished
from orchestrator.store.digests import digest_file, digest_text
from orchestrator.store.read_sets import ReadSet, pack_paths
from orchestrator.store.tree import Kind
from orchestrator.wire.jobs import KILLED, FileState, Job, JobResult
from workers import trace
from workers.cache_front import Session
from workers.job_sandbox import JobSandbox
from workers.sccache import Sccache
from workers.system_headers import system_headers

_STORE_IS_DOWN = "sccache's store does not answer: compiling without it. `orch doctor` says why."
_NAMES_TEMPORARIES = re.compile(r"(^| )--?(keep|save-temps|objdir-as-tempdir|objtemp)")
_DEPEND_ENTRY = re.compile(r'^\s*"(.*)"\s*$', re.MULTILINE)
_PLACE = re.compile(r"(?m)^(\S[^:\n]*?)(?::(\d{1,9}):|\((\d{1,9})\):)")
_OF_A_FLAG = re.compile(r"<command.line>")
# Work on thousands of headers holds the interpreter. In many threads at once it would starve all the others.
_one_at_a_time = threading.Lock()
_contents = lru_cache(maxsize=1024)(Contents)


class Compile:
    def __init__(
        self, job: Job, sandbox: JobSandbox, files: Files, stop: threading.Event, gauge: Callable[[int], None]
    ) -> None:
        self._job = job
        self._sandbox = sandbox
        self._files = files
        self._stop = stop
        self._gauge = gauge
        # Orch takes the full list of headers itself, whatever the project asked for.
        self._argv = [
            *job.argv,
            *(() if job.depend_file else ("-MD", "-MF", f"{sandbox.seen_scratch}/reads.d")),
        ]
        self._started = 0
        self._added_before = len(sandbox.tree.added)
        self._result = JobResult(job.id)
        self.session = Session(job.recache, cache(self._layout))

    def run(self, sccache: Sccache, strace: str) -> None:
        if self._job.traced:
            self._argv = trace.command(strace, self._sandbox.seen_scratch, self._argv)
        obstacle = self._obstacle(sccache)
        self._started = time.time_ns()
        result = self._compile_bare(obstacle) if obstacle is not None else self._compile_under(sccache)
        self._result = replace(result, seconds=(time.time_ns() - self._started) / 1e9)

    def result(self) -> tuple[JobResult, dict[str, Path]]:
        """Also the files of its outputs, by digest."""
        if symptoms.starved(self._result.exit_status, self._result.output):
            return JobResult(self._job.id, starved=KILLED), {}
        if line := symptoms.no_space(self._result.exit_status, self._result.output):
            return JobResult(self._job.id, fault=f"its disk is full: {line}"), {}
        with _one_at_a_time:
            result = self._with_reads()
        if self._job.traced and not result.fault:
            result = self._with_trace(result)
        if result.fault or result.exit_status:
            return result, {}
        files = {path: self._file(path) for path in self._outputs()}
        additions = {path: self._addition(path) for path in result.appended if path in files}
        outputs = {_describe(path, file): file for path, file in (files | additions).items()}
        blobs = {state.content: file for state, file in outputs.items() if state.entry.is_file}
        return replace(result, outputs=tuple(outputs), appended=tuple(additions)), blobs

    def may_have_raced(self) -> bool:
        """Whether a header that it could look for came while it ran, perhaps after sccache made its key."""
        added = self._sandbox.tree.added[self._added_before :]
        if not (added and self.session.held):
            return False
        probed = (name for marks in self._marks() for name in (*marks.probes, *marks.mentions))
        return not set(map(lexical.base, added)).isdisjoint(map(lexical.base, (*self._reads(), *probed)))

    def _with_trace(self, result: JobResult) -> JobResult:
        job = self._job
        if not (traced := trace.read(self._sandbox.scratch, job.folder)):
            said = result.output.strip()[-300:]
            return JobResult(job.id, fault=f"this compile needs strace, which does not work there: {said}")
        starts = tuple(f"{folder}/" for folder in (job.root, *job.outside))
        missed = sorted(path for path in traced.missed if path.startswith(starts))
        appended = {path.removeprefix(starts[0]) for path in traced.appended}.difference(job.outputs)
        return replace(result, missed=pack_paths(missed), appended=tuple(sorted(appended)))

    def _addition(self, path: str) -> Path:
        """A file of what the compile added to that one."""
        before, added = self._sandbox.tree.folder / path, self._sandbox.scratch / f"added-{digest_text(path)}"
        with self._file(path).open("rb") as whole, added.open("wb") as rest:
            whole.seek(before.stat().st_size if before.exists() else 0)
            shutil.copyfileobj(whole, rest)
        shutil.copymode(self._file(path), added)
        return added

    def _with_reads(self) -> JobResult:
        job, files, reads = self._job, self._files, self._reads()
        digests, shipped = tuple(files.digests(reads)), list(self._sandbox.tree.shipped)
        own = [path for path, place in zip(reads, files.places(reads), strict=True) if not place]
        own = [path for path in own if not within(os.path.normpath(path), shipped)] if shipped else own
        if changed := next((path for path in own if files.changed_outside(path, self._started)), ""):
            return JobResult(job.id, fault=f"{changed} changed during the compile")
        groups, digest_at = ReadSet.of(reads).groups, dict(zip(reads, digests, strict=True)).__getitem__
        contents = [_contents(group, tuple(map(digest_at, group.paths))) for group in groups]
        result = replace(
            self._result,
            groups=tuple(group.digest for group in groups),
            packed_groups=tuple(group.packed for group in groups),
            contents=digest_of(contents),
            checksums=checksums_of(contents),
        )
        if job.system_folders:
            found = system_headers(files, contents, digest_at, job.system_folders)
            result = replace(result, system_headers=found)
        return result

    def _obstacle(self, sccache: Sccache) -> str | None:
        """What the user should hear of why sccache cannot be used; None if it can."""
        if self._job.traced or not self._job.cache_salt:
            return ""
        if not sccache.front.store.is_up:
            return _STORE_IS_DOWN
        trial = Session(afresh=False, layout=lambda: "trial", private=True)

        def run(argv: Sequence[str], under: bool) -> bool:
            finished = self._execute_under(sccache, argv, trial) if under else self._execute(argv)
            return not finished.status and not self._stop.is_set()  # A stopped job's trial shows nothing.

        if not sccache.probes.works(self._job, self._sandbox.scratch, self._sandbox.seen_scratch, run):
            return f"This sccache does not work with {self._job.argv[0]}: compiling without it."
        return None

    def _compile_under(self, sccache: Sccache) -> JobResult:
        session = self.session
        finished = self._execute_under(sccache, self._argv, session)
        notice = "" if sccache.front.store.is_up else _STORE_IS_DOWN
        result = JobResult(self._job.id, "", finished.status, finished.output, notice=notice)
        if self._stop.is_set() or symptoms.starved(finished.status, finished.output):
            return result
        if finished.status == 0 and not (session.served and self._doubts_hit(finished.output)):
            return replace(result, cache_hit=session.served and not session.stored)
        if finished.status and session.missed and "sccache: " not in finished.output:
            return result  # It got as far as the compiler.
        session.held = dict.fromkeys(session.held)
        bare = self._compile_bare("")
        broken = bool(finished.status and not bare.exit_status)
        return replace(bare, notice=f"sccache fails on {self._job.argv[0]}: compiling without it." * broken)

    def _compile_bare(self, notice: str) -> JobResult:
        """nvcc names its temporary files at random, and puts those names in the object, unless told where."""
        job, variables = self._job, {}
        if job.depend_file or job.probe[-1:] == ("cu",):
            own = nvcc.added_flags(job.environment.variables)
            if not any(map(_NAMES_TEMPORARIES.search, (*job.argv, *own))):
                variables[nvcc.APPENDED] = f"{own[1]} --objdir-as-tempdir"
        finished = self._execute(self._argv, variables)
        return JobResult(job.id, "", finished.status, finished.output, notice=notice, bare=True)

    def _layout(self) -> str:
        """sccache hashes tokens, but warnings, debug information and `__builtin_LINE` tell their places."""
        marks = self._marks()
        return digest_text(*[each.layout for each in marks]) if marks else ""

    def _doubts_hit(self, output: str) -> bool:
        """sccache sees no embedded file, no macro in a pragma, and nothing of what the preprocessor says."""
        job, is_cuda = self._job, self._job.probe[-1:] == ("cu",)
        if any(marks.embeds_any or (marks.hides_macro and not is_cuda) for marks in self._marks()):
            return True
        if self._cites_a_definition(symptoms.without_colours(output)):
            return True
        said = "" if job.hashes_lines else self._execute([*job.preprocess, "-o", "/dev/null"]).output
        return not set(said.splitlines()) <= set(output.splitlines())

    def _cites_a_definition(self, output: str) -> bool:
        """A message quotes its line, and a macro's line may have changed under the same key."""
        cited = defaultdict(set)
        for name, line, in_brackets in _PLACE.findall(output):
            cited[os.path.join(self._job.folder, name)].add(int(line or in_brackets))
        return bool(_OF_A_FLAG.search(output)) or any(
            self._files.digest(path) and not lines.isdisjoint(lexical.defining_lines(self._files.read(path)))
            for path, lines in cited.items()
        )

    def _marks(self) -> list[lexical.Marks]:
        with _one_at_a_time:
            reads = self._reads()
            return [marks for _, _, marks in lexical.marked(self._files, reads, self._files.digests(reads))]

    def _execute_under(self, sccache: Sccache, argv: Sequence[str], session: Session) -> Finished:
        argv = sccache.command(argv, self._job.hashes_lines and not session.private)
        with sccache.front.serving(self._sandbox.name, session):
            return self._execute(argv, sccache.variables(self._job, self._sandbox))

    def _execute(self, argv: Sequence[str], variables: Mapping[str, str] | None = None) -> Finished:
        return self._sandbox.run(argv, variables or {}, self._stop, self._gauge)

    def _reads(self) -> tuple[str, ...]:
        job = self._job
        names: list[str] = []
        with contextlib.suppress(FileNotFoundError, ValueError):
            if job.depend_file:
                # FindCUDA rewrites this file only when the list changes.
                names = _DEPEND_ENTRY.findall(
                    os.fsdecode(self._file(self._files.locate(job.depend_file)).read_bytes())
                )
            else:
                text = os.fsdecode((self._sandbox.scratch / "reads.d").read_bytes())
                names = parse_depfile(text, lambda name: self._files.digest(os.path.join(job.folder, name)))
        # The assembler writes no list, and reads only its source.
        names = names or [word for word in job.argv if word.endswith(".s")]
        return tuple(name if name.startswith("/") else f"{job.folder}/{name}" for name in names)

    def _outputs(self) -> list[str]:
        if self._sandbox.is_sandboxed:
            found = [
                item.path
                for item in overlay.read(self._sandbox.layer)
                if item.status
                and not stat.S_ISDIR(item.status.st_mode)
                and item.path.startswith(("src/", "build/"))
            ]
        else:  # Side files, such as x.dwo and x.gcno, lie beside x.o.
            folder, _, name = self._job.outputs[0].rpartition("/")
            stem = os.path.splitext(name)[0]
            found = [
                f"{folder}/{item.name}"
                for item in os.scandir(self._sandbox.written / folder)
                if os.path.splitext(item.name)[0] == stem
                and item.stat().st_ctime_ns > self._started - 50_000_000
            ]
        # An output that the command left as it was is part of the result too.
        kept = [path for path in self._job.outputs if self._files.digest(f"{self._job.root}/{path}")]
        return list(dict.fromkeys([*found, *kept]))

    def _file(self, path: str) -> Path:
        written = self._sandbox.written / path
        return written if os.path.lexists(written) else self._sandbox.tree.folder / path


def _describe(path: str, file: Path) -> FileState:
    status = file.lstat()
    if stat.S_ISLNK(status.st_mode):
        return FileState(path, Kind.SYMLINK, os.readlink(file))
    return FileState(path, Kind.of_file(status.st_mode), digest_file(file), status.st_size)
