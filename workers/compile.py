"""One job: a compile in the sandbox, what it read and what it wrote."""

import contextlib
import os
import re
import shutil
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from orchestrator.action import reads
from orchestrator.compilers import lexical, nvcc
from orchestrator.compilers.depfile import parse_depfile
from orchestrator.sandbox import symptoms, tracer
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.process import Finished
from orchestrator.sandbox.tracer import Trace
from orchestrator.store.digests import digest_file, digest_text
from orchestrator.store.read_sets import pack_paths
from orchestrator.store.space import is_nearly_full
from orchestrator.store.tree import FOLDER, Kind
from orchestrator.wire.jobs import KILLED, FileState, Job, JobResult
from workers.cache_front import Session
from workers.job_sandbox import JobSandbox
from workers.reads_reporter import ReadsReporter
from workers.sccache import Sccache, preprocessed_in_silence, preprocessed_text

_STORE_IS_DOWN = "sccache's store does not answer: compiling without it. `orch doctor` says why."
_NAMES_TEMPORARIES = re.compile(r"(^| )--?(keep|save-temps|objdir-as-tempdir|objtemp)")
_DEPEND_ENTRY = re.compile(r'^\s*"(.*)"\s*$', re.MULTILINE)
_PLACE = re.compile(r"(?m)^(\S[^:\n]*?)(?::(\d{1,9}):|\((\d{1,9})\):)")
_OF_A_FLAG = re.compile(r"<command.line>")
_EPOCH = "SOURCE_DATE_EPOCH"  # sccache keeps it from the compiler.
_UNUSABLE_EPOCH = {_EPOCH: "none"}  # GCC fails on it exactly when it expands a macro of the clock.
_CLOCK_MACRO = re.compile("__(DATE|TIME)__")


