"""Brings the files of a manifest's `install` step up to date, in time that grows with what has changed.

That step runs in every build, and PyTorch's copies ten thousand files. While only the content of some
differs, just their rules run again.
"""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrator.action.model import Action, Mode
from orchestrator.action.observations import Fact
from orchestrator.action.reads import parsed
from orchestrator.engine.engine import Engine
from orchestrator.engine.single import SingleAttempt, count_current, run_single
from orchestrator.ninja.model import Step
from orchestrator.rules import install_script
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace.workspace import Workspace

_FACT = "installed"
_COMMAND = re.compile(r"cd (\S+) && (\S+/cmake) -P cmake_install\.cmake")
_NOTHING = Entry(FOLDER.kind, "nothing")


def forget_installed(workspace: Workspace) -> None:
    workspace.database.put_fact(_FACT, None)


class Reinstall:
    def __init__(self, engine: Engine, manifest: Manifest, step: Step) -> None:
        self._engine = engine
        self._root = engine.root
        self._index = engine.root.workspace.index
        self._database = engine.root.workspace.database
        self.step = step
        self._name = manifest.name(step)

    @classmethod
    def of(cls, engine: Engine, manifest: Manifest, targets: list[str]) -> "Reinstall | None":
        step = manifest.graph.producer("CMakeFiles/install.util") if targets == ["install"] else None
        return cls(engine, manifest, step) if step and _COMMAND.fullmatch(step.command) else None

    def note(self) -> None:
        """Right after the step itself has run, or has come from the cache."""
        record, files = self._database.records.get(self._name), self._root.files
        reads = self._engine.caches.actions.read_set(record.read_set) if record and not record.under else None
        facts = [
            (fact, files.locate(path)) for fact, path in parsed(reads or ()) if path.startswith(files.root)
        ]
        fact: dict[str, Any] = {
            "read": {each: self._content(each) for fact, each in facts if each and fact == Fact.CONTENT},
            "sought": [each for fact, each in facts if each and fact not in (Fact.CONTENT, Fact.NAMES)],
            "listed": [each for fact, each in facts if each and fact == Fact.NAMES],
        }
        self._database.put_fact(_FACT, {**fact, "shape": self._shape(fact)} if reads else None)

    async def run(self) -> bool:
        """Once the steps before it have ended. False if the whole step must run."""
        fact, record = self._database.fact(_FACT), self._database.records.get(self._name)
        if not (fact and record) or fact["shape"] != self._shape(fact):
            return False
        changed = [place for place, content in fact["read"].items() if self._content(place) != content]
        if not changed:
            count_current(self._engine.recorder, "codegen", "install")
        elif script := await in_thread(self._script, changed, fact["read"]):
            forget_installed(self._root.workspace)
            self._database.put_record(self._name, replace(record, key=""))
            self._root.workspace.save()
            causes = [f"`{self._root.label(f'{self._root.path}/{each}')}` changed" for each in changed]
            await run_single(
                self._engine, "codegen", "install", causes, lambda task: self._run(task, script), Mode()
            )
            fact["read"].update((place, self._content(place)) for place in changed)
            self._database.put_fact(_FACT, fact)
        else:
            return False
        self._engine.recorder.stages[self._name] = "codegen"
        return True

    async def _run(self, task: SingleAttempt, script: str) -> None:
        """CMake takes a file for installed if its time is within a second."""
        found = _COMMAND.fullmatch(self.step.command)
        assert found
        (task.scratch / "install.cmake").write_bytes(os.fsencode(script))
        argv = (found[2], "-P", f"{task.scratch_seen_at}/install.cmake")
        action = Action(argv=argv, folder=found[1], name=self._name, variables={"CMAKE_INSTALL_ALWAYS": "1"})
        task.check(await task.run(action), self.step.command, "the project's install rules failed")

    def _script(self, changed: list[str], read: Mapping[str, str]) -> str | None:
        """A file of the same name may be installed over a changed one."""
        found, files = _COMMAND.fullmatch(self.step.command), self._root.files
        assert found
        names = set(map(posixpath.basename, changed))
        paths = [f"{files.root}/{place}" for place in read if posixpath.basename(place) in names]
        script = f"{found[1]}/cmake_install.cmake"
        return install_script.rules_for(script, paths, lambda path: os.fsdecode(files.read(path)))

    def _content(self, place: str) -> str:
        return self._index.entries.get(place, _NOTHING).content

    def _shape(self, fact: Mapping[str, Any]) -> str:
        entries = self._index.entries
        kinds = (entries[each].kind if each in entries else "" for each in (*fact["read"], *fact["sought"]))
        links = (self._content(each) for each in fact["sought"] if each in self._index.symlinks)
        names = (name for folder in fact["listed"] for name in sorted(self._index.children(folder)))
        return digest_text(" ".join(kinds), "\0".join(links), "\0".join(names))
