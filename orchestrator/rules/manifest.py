"""A build.ninja as it applies to a workspace: absolute paths, and who depends on whom."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from weakref import WeakValueDictionary

from orchestrator.ninja.model import Step
from orchestrator.ninja.parser import parse
from orchestrator.sandbox.files import Files
from orchestrator.store.digests import digest_bytes, digest_text
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.workspace import Workspace

NAME = "build.ninja"
_FEW = 4


class Manifest:
    def __init__(self, files: Files, folder: str, file: str = NAME) -> None:
        self.folder = folder
        place = files.locate(self.absolute(file))
        self.scope = "" if place == f"build/{NAME}" else place
        self._prefix = f"{self.scope}//" if self.scope else ""
        self.sources: dict[str, str] = {}  # the files that it was read from, with their digests
        self.graph = parse(file, partial(self._read, files))
        self.steps = self.graph.steps
        self.file = self.absolute(file)
        self.digest = digest_text(*self.sources.values())
        writer = self.graph.producer(file)
        self.configure_inputs = [self.absolute(path) for path in writer.inputs] if writer else []
        before = [step for step in self.graph.closure([file] if writer else []) if not step.phony]
        # The steps with which ninja would bring the manifest up to date. They are no part of a build.
        self.regenerating = [step for step in before if step is writer or step.is_generator]
        self._regenerating = {step.index for step in self.regenerating}
        # Those that come before them are: a generator may write a file that CMake includes.
        self._first = [step.outputs[0] for step in before if step.index not in self._regenerating]
        self.needs = [
            () if self.is_inert(step) and not step.phony else self.graph.needs(step) for step in self.steps
        ]
        self.by_name = {self.name(step): step for step in self.steps if not self.is_inert(step)}
        self.by_output = {
            self.absolute(path): step for step in self.by_name.values() for path in step.outputs
        }
        self._upstream: dict[int, set[int]] = {}

    def _read(self, files: Files, name: str) -> str:
        data = files.read(self.absolute(name))
        self.sources[self.absolute(name)] = digest_bytes(data)
        return os.fsdecode(data)

    def is_in(self, files: Files) -> bool:
        return all(files.digest(path) == digest for path, digest in self.sources.items())

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))

    def name(self, step: Step) -> str:
        """Unique in the workspace."""
        return self._prefix + step.outputs[0]

    def closure(self, targets: Sequence[str]) -> list[Step]:
        """What ninja would build for these targets, or for none."""
        return self.graph.closure([*self._first, *(targets or self.graph.defaults)])

    def to_build(self, targets: Sequence[str]) -> list[str]:
        """Installing and testing are Orch's own stages. Both need all that the project builds."""
        return ["all" if name == "install" or self.is_ctest(name) else name for name in targets]

    def is_ctest(self, target: str) -> bool:
        """A project that enables no testing may have a target of its own by that name."""
        step = self.graph.producer("CMakeFiles/test.util") if target == "test" else None
        return bool(step and re.search(r"/ctest\b", step.command))

    def first_steps(self) -> set[int]:
        """Those that must end before the manifest is known to be up to date."""
        return {step.index for step in self.graph.closure(self._first)}

    def generated_inputs(self) -> list[str]:
        """The files that it was made from, and that its own steps write."""
        return [path for path in self.configure_inputs if path in self.by_output]

    def outdated(self, workspace: Workspace) -> list[str]:
        """Its steps of earlier builds that have left it, or have another command now."""
        records, steps = workspace.database.records, self.by_name
        return [
            name
            for name in {*records, *map(workspace.index.writer, workspace.index.owners)} - {""}
            if scope_of(name) == self.scope
            if name not in steps
            or (name in records and records[name].command != digest_text(steps[name].command))
        ]

    @cached_property
    def has_cuda(self) -> bool:
        return any(
            "cuda_compile" in step.rule.lower() or any(path.endswith(".cu") for path in step.inputs)
            for step in self.by_name.values()
        )

    def may_nest(self) -> bool:
        """Whether it has a step that may call ninja for another project."""
        custom = (step for step in self.by_name.values() if step.rule == "CUSTOM_COMMAND")
        builds = (
            step for step in custom if step.outputs[0].endswith("-build") or " --build " in step.command
        )
        return any(not re.search(r"[ /]g?make ", step.command) for step in builds)

    def is_inert(self, step: Step) -> bool:
        return step.phony or step.index in self._regenerating

    def outputs(self, step: Step) -> list[str]:
        """Absolute, each once: CMake names a custom command's output twice."""
        return list(dict.fromkeys(map(self.absolute, step.outputs)))

    def through_phonies(self, paths: Iterable[str]) -> list[str]:
        """The paths, absolute, with each alias replaced by the inputs that it stands for."""
        found = []
        seen = set()
        pending = list(paths)[::-1]
        while pending:
            if (path := pending.pop()) not in seen:
                seen.add(path)
                producer = self.graph.producer(path)
                if producer and producer.phony and (producer.inputs or producer.order_only):
                    pending += producer.inputs[::-1]
                else:
                    found.append(self.absolute(path))
        return list(dict.fromkeys(found))

    def follows(self, step: int, earlier: int) -> bool:
        """Whether the manifest makes `step` wait for `earlier`."""
        if len(self.needs[step]) > _FEW:  # a link, which is asked about each of its objects
            return earlier in self._all_needs(step)
        # Compiles of one target share one order-only alias, so the walk is remembered for that, not for each.
        return any(need == earlier or earlier in self._all_needs(need) for need in self.needs[step])

    def _all_needs(self, step: int) -> set[int]:
        if not self.needs[step]:
            return set()
        if step not in self._upstream:
            if len(self._upstream) >= 256:
                self._upstream.clear()
            self._upstream[step] = upstream(self.needs, {}, step)
        return self._upstream[step]


class NoManifest(Manifest):
    """For the compiles that a command asks for. They all stand in the place of its one step."""

    def _read(self, files: Files, name: str) -> str:
        return "rule call\n  command = :\nbuild <call>: call\n"


class Manifests:
    """Checkouts of one project have the same manifest, and share it for as long as any holds it."""

    def __init__(self) -> None:
        self._in_use: WeakValueDictionary[tuple[str, ...], Manifest] = WeakValueDictionary()

    def load(self, files: Files, folder: str, file: str = NAME) -> Manifest:
        path = posixpath.normpath(posixpath.join(folder, file))
        key = (folder, file, files.locate(path), files.digest(path))
        if not ((manifest := self._in_use.get(key)) and manifest.is_in(files)):
            manifest = self._in_use[key] = Manifest(files, folder, file)
        return manifest


def upstream(needs: Sequence[Sequence[int]], added: dict[int, set[int]], step: int) -> set[int]:
    """All that a step waits for, by the manifest and by `added` edges."""
    found: set[int] = set()
    pending = [step]
    while pending:
        current = pending.pop()
        fresh = {*needs[current], *added.get(current, ())} - found
        found |= fresh
        pending += fresh
    return found