class Compile:
    def __init__(
        self,
        job: Job,
        sandbox: JobSandbox,
        files: Files,
        reporter: ReadsReporter,
        stop: threading.Event,
        gauge: Callable[[int], None],
    ) -> None:
        self._job = job
        self._sandbox = sandbox
        self._files = files
        self._reporter = reporter
        self._stop = stop
        self._gauge = gauge
        self._checks_clock = bool(job.clock_check)
        self._started = 0
        self._added_before = len(sandbox.tree.added)
        self._unread: set[str] = set()  # of the files that came while it ran
        self._result = JobResult(job.id)
        self.session = Session(job.recache, cache(self._layout))

    def run(self, sccache: Sccache) -> None:
        obstacle = self._obstacle(sccache)
        self._started = time.time_ns()
        result = self._compile_bare(obstacle) if obstacle is not None else self._compile_under(sccache)
        if used_clock := self._tells_of_clock(result):
            self._checks_clock = False
            is_fixed = _EPOCH in self._job.environment.variables
            result = replace(self._compile_bare(result.notice), uses_clock=not is_fixed)
        result = replace(result, seconds=(time.time_ns() - self._started) / 1e9, embeds=self._embeds())
        if result.embeds or used_clock:  # sccache's key says nothing of either.
            self.session.held = dict.fromkeys(self.session.held)
        self._result = result

    def result(self) -> tuple[JobResult, dict[str, Path]]:
        """Also the files of its outputs, by digest."""
        job, result = self._job, self._result
        if symptoms.starved(result.exit_status, result.output):
            return JobResult(job.id, starved=KILLED), {}
        if result.exit_status and is_nearly_full(self._sandbox.layer):
            return JobResult(job.id, fault="its disk is full"), {}
        trace = (
            tracer.read(self._sandbox.scratch, job.folder, reads.classifier(job.tools))
            if job.traced
            else None
        )
        if job.traced and not trace and self._sandbox.tree.entries is not None:
            said = result.output.strip()[-300:]
            return JobResult(
                job.id, fault=f"this compile needs strace, which does not work there: {said}"
            ), {}
        with self._reporter.one_at_a_time:
            result = self._with_reads(trace)
        if result.fault or result.exit_status:
            return result, {}
        files = {path: self._file(path) for path in self._outputs()}
        additions = {path: self._addition(path) for path in result.appended if path in files}
        outputs = {_describe(path, file): file for path, file in (files | additions).items()}
        blobs = {state.content: file for state, file in outputs.items() if state.entry.is_file}
        return replace(result, outputs=tuple(outputs), appended=tuple(additions)), blobs

    def may_have_raced(self) -> bool:
        """Whether a header that it could look for came while it ran, perhaps after sccache made its key."""
        if not (self._newcomers() and self.session.held):
            return False
        probed = (name for marks in self._marks() for name in (*marks.probes, *marks.mentions))
        return bool(self._newcomers_like(probed) or self._newcomers_like(self._reads()) - self._unread)

    def _newcomers(self) -> Sequence[str]:
        return self._sandbox.tree.added[self._added_before :]

    def _newcomers_like(self, paths: Iterable[str]) -> set[str]:
        """By their base names. A compiler passes over a folder, such as `optional`."""
        names, entries = set(map(os.path.basename, paths)), self._sandbox.tree.entries or {}
        like = (path for path in self._newcomers() if os.path.basename(path) in names)
        return {path for path in like if entries.get(path) != FOLDER}

    def _rule_out_newcomers(self) -> None:
        """Other jobs bring headers of common names during most long compiles, whose entries matter most.

        A view only gains files. So if the preprocessor reads none of those now, the compile did not either.
        """
        job, entries = self._job, self._sandbox.tree.entries or {}
        if job.probe[-1:] == ("cu",) or not self._newcomers():  # nvcc has a pass for each architecture.
            return
        suspects = {path: entries.get(path, FOLDER) for path in self._newcomers_like(self._reads())}
        if not (suspects and all(entry.is_file for entry in suspects.values())):
            return
        flags = ["-MD", "-MF", f"{self._sandbox.seen_scratch}/again.d", "-o", "/dev/null"]
        if not self._execute([*job.preprocess, *flags]).status:
            read = set(map(self._files.digest, self._reads("again.d")))
            if read and all(read) and read.isdisjoint(entry.content for entry in suspects.values()):
                self._unread = set(suspects)

    def _argv(self, under_sccache: bool = False) -> list[str]:
        """Orch takes the full list of headers itself, whatever the project asked for."""
        job, sandbox = self._job, self._sandbox
        argv = list(job.argv)
        if not job.depend_file:
            argv += ["-MD", "-MF", f"{sandbox.seen_scratch}/reads.d"]
        if job.asks_assembler:
            argv += ["-Xassembler", "--MD", "-Xassembler", sandbox.assembler_list(job)[0]]
        if self._checks_clock and (under_sccache or job.clock_check == "clang"):
            argv += ["-Xcompiler=-Wdate-time" if job.probe[-1] == "cu" else "-Wdate-time"]
        return list(sandbox.tracer.command(argv, sandbox.seen_scratch)) if job.traced else argv

    def _variables(self) -> dict[str, str]:
        return dict(_UNUSABLE_EPOCH) if self._checks_clock and self._job.clock_check == "gcc" else {}

    def _tells_of_clock(self, result: JobResult) -> bool:
        said = symptoms.without_colours(result.output)
        return self._checks_clock and ("date-time]" in said or bool(result.exit_status and _EPOCH in said))

    def _may_hide_clock(self) -> bool:
        """`-w` and system headers silence the warning, so a source that names such a macro is asked again."""
        job = self._job
        if not (any(marks.clock for marks in self._marks()) or _CLOCK_MACRO.search(" ".join(job.argv))):
            return False
        if job.clock_check != "gcc" or job.probe[-1] == "cu":
            return True
        return bool(self._execute([*job.preprocess, "-o", "/dev/null"], _UNUSABLE_EPOCH).status)

    def _embeds(self) -> bool:
        """The assembler also lists its own input, which is gone by now, and the source's base name."""
        job, files, names = self._job, self._files, list[str]()
        with contextlib.suppress(FileNotFoundError, ValueError):
            file = self._sandbox.assembler_list(job)[1]
            names = parse_depfile(os.fsdecode(file.read_bytes())) if job.asks_assembler else []
            file.unlink()
        sources = {word.rpartition("/")[2] for word in job.argv}
        paths = (
            os.path.join(job.folder, name) for name in names if name not in job.argv and name not in sources
        )
        return any(map(files.digest, paths))

    def _with_reads(self, trace: Trace | None) -> JobResult:
        job, files, depfile, result = self._job, self._files, self._reads(), self._result
        compiled = self._reporter.look_at(files, self._sandbox.tree, depfile)
        own = compiled.outside
        if shipped := list(self._sandbox.tree.shipped):
            own = [path for path in own if not within(os.path.normpath(path), shipped)]
        if changed := next((path for path in own if files.changed_outside(path, self._started)), ""):
            return JobResult(job.id, fault=f"{changed} changed during the compile")
        if not trace:
            return self._reporter.report(job, files, compiled, (), replace(result, untraced=job.traced))
        starts, accesses = tuple(f"{folder}/" for folder in (job.root, *job.outside)), trace.by_class.values()
        # A file that it opened may be one that it would have made, had it not been there.
        sought = {path for each in accesses for path in (*each.missed, *(each.read & trace.written))}
        sought.update(f"{folder}/" for each in accesses for folder in each.listed)
        appended = trace.appended.difference(trace.created, *[each.read for each in accesses])
        result = replace(
            result,
            missed=pack_paths(sorted(path for path in sought if path.startswith(starts))),
            appended=tuple(
                sorted({path.removeprefix(starts[0]) for path in appended}.difference(job.outputs))
            ),
            untraced=trace.is_partial,
        )
        traced = reads.of_trace(trace, files, depfile)
        traced = {read for read in traced if read.partition(":")[2] not in trace.written}
        return self._reporter.report(job, files, compiled, traced, result)

    def _addition(self, path: str) -> Path:
        """A file of what the compile added to that one."""
        before, added = self._sandbox.tree.folder / path, self._sandbox.scratch / f"added-{digest_text(path)}"
        with self._file(path).open("rb") as whole, added.open("wb") as rest:
            whole.seek(before.stat().st_size if before.exists() else 0)
            shutil.copyfileobj(whole, rest)
        shutil.copymode(self._file(path), added)
        return added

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
        finished = self._execute_under(sccache, self._argv(under_sccache=True), session)
        notice = "" if sccache.front.store.is_up else _STORE_IS_DOWN
        result = JobResult(self._job.id, "", finished.status, finished.output, notice=notice)
        if self._stop.is_set() or symptoms.starved(finished.status, finished.output):
            return result
        if self._tells_of_clock(result):
            return result
        if not (
            finished.status
            or (session.served and self._doubts_hit(finished.output))
            or self._may_hide_clock()
        ):
            if session.stored:
                self._rule_out_newcomers()
            is_hit = session.served and not session.stored
            return replace(result, cache_hit=is_hit, unused_stamps=self._unused_stamps(finished.output))
        if finished.status and session.missed and "sccache: " not in finished.output:
            return result  # It got as far as the compiler.
        session.held = dict.fromkeys(session.held)
        bare = self._compile_bare("")
        broken = bool(finished.status and not bare.exit_status)
        return replace(
            bare, notice=f"sccache fails on {self._job.argv[0]}: compiling without it." if broken else ""
        )

    def _compile_bare(self, notice: str) -> JobResult:
        """nvcc names its temporary files at random, and puts those names in the object, unless told where."""
        job, variables = self._job, self._variables()
        if job.depend_file or job.probe[-1:] == ("cu",):
            own = nvcc.added_flags(job.environment.variables)
            if not any(map(_NAMES_TEMPORARIES.search, (*job.argv, *own))):
                variables[nvcc.APPENDED] = f"{own[1]} --objdir-as-tempdir"
        finished = self._execute(self._argv(), variables)
        return JobResult(job.id, "", finished.status, finished.output, notice=notice, bare=True)

    def _unused_stamps(self, output: str) -> tuple[str, ...]:
        """Only GCC tells which macros it has expanded, and debug information may hold all."""
        if self._job.hashes_lines or self.may_have_raced():
            return ()
        said = " ".join((*self._job.argv, symptoms.without_colours(output)))
        with self._reporter.one_at_a_time:
            return self._reporter.unused_stamps.of(
                self._files, self._reads(), said, partial(preprocessed_text, self._sandbox)
            )

    def _layout(self) -> str:
        """sccache hashes tokens, but warnings, debug information and `__builtin_LINE` tell their places."""
        marks = self._marks()
        return digest_text(*[each.layout for each in marks]) if marks else ""

    def _doubts_hit(self, output: str) -> bool:
        """sccache sees no macro in a pragma, and nothing of what the preprocessor says."""
        job, is_cuda = self._job, self._job.probe[-1:] == ("cu",)
        if not is_cuda and any(marks.hides_macro for marks in self._marks()):
            return True
        if self._cites_a_definition(symptoms.without_colours(output)):
            return True
        if job.hashes_lines or preprocessed_in_silence(self._sandbox):
            return False
        said = self._execute([*job.preprocess, "-o", "/dev/null"]).output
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
        with self._reporter.one_at_a_time:
            return self._reporter.marks(self._files, self._reads())

    def _execute_under(self, sccache: Sccache, argv: Sequence[str], session: Session) -> Finished:
        argv = sccache.command(argv, self._job, self._sandbox, session.private)
        with sccache.front.serving(self._sandbox.name, session):
            return self._execute(argv, sccache.variables(self._job, self._sandbox))

    def _execute(self, argv: Sequence[str], variables: Mapping[str, str] | None = None) -> Finished:
        return self._sandbox.run(argv, variables or {}, self._stop, self._gauge)

    def _reads(self, depfile: str = "reads.d") -> tuple[str, ...]:
        job = self._job
        names: list[str] = []
        with contextlib.suppress(FileNotFoundError, ValueError):
            if job.depend_file:
                # FindCUDA rewrites this file only when the list changes.
                names = _DEPEND_ENTRY.findall(
                    os.fsdecode(self._file(self._files.locate(job.depend_file)).read_bytes())
                )
            else:
                text = os.fsdecode((self._sandbox.scratch / depfile).read_bytes())
                names = parse_depfile(text, lambda name: self._files.digest(os.path.join(job.folder, name)))
        # The assembler writes no list, and reads only its source.
        names = names or [word for word in job.argv if word.endswith(".s")]
        return tuple(name if name.startswith("/") else f"{job.folder}/{name}" for name in names)

    def _outputs(self) -> list[str]:
        found = self._sandbox.side_files(self._job, self._started)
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
