"""Decides when a build uses the packages of the submitting shell's Python, in place of new ones."""

import os
import re
from dataclasses import replace

from orchestrator.config.mentions import Mentions
from orchestrator.config.resolved import Config
from orchestrator.errors import UsageError
from orchestrator.host import python
from orchestrator.wire.messages import Borrowed

# An extension links against these, and then works only with that very copy. Each has its distributions.
_FRAMEWORKS = {
    "torch": ("torch",),
    "paddle": ("paddlepaddle", "paddlepaddle-gpu"),
    "tensorflow": ("tensorflow", "tensorflow-cpu"),
}


def borrow(
    config: Config, mentions: Mentions, no_build_isolation: bool, remote: bool
) -> tuple[Config, Borrowed | None, str]:
    """The config with what is left to install, what it borrows, and a line for the user."""
    if no_build_isolation and (remote or config.python):
        why = "a remote cluster cannot see" if remote else "the config's `python` would replace"
        raise UsageError(
            f"--no-build-isolation needs this shell's Python, which {why}",
            "Name the packages in `requires` in orch.toml instead.",
        )
    own = set(map(_name, config.requires)) - set(map(_name, config.backend_requires))
    asked = set(map(_name, config.backend_requires)).union(
        *[_FRAMEWORKS.get(each, ()) for each in mentions.imports]
    )
    wanted = {name for names in _FRAMEWORKS.values() for name in names if name in asked - own}
    if remote or config.python or not (wanted or no_build_isolation):
        return config, None, ""
    if not (active := python.active(os.environ.get("PATH", os.defpath))):
        if no_build_isolation:
            raise UsageError(
                "--no-build-isolation needs a Python on PATH", "Activate the environment to use."
            )
        return config, None, ""
    installed = {_name(name): version for name, version in active.distributions()}
    frameworks = tuple(sorted(wanted & installed.keys()))
    if not (frameworks or no_build_isolation):
        return config, None, ""
    had = (each for each in config.backend_requires if no_build_isolation or _name(each) in frameworks)
    spared = set(had) - {"build"}
    config = replace(config, requires=tuple(each for each in config.requires if each not in spared))
    folders = tuple(folder for folder in active.folders if folder.endswith("-packages"))
    what = ", ".join(f"{name} {installed[name]}" for name in frameworks) or "the packages"
    borrowed = Borrowed(folders, frameworks, active.packages, (active.prefix, *active.folders))
    return config, borrowed, f"Building against {what} in {active.prefix}."


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()
