"""Decides what kind of step a command is, where it can run, and what its result depends on."""

import os
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import filterfalse

from orchestrator.compilers import nvcc
from orchestrator.compilers.toolchain import Toolchain
from orchestrator.context import Context
from orchestrator.ninja.dyndep import Discovered
from orchestrator.ninja.model import Step
from orchestrator.rules import compile_line, cuda, findcuda, link_line, make_line, native, scan_line, shell
from orchestrator.rules.compile_line import CompileLine
from orchestrator.rules.link_line import LinkLine
from orchestrator.rules.manifest import Manifest
from orchestrator.rules.toolchains import LINKER, Toolchains
from orchestrator.sandbox.bubblewrap import TOOLCHAIN
from orchestrator.schedule.protocol import Need
from orchestrator.workspace.observer import Search

# Beyond this, a compiler needs its response files: GCC passes all options on in one environment variable.
_MAX_JOB_ARGUMENTS = 100_000
_WRAPPED = "goes through a wrapper that may read other files"
_SELECTS_LINKER = re.compile(r"(-fuse-ld=|-B|--target=|--sysroot=).+|-m(32|x32)")
_GCC_ARCHIVER = re.compile(r"gcc-(ar|ranlib)(?:-[\d.]+)?$")
_NOT_ALL_IN_THE_TEXT = re.compile(r"@|--options-file|-optf|--config|=native")
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


@dataclass(frozen=True, slots=True)
class Plan:
    """Paths are absolute."""

    step: Step
    name: str
    stage: str
    label: str
    argv: tuple[str, ...]
    folder: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    need: Need = Need.COORDINATOR
    pure: bool = False  # it has no side effects, so equal content is reason enough not to run it
    uncacheable: str = "may have side effects"  # why no cache may hold its result; empty if one may
    retried: bool = False
    toolchain: Toolchain | None = None
    source: str = ""  # set for a compile that is understood
    search: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # files that its flags name, and programs that it runs
    compile: CompileLine | None = None
    link: LinkLine | None = None
    split_link: "Plan | None" = None  # its link, if that can be cached apart from the POST_BUILD commands
    post_build: str = ""  # then: the command without that link
    depend_file: str = ""
    programs: tuple[str, ...] = ()  # that a worker must have, beside the toolchain's
    nvcc_flags: str = ""  # for a script's call of it
    mentioned: tuple[str, ...] = ()  # what in a link's or a generator's words could be a file
    opaque: bool = False  # it may read files that it does not name, so its reads are watched
    make_jobs: int = 0
    architectures: tuple[str, ...] = ()

    @property
    def is_cuda(self) -> bool:
        return bool(self.toolchain and self.toolchain.family == "nvcc")

    @property
    def header_search(self) -> Search:
        forced, defines = (self.compile.forced, self.compile.defines) if self.compile else ((), ())
        return Search(self.search, self.folder, self.source, forced, defines)

    @property
    def proof(self) -> str:
        """Names what a worker must match in order to take the step."""
        return (
            " ".join((self.toolchain.fingerprint, *self.programs)) if self.source and self.toolchain else ""
        )


