"""Brings a nested build's manifest up to date, as ninja does before it builds.

Real ninja would also run the project's generators that come first, unseen. So the coordinator decides what
is due, and the stand-in runs just that command in the caller's place, and calls again.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.errors import OrchError
from orchestrator.executors.shims.shim_server import Answer
from orchestrator.ninja.model import Step
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.files import Files

MOST_REGENERATIONS = 16


def never_settles(manifest: Manifest) -> OrchError:
    return OrchError(
        f"{manifest.file} is still out of date after {MOST_REGENERATIONS} regenerations",
        "Have each generator write the files that CMake includes only when their text changes.",
    )


@dataclass(frozen=True)
class Regeneration:
    files: Files
    manifest: Manifest
    done: Sequence[str]  # the tokens of what this call of ninja has run

    def due(self) -> Step | None:
        """By times, since it is the caller that may have changed a script."""
        waiting = (step for step in self.manifest.regenerating if self._token(step) not in self.done)
        return next(filter(self._is_due, waiting), None)

    def made_from(self) -> dict[str, str]:
        """Nothing, if to regenerate has left the manifest as it was."""
        manifest = self.manifest
        if not manifest.regenerating or self._token(manifest.regenerating[-1]) in self.done:
            return {}
        return {path: self.files.digest(path) for path in manifest.generated_inputs()}

    def by(self, step: Step) -> Answer:
        if len(self.done) >= MOST_REGENERATIONS:
            return Answer(1, never_settles(self.manifest).cause)
        return Answer(None, command=step.command, token=self._token(step))

    def _token(self, step: Step) -> str:
        return f"{self.manifest.digest} {step.index}"

    def _is_due(self, step: Step) -> bool:
        manifest, outputs = self.manifest, self.manifest.outputs(step)
        written = self._mtime(manifest.file if manifest.file in outputs else outputs[0])
        times = [
            self._mtime(path)
            for path in manifest.through_phonies(step.inputs)
            if path not in manifest.by_output
        ]
        return bool(step.depfile) or written is None or any(time is None or time > written for time in times)

    def _mtime(self, path: str) -> int | None:
        try:
            return os.stat(self.files.on_disk(self.files.resolve(path))).st_mtime_ns
        except OSError:
            return None
