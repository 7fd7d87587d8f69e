"""The action key: the one answer to "is it current?" and "is it cached?".

A key is the digest of a command and of the present value of each of its reads. So a result may be used
wherever its reads give the key that they gave when it was made.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from orchestrator.action.observations import Observed, checksum, checksums_of
from orchestrator.compilers.toolchain import Toolchain
from orchestrator.store.actions import Run
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING, ReadSet
from orchestrator.wire.mask import Mask
from orchestrator.wire.messages import Environment

FORMAT = "orch action 4"
# These differ between users, and reach a compiler through its command line, its fingerprint or not at all.
_NOT_FOR_COMPILERS = re.compile(
    r"PATH|CC|CXX|CUDACXX|(C|CXX|CPP|CUDA|LD|ASM|F|MAKE)FLAGS|VIRTUAL_ENV|CONDA_PREFIX|(?i:\w+_proxy)|MAX_JOBS|"
    r"(PYTHON|NINJA|CMAKE_|SKBUILD_|_?PIP_|_PYPROJECT_)\w*|SSL_CERT_\w+|\w+_CA_BUNDLE|GIT_SSL_CAINFO"
)
_OPTION = re.compile(r"(USE|BUILD|WITH)_\w+|TORCH_CUDA_ARCH_LIST")
_OTHER_HARDWARE = "the machine's processor, memory, GPUs or kernel differ"


@dataclass(frozen=True)
class Variables:
    """The part of an environment that a command may read. No trace shows which it did."""

    values: Mapping[str, str]
    packages: str | None = None

    @classmethod
    def of(cls, environment: Environment) -> "Variables":
        return cls(environment.variables, environment.packages)

    @classmethod
    def for_wrappers(cls, environment: Environment) -> "Variables":
        pairs = environment.variables.items()
        return cls({name: value for name, value in pairs if not _NOT_FOR_COMPILERS.fullmatch(name)})

    @classmethod
    def for_compilers(cls, environment: Environment) -> "Variables":
        """No compiler reads a project's options, though a script around one might."""
        pairs, withheld = cls.for_wrappers(environment).values.items(), environment.for_scripts
        return cls(
            {name: value for name, value in pairs if not (_OPTION.fullmatch(name) or name in withheld)}
        )

    @cached_property
    def digest(self) -> str:
        pairs = [f"{name}={value}" for name, value in sorted(self.values.items())]
        return digest_text(*pairs) if self.packages is None else digest_text(*pairs, self.packages)


@dataclass(frozen=True)
class Command:
    """The part of a key that is known before the step has ever run."""

    words: tuple[str, ...]
    variables: Variables
    toolchain: Toolchain | None = None
    files: Sequence[tuple[str, str]] = ()  # declared or named, with their content
    settings: Mapping[str, str] = field(default_factory=dict)  # anything else, by what to say if it differs

    def with_hardware(self, hardware: str) -> "Command":
        return replace(self, settings={**self.settings, _OTHER_HARDWARE: hardware})

    @cached_property
    def digest(self) -> str:
        fingerprint = self.toolchain.fingerprint if self.toolchain else ""
        pairs = chain(*self.files, *self.settings.items())
        return digest_text(FORMAT, *self.words, "", fingerprint, self.variables.digest, *pairs)


@dataclass(frozen=True)
class Key:
    command: Command
    reads: ReadSet = NOTHING
    observed: Observed = field(default_factory=Observed)

    @cached_property
    def digest(self) -> str:
        return digest_text(self.command.digest, self.observed.digest)

    def as_run(self, mask: Mask, seconds: float = 0) -> Run:
        """What `explain` compares. It keeps no credential, and no variable's value, which may be one."""
        command, toolchain = self.command, self.command.toolchain
        facts: dict[str, Any] = {
            "words": [mask.word(word) for word in command.words],
            "unmasked": checksum("\0".join(command.words)),
            "fingerprint": toolchain.fingerprint if toolchain else "",
            "tools": _checksums(row for row in (toolchain.tools.items() if toolchain else ()) if row[1]),
            "variables": _checksums((name, f"={value}") for name, value in command.variables.values.items()),
            "packages": checksum(command.variables.packages or ""),
            "files": _checksums(command.files),
            "settings": _checksums(command.settings.items()),
            "found": self.observed.found,
        }
        return Run(self.reads, checksums_of(self.observed.contents), seconds, facts)


def _checksums(pairs: Iterable[tuple[str, str]]) -> dict[str, int]:
    return {name: checksum(value) for name, value in pairs}
