"""Decides what kind of step a command is, and where it can run."""

import os
import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse

from orchestrator.action.model import Action, Uncacheable, Writes
from orchestrator.compilers import compile_line, nvcc
from orchestrator.compilers.names import COMPILER, OTHER_COMPILER
from orchestrator.compilers.toolchain import Toolchain
from orchestrator.ninja import shell
from orchestrator.ninja.dyndep import Discovered
from orchestrator.ninja.model import Step
from orchestrator.rules import cuda, findcuda, link_line, make_line, native, scan_line
from orchestrator.rules.link_line import LinkLine
from orchestrator.rules.manifest import Manifest
from orchestrator.rules.toolchains import Toolchains
from orchestrator.schedule.protocol import Need
from orchestrator.wire.messages import Worker
from orchestrator.workspace.execution_root import ExecutionRoot

# Beyond this, a compiler needs its response files: GCC passes all options on in one environment variable.
_MAX_JOB_ARGUMENTS = 100_000
_NOT_ALL_IN_THE_TEXT = re.compile(r"@|--options-file|-optf|--config|=native")
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan(Action):
    """The action of a manifest's step, with what the engine needs in order to place and retry it."""

    step: Step
    need: Need = Need.COORDINATOR
    retried: bool = False
    link: LinkLine | None = None
    split_link: "Plan | None" = None  # its link, if that can be cached apart from the POST_BUILD commands
    post_build: str = ""  # then: the command without that link
    make_jobs: int = 0
    architectures: tuple[str, ...] = ()
    script_flags: str = ""  # those that FindCUDA's script gives nvcc

    @property
    def proof(self) -> str:
        """Names what a worker must match in order to take the step."""
        if self.source and self.toolchain:
            return " ".join((self.toolchain.fingerprint, *self.programs))
        return "links" if self.link else "generators"