class Planner:
    def __init__(self, context: Context, manifest: Manifest, texts: set[str]) -> None:
        """It adds to `texts` the workspace's files that it reads."""
        self._context = context
        self._texts = texts
        self._manifest = manifest
        self._toolchains = Toolchains(context)
        self._lasting = _lasting_plans(manifest)

    async def plan(self, step: Step, discovered: Discovered | None) -> Plan:
        if (known := self._lasting.get(step.index)) and (line := known.compile):
            driver = self._toolchains.program(line.driver, known.folder)
            # Builds share a toolchain's very object only if they have the same variables too.
            if driver in known.argv and known.toolchain is await self._toolchains.of(
                driver, line.language, line.selecting
            ):
                return known
        plan = await self._plan(step, discovered)
        if plan.need is Need.COMPILER and not (step.dyndep or _NOT_ALL_IN_THE_TEXT.search(step.command)):
            self._lasting[step.index] = plan
        return plan

    async def _plan(self, step: Step, discovered: Discovered | None) -> Plan:
        manifest = self._manifest
        outputs = manifest.outputs(step)
        inputs = manifest.through_phonies(step.inputs)
        if discovered:
            outputs += map(manifest.absolute, discovered.outputs)
            inputs += map(manifest.absolute, discovered.inputs)
        label = self.label_of(step)
        chain = shell.split(step.command, manifest.folder)
        argv = ("/bin/sh", "-c", _without_launchers(step.command, chain))
        plan = Plan(
            step, manifest.name(step), "codegen", label, argv, manifest.folder, tuple(inputs), tuple(outputs)
        )
        if not chain:
            return plan
        uses_modules = bool(discovered and (discovered.inputs or discovered.outputs))
        return (
            await self._compile(plan, chain, uses_modules)
            or await self._cuda_script(plan, chain)
            or await self._link(plan, chain)
            or self._other(plan, chain)
        )

    async def _compile(self, plan: Plan, chain: list[shell.Simple], uses_modules: bool) -> Plan | None:
        simple, *rest = chain
        is_plain = simple.literal and all(other.cmake_tool() == "cmake_transform_depfile" for other in rest)
        if not (is_plain or simple.program.startswith("clang-scan-deps")):
            return None
        words = native.in_nvcc_arguments(self._arguments(plan.step, simple), self._context.fleet.workers)
        scan = scan_line.parse(chain, words, plan.step.command)
        line = (
            compile_line.parse(scan.compile if scan else words, simple.folder) if scan or is_plain else None
        )
        line = line and compile_line.with_config_files(line, simple.folder, self._text)
        if line and scan:
            line = replace(line, output=posixpath.join(simple.folder, scan.output), beyond_sccache=True)
        if line and line.language == "cu":
            line = compile_line.with_nvcc_variables(line, self._context.environment.variables, simple.folder)
        if not line or not line.language or posixpath.normpath(line.output) not in plan.outputs:
            return None
        driver = self._toolchains.program(line.driver, simple.folder)
        if not driver or driver in self._manifest.by_output:
            return None
        toolchain = await self._toolchains.of(driver, line.language, line.selecting)
        if not toolchain.family:
            return None
        variables = self._context.environment.variables
        folders = [
            name for variable in _INCLUDE_VARIABLES for name in variables.get(variable, "").split(":") if name
        ]
        plan = replace(
            plan,
            stage="compile",
            label=self.label(line.source),
            pure=True,
            toolchain=toolchain,
            source=line.source,
            search=(
                *line.search,
                *(posixpath.join(simple.folder, name) for name in folders),
                *toolchain.search,
            ),
            named=line.named,
            compile=line,
            architectures=cuda.architectures(" ".join(line.argv)) if toolchain.family == "nvcc" else (),
        )
        if scan:
            scanners = tuple(self._toolchains.program(name, simple.folder) for name in scan.scanner[:1])
            label, named = self.label_of(plan.step), (*plan.named, *scanners)
            plan = replace(plan, stage="codegen", label=label, named=named, programs=scanners)
        uses_modules |= line.uses_modules or ("-fmodules-ts" in line.argv and not (plan.step.dyndep or scan))
        owes_depfile = bool(plan.step.depfile) and self._manifest.absolute(plan.step.depfile) in plan.outputs
        needs_this_cpu = any(map(native.CPU_FLAG.search, line.argv)) and not toolchain.native
        if uses_modules or owes_depfile or needs_this_cpu or sum(map(len, line.argv)) > _MAX_JOB_ARGUMENTS:
            why = "uses C++20 modules" if uses_modules else "has to be compiled on the coordinator"
            command = plan.argv[2].replace(" -MMD ", " -MD ")
            return replace(plan, argv=("/bin/sh", "-c", command), uncacheable=why)
        argv = tuple(driver if word == line.driver else word for word in line.argv)
        if toolchain.native:  # GCC puts what `native` comes to before all other flags, so those still win.
            at = argv.index(driver) + 1
            argv = (*argv[:at], *toolchain.native, *filterfalse(native.CPU_FLAG.fullmatch, argv[at:]))
            self._context.recorder.note(
                f"`native` is the coordinator's CPU: {toolchain.native[0]}, with its features."
            )
        if toolchain.family == "clang" and line.output.endswith("ch"):
            argv += ("-Xclang", "-fno-pch-timestamp")  # or no other checkout could use it
        if toolchain.family == "gcc" and line.is_random:
            argv += (f"-frandom-seed={line.output}",)
        if self._lacks_seed(toolchain, " ".join(argv)):
            argv += (f"{nvcc.SEED}={line.output}",)
        return replace(
            plan,
            argv=scan.argv(argv) if scan else argv,
            folder=simple.folder,
            need=self._cuda_need(driver) if toolchain.family == "nvcc" else Need.COMPILER,
            uncacheable=_WRAPPED * (line.wrapped or not toolchain.transparent),
        )

    async def _cuda_script(self, plan: Plan, chain: list[shell.Simple]) -> Plan | None:
        script = findcuda.parse(chain, self._text)
        if not script:
            return None
        toolchain = await self._toolchains.of(script.nvcc, "cu", script.selecting)
        return replace(
            plan,
            stage="compile",
            label=self.label(script.source),
            inputs=tuple(path for path in plan.inputs if path != script.depend_file),
            outputs=(*plan.outputs, script.depend_file),
            need=Need.COORDINATOR if script.is_native else self._cuda_need(script.nvcc),
            pure=True,
            uncacheable="is compiled for the coordinator's CPU"
            if script.is_native
            else _WRAPPED * (not toolchain.transparent or not toolchain.family),
            toolchain=toolchain,
            source=script.source,
            search=(*script.search, *toolchain.search),
            depend_file=script.depend_file,
            programs=(self._context.environment.cmake,),
            nvcc_flags=f"{nvcc.SEED}={plan.outputs[0]}" if self._lacks_seed(toolchain, script.flags) else "",
            architectures=cuda.architectures(script.flags),
        )

    def _lacks_seed(self, toolchain: Toolchain, flags: str) -> bool:
        """nvcc names what has no linkage after an external symbol or, if there is none, its process id."""
        added = nvcc.added_flags(self._context.environment.variables)
        return toolchain.takes_seed and not any("-frandom-seed" in each for each in (flags, *added))

    def _cuda_need(self, driver: str) -> Need:
        """A toolkit that is pinned, or lies in the workspace, travels with the job."""
        is_pinned = self._context.environment.variables.get("CUDACXX", "").startswith(TOOLCHAIN)
        return Need.PINNED_CUDA if is_pinned or self._context.files.locate(driver) else Need.CUDA

    async def _link(self, plan: Plan, chain: list[shell.Simple]) -> Plan | None:
        line = link_line.parse(chain, plan.outputs, partial(self._arguments, plan.step), plan.step.rule)
        if not line:
            return None
        toolchain = None
        if line.driver:
            name, *words = compile_line.without_launcher(line.driver.words)
            if "nvcc" in name:
                toolchain = await self._toolchains.of(self._toolchains.program(name, plan.folder), "cu", ())
            elif compile_line.COMPILER.fullmatch(posixpath.basename(name)):
                flags = [word for word in words if _SELECTS_LINKER.fullmatch(word)]
                toolchain = await self._toolchains.of(
                    self._toolchains.program(name, plan.folder), LINKER, flags
                )
        programs = [compile_line.without_launcher(simple.words)[0] for simple in chain]
        programs += [wrapped[1] for name in programs if (wrapped := _GCC_ARCHIVER.search(name))]
        found = (self._toolchains.program(name, plan.folder) for name in programs)
        is_wrapped = not toolchain.transparent if toolchain else bool(line.driver)
        return replace(
            await self._with_proper(plan, chain, line),
            opaque=is_wrapped
            or line.compiles
            or not all(each.is_transparent() for each in chain if each.end not in line.ends),
            stage="link",
            pure=line.pure,
            retried=not (line.pure or line.compiles),
            toolchain=toolchain,
            link=line,
            mentioned=self._mentioned(plan.step, chain),
            search=tuple(dict.fromkeys((*line.folders, *toolchain.search))) if toolchain else (),
            named=tuple(dict.fromkeys(path for path in found if path and path not in plan.outputs)),
            uncacheable=self._why_not_cached(line, toolchain),
        )

    async def _with_proper(self, plan: Plan, chain: list[shell.Simple], line: LinkLine) -> Plan:
        head, command = [simple for simple in chain if simple.end <= line.ends[-1]], plan.argv[2]
        if not line.driver or head == chain:
            return plan
        argv = ("/bin/sh", "-c", command[: line.ends[-1]])
        split_link = await self._link(replace(plan, name=f"{plan.name} (link)", argv=argv), head)
        if not split_link or split_link.uncacheable:
            return plan
        for simple in reversed(head):  # Each `cd` stays.
            command = f"{command[: simple.starts[0]]}:{command[simple.end :]}"
        return replace(plan, split_link=split_link, post_build=command)

    def _why_not_cached(self, line: LinkLine, toolchain: Toolchain | None) -> str:
        if line.compiles:
            return "compiles a source as it links"
        if not line.pure:
            return "has a PRE_LINK or POST_BUILD command"
        if not self._context.sandbox.bwrap:
            return "is a link, whose side files show only in the sandbox"
        if line.driver and not (toolchain and toolchain.lists_reads):
            return "has a linker that does not list what it reads"
        if toolchain and not toolchain.transparent:
            return _WRAPPED
        return "adds to an archive" * line.appends

    def _other(self, plan: Plan, chain: list[shell.Simple]) -> Plan:
        """A generator, or a compile that is not understood. A compiler's errors are never retried."""
        words = [posixpath.basename(word) for simple in chain for word in simple.words]
        has_compiler = bool(plan.step.depfile) or any(map(compile_line.COMPILER.fullmatch, words))
        compiles = has_compiler and "-c" in words and plan.outputs[0].endswith(compile_line.OBJECTS)
        scans = len(chain) == 1 and bool(compile_line.COMPILER.fullmatch(words[0]))
        stage = "compile" if compiles else "codegen"
        return replace(
            plan,
            stage=stage,
            uncacheable="has a command that Orch does not understand" if compiles else plan.uncacheable,
            opaque=not compiles and not all(simple.is_transparent() for simple in chain),
            retried=not (compiles or scans),
            make_jobs=make_line.jobs(chain, self._text),
            mentioned=self._mentioned(plan.step, chain),
        )

    def _mentioned(self, step: Step, chain: list[shell.Simple]) -> tuple[str, ...]:
        paths: list[str] = []
        for simple in chain:
            words = self._arguments(step, simple, paths.append)
            paths.append(self._toolchains.program(words[0], simple.folder))
            paths += [
                posixpath.join(simple.folder, piece)
                for word in {*simple.words, *words, *shell.in_scripts(words)}
                for piece in shell.pieces(word)
            ]
        return tuple(sorted({path for path in paths if path and "\n" not in path}))

    def _arguments(
        self, step: Step, simple: shell.Simple, note: Callable[[str], None] = lambda _: None
    ) -> list[str]:
        """`note` is told of each response file."""

        def read(name: str) -> str | None:
            note(path := posixpath.normpath(posixpath.join(simple.folder, name)))
            own = step.rspfile and path == self._manifest.absolute(step.rspfile)
            return step.rspfile_content if own else self._text(path)

        return compile_line.expand(compile_line.without_launcher(simple.words), read)

    def _text(self, path: str) -> str | None:
        files = self._context.files
        self._texts.add(files.locate(path))
        return os.fsdecode(files.read(path)) if files.digest(path) else None

    def label_of(self, step: Step) -> str:
        """A custom target goes by its name, and any other step by its first output."""
        path = self._manifest.absolute(step.outputs[0])
        folder, _, name = path.removesuffix(".util").rpartition("/")
        return (
            name
            if folder.endswith("/CMakeFiles") and self._manifest.graph.producer(name)
            else self.label(path)
        )

    def label(self, path: str) -> str:
        """A source as the user names it, and a generated file from the workspace's root."""
        return self._context.files.relative(posixpath.normpath(path)).removeprefix("src/") or path


@lru_cache(maxsize=2)
def _lasting_plans(manifest: Manifest) -> dict[int, Plan]:
    """For the compiles that follow from their command and toolchain alone, in any build of this manifest."""
    return {}


def _without_launchers(command: str, chain: list[shell.Simple]) -> str:
    """Each `ccache` before a program gives way to spaces, so that the chain's offsets still hold."""
    for simple in chain if "ccache" in command else ():
        words = compile_line.without_launcher(simple.words)
        if len(words) < len(simple.words) and not words[0].startswith("-"):
            start, end = simple.starts[0], simple.starts[-len(words)]
            command = command[:start] + " " * (end - start) + command[end:]
    return command