class Planner:
    def __init__(
        self,
        root: ExecutionRoot,
        manifest: Manifest,
        toolchains: Toolchains,
        workers: Callable[[], Sequence[Worker]],
        plan_inputs: set[str],
        shared_plans: dict[int, Plan],
    ) -> None:
        """It adds to `plan_inputs` the workspace's files that it reads.

        All builds of the manifest use `shared_plans`, for compiles that follow from their command alone.
        """
        self._root = root
        self._manifest = manifest
        self._toolchains = toolchains
        self._workers = workers
        self._plan_inputs = plan_inputs
        self._shared_plans = shared_plans

    async def plan(self, step: Step, discovered: Discovered | None) -> Plan:
        if (known := self._shared_plans.get(step.index)) and (line := known.compile):
            driver = self._toolchains.program(line.driver, known.folder)
            # Builds share a toolchain's very object only if they have the same variables too.
            if driver in known.argv and known.toolchain is await self._toolchains.of(
                driver, line.language, line.selecting
            ):
                return known
        plan = await self._plan(step, discovered)
        if plan.need is Need.COMPILER and not (step.dyndep or _NOT_ALL_IN_THE_TEXT.search(step.command)):
            self._shared_plans[step.index] = plan
        return plan

    async def of_call(self, words: Sequence[str], folder: str) -> Plan | None:
        """For a command's call of a compiler. None unless it is a compile that any worker could do."""
        words = compile_line.with_output(words)
        if not (line := compile_line.parse(words, folder)):
            return None
        output = posixpath.normpath(line.output)
        plan = Plan(
            step=self._manifest.steps[0],
            name=f"<call {self._root.files.relative(output)}>",
            argv=("", "", ""),
            folder=folder,
            inputs=(line.source,),
            outputs=(output,),
            writes=Writes.RETURN,
        )
        found = await self._compile(plan, [shell.Simple(list(words), folder, (), 0, True)], False)
        return found if found and not found.uncacheable else None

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
            step=step,
            name=manifest.name(step),
            label=label,
            argv=argv,
            folder=manifest.folder,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            response_file=(manifest.absolute(step.rspfile), step.rspfile_content) if step.rspfile else None,
        )
        if not chain:
            return plan
        uses_modules = bool(discovered and (discovered.inputs or discovered.outputs))
        return (
            await self._compile(plan, chain, uses_modules)
            or await self._cuda_script(plan, chain)
            or self._link(plan, chain)
            or self._other(plan, chain)
        )

    async def _compile(self, plan: Plan, chain: list[shell.Simple], uses_modules: bool) -> Plan | None:
        simple, *rest = chain
        is_plain = simple.literal and all(other.cmake_tool() == "cmake_transform_depfile" for other in rest)
        if not (is_plain or simple.program.startswith("clang-scan-deps")):
            return None
        words = native.in_nvcc_arguments(self._arguments(plan.step, simple), self._workers)
        scan = scan_line.parse(chain, words, plan.step.command)
        line = (
            compile_line.parse(scan.compile if scan else words, simple.folder) if scan or is_plain else None
        )
        line = line and compile_line.with_config_files(line, simple.folder, self._text)
        if line and scan:
            line = replace(line, output=posixpath.join(simple.folder, scan.output), beyond_sccache=True)
        if line and line.language == "cu":
            line = compile_line.with_nvcc_variables(line, self._root.environment.variables, simple.folder)
        if not line or not line.language or posixpath.normpath(line.output) not in plan.outputs:
            return None
        driver = self._toolchains.program(line.driver, simple.folder)
        if not driver or driver in self._manifest.by_output:
            return None
        toolchain = await self._toolchains.of(driver, line.language, line.selecting)
        if not toolchain.family:
            return None
        variables = self._root.environment.variables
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
            why = Uncacheable.MODULES if uses_modules else Uncacheable.LOCAL
            depfile = self._manifest.absolute(plan.step.depfile) if plan.step.depfile else ""
            command = plan.argv[2].replace(" -MMD ", " -MD ")
            return replace(plan, argv=("/bin/sh", "-c", command), uncacheable=why, depfile=depfile)
        argv = tuple(driver if word == line.driver else word for word in line.argv)
        if toolchain.native:  # GCC puts what `native` comes to before all other flags, so those still win.
            at = argv.index(driver) + 1
            argv = (*argv[:at], *toolchain.native, *filterfalse(native.CPU_FLAG.fullmatch, argv[at:]))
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
            uncacheable=Uncacheable.WRAPPED if line.wrapped or not toolchain.transparent else None,
            response_file=None,
        )

    async def _cuda_script(self, plan: Plan, chain: list[shell.Simple]) -> Plan | None:
        script = findcuda.parse(chain, self._text)
        if not script:
            return None
        toolchain = await self._toolchains.of(script.nvcc, "cu", script.selecting)
        wrapped = None if toolchain.transparent and toolchain.family else Uncacheable.WRAPPED
        return replace(
            plan,
            stage="compile",
            label=self.label(script.source),
            inputs=tuple(path for path in plan.inputs if path != script.depend_file),
            outputs=(*plan.outputs, script.depend_file),
            need=Need.COORDINATOR if script.is_native else self._cuda_need(script.nvcc),
            pure=True,
            uncacheable=Uncacheable.NATIVE if script.is_native else wrapped,
            toolchain=toolchain,
            source=script.source,
            search=(*script.search, *toolchain.search),
            depend_file=script.depend_file,
            programs=(self._root.environment.cmake,),
            nvcc_flags=f"{nvcc.SEED}={plan.outputs[0]}" if self._lacks_seed(toolchain, script.flags) else "",
            architectures=cuda.architectures(script.flags),
            script_flags=script.flags.replace(";", " "),
        )

    def _lacks_seed(self, toolchain: Toolchain, flags: str) -> bool:
        """nvcc names what has no linkage after an external symbol or, if there is none, its process id."""
        added = nvcc.added_flags(self._root.environment.variables)
        return toolchain.takes_seed and not any("-frandom-seed" in each for each in (flags, *added))

    def _cuda_need(self, driver: str) -> Need:
        """A toolkit that is pinned, or lies in the workspace, travels with the job."""
        is_pinned = self._root.environment.variables.get("CUDACXX", "").startswith(self._root.toolchain)
        return Need.PINNED_CUDA if is_pinned or self._root.files.locate(driver) else Need.CUDA

    def _link(self, plan: Plan, chain: list[shell.Simple]) -> Plan | None:
        line = link_line.parse(chain, plan.outputs, partial(self._arguments, plan.step), plan.step.rule)
        if not line:
            return None
        return replace(
            self._with_split_link(plan, chain, line),
            stage="link",
            pure=line.pure,
            retried=not (line.pure or line.compiles),
            link=line,
            link_ends_at=line.ends[-1],
            uncacheable=self._why_not_cached(line),
        )

    def _with_split_link(self, plan: Plan, chain: list[shell.Simple], line: LinkLine) -> Plan:
        head, command = [simple for simple in chain if simple.end <= line.ends[-1]], plan.argv[2]
        if not line.driver or head == chain:
            return plan
        argv = ("/bin/sh", "-c", command[: line.ends[-1]])
        split_link = self._link(replace(plan, name=f"{plan.name} (link)", argv=argv), head)
        if not split_link or split_link.uncacheable:
            return plan
        for simple in reversed(head):  # Each `cd` stays.
            command = f"{command[: simple.starts[0]]}:{command[simple.end :]}"
        return replace(plan, split_link=split_link, post_build=command)

    def _why_not_cached(self, line: LinkLine) -> Uncacheable | None:
        if line.compiles:
            return Uncacheable.LINKS_A_SOURCE
        if not line.pure:
            return Uncacheable.EXTRA_COMMANDS
        return Uncacheable.APPENDS if line.appends else None

    def _other(self, plan: Plan, chain: list[shell.Simple]) -> Plan:
        """A generator, or a compile that is not understood. A compiler's errors are never retried."""
        words = [posixpath.basename(word) for simple in chain for word in simple.words]
        has_compiler = bool(plan.step.depfile) or any(map(COMPILER.fullmatch, words))
        is_other = any(map(OTHER_COMPILER.fullmatch, words))
        compiles = (is_other or (has_compiler and "-c" in words)) and plan.outputs[0].endswith(
            compile_line.OBJECTS
        )
        scans = len(chain) == 1 and bool(COMPILER.fullmatch(words[0]))
        stage = "compile" if compiles else "codegen"
        return replace(
            plan,
            stage=stage,
            uncacheable=Uncacheable.UNKNOWN if compiles else Uncacheable.SIDE_EFFECTS,
            retried=not (compiles or scans or "ctest" in words or (is_other and "-E" in words)),
            make_jobs=make_line.jobs(chain, self._text),
        )

    def _arguments(self, step: Step, simple: shell.Simple) -> list[str]:
        def read(name: str) -> str | None:
            path = posixpath.normpath(posixpath.join(simple.folder, name))
            own = step.rspfile and path == self._manifest.absolute(step.rspfile)
            return step.rspfile_content if own else self._text(path)

        return compile_line.expand(compile_line.without_launcher(simple.words), read)

    def _text(self, path: str) -> str | None:
        files = self._root.files
        self._plan_inputs.add(files.locate(path))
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
        return self._root.label(path)


def _without_launchers(command: str, chain: list[shell.Simple]) -> str:
    """Each `ccache` before a program gives way to spaces, so that the chain's offsets still hold."""
    for simple in chain if "ccache" in command else ():
        words = compile_line.without_launcher(simple.words)
        if len(words) < len(simple.words) and not words[0].startswith("-"):
            start, end = simple.starts[0], simple.starts[-len(words)]
            command = command[:start] + " " * (end - start) + command[end:]
    return command
