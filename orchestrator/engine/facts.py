"""What a key is made of. The same facts give its digest and, compared with a last run's, its explanation."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from orchestrator.action.observations import Fact, Observed, checksum, checksums_of, differing
from orchestrator.compilers.toolchain import Toolchain
from orchestrator.credentials import masked
from orchestrator.rules import shell
from orchestrator.store.actions import Run
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING, ReadSet
from orchestrator.wire.mask import Mask

FORMAT = "orch action 2"
_WORD_SHOWN = 80
_OPTION_NAME = re.compile(r"-[ILB]|-i(?:system|quote|nclude)|-[\w+-]+=?")

Facts = dict[str, Any]  # as JSON, with a checksum for each value; 0 stands for none


class Difference(NamedTuple):
    text: str
    path: str = ""  # the file that it is about


@dataclass(frozen=True)
class Variables:
    values: Mapping[str, str]
    packages: str | None = None

    @cached_property
    def digest(self) -> str:
        pairs = (f"{name}={value}" for name, value in sorted(self.values.items()))
        return digest_text(*pairs, *[self.packages or ""] * (self.packages is not None))


@dataclass(frozen=True)
class Command:
    """The part of a key that is known before the step has ever run."""

    words: tuple[str, ...]
    toolchain: Toolchain | None
    variables: Variables
    files: Sequence[tuple[str, str]]  # declared or named, with their content
    stamps: Sequence[tuple[str, str]]

    @cached_property
    def digest(self) -> str:
        fingerprint = self.toolchain.fingerprint if self.toolchain else ""
        pairs = chain(*self.files, *self.stamps)
        return digest_text(FORMAT, *self.words, "", fingerprint, self.variables.digest, *pairs)


@dataclass(frozen=True)
class Action:
    command: Command
    reads: ReadSet = NOTHING
    observed: Observed = field(default_factory=Observed)

    @cached_property
    def key(self) -> str:
        return digest_text(self.command.digest, self.observed.digest)

    def as_run(self, mask: Mask, seconds: float = 0) -> Run:
        return Run(self.reads, checksums_of(self.observed.contents), seconds, self._facts(mask))

    def _facts(self, mask: Mask) -> Facts:
        """No credential is kept, and no variable's value, which may be one."""
        command, toolchain = self.command, self.command.toolchain
        return {
            "words": [mask.word(word) for word in command.words],
            "unmasked": checksum("\0".join(command.words)),
            "fingerprint": toolchain.fingerprint if toolchain else "",
            "tools": _checksums(row for row in (toolchain.tools.items() if toolchain else ()) if row[1]),
            "variables": _checksums((name, f"={value}") for name, value in command.variables.values.items()),
            "packages": checksum(command.variables.packages or ""),
            "files": _checksums(command.files),
            "stamps": _checksums(command.stamps),
            "found": self.observed.found,
        }


def differences(last: Run, now: Run, label: Callable[[str], str], is_own: bool = True) -> list[Difference]:
    """`label` gives a path as the user knows it. Unless the last run `is_own`, its values stay hidden."""
    old, new = last.facts, now.facts
    found = list(_of_words(old["words"], new["words"], is_own))
    if not found and old.get("unmasked", new["unmasked"]) != new["unmasked"]:
        found = [Difference("a credential in its command differs")]
    if old["fingerprint"] != new["fingerprint"]:
        tool = next((path for path, _ in _changes(old["tools"], new["tools"])), "")
        # A flag such as -m32 selects another toolchain, and has been named already.
        found += [Difference(f"the toolchain differs: `{tool}`")] if tool else []
        found = found or [Difference("the compiler's own settings differ")]
    for name, _ in _changes(old["variables"], new["variables"]):
        found.append(Difference(f"the variable `{name}` differs"))
    if old["packages"] != new["packages"]:
        found.append(Difference("the Python packages differ"))
    old_reads, new_reads = differing(last.reads.groups, last.checksums, now.reads.groups, now.checksums)
    both = old_reads.keys() & new_reads.keys()
    before = {path: old_reads[path] for path in both} | old["files"]
    changed = dict(_changes(before, {path: new_reads[path] for path in both} | new["files"]))
    old_found, new_found = (set(map(tuple, each["found"])) for each in (old, new))
    for path, fact, value in sorted(old_found ^ new_found):
        if (path in old_reads) == (path in new_reads):
            came = "is new" if (path, fact, value) in new_found else "is gone"
            changed.setdefault(path, came if fact == Fact.PRESENT else "changed")
    for path, _ in _changes(old["stamps"], new["stamps"]):
        changed.setdefault(path, "was remade")
    found += (Difference(f"`{label(path)}` {verb}", path) for path, verb in changed.items())
    return list(dict.fromkeys(found))


def _changes(old: Mapping[str, int], new: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    for name in sorted({name for name, _ in old.items() ^ new.items()}):
        if (before := old.get(name, 0)) != (after := new.get(name, 0)):
            yield name, "is gone" if not after else "changed" if before else "is new"


def _of_words(old: Sequence[str], new: Sequence[str], is_own: bool) -> Iterator[Difference]:
    if list(old) == list(new):
        return
    before, after = (Counter(_split(words)) for words in (old, new))
    gone, added = before - after, after - before
    if not gone and not added:
        yield Difference("the order of its arguments differs")
    redefined = {_name(word) for word in gone} & {_name(word) for word in added}
    for word in chain(added, gone):
        if _name(word) in redefined:
            yield Difference(f"`{_name(word)[:_WORD_SHOWN]}…` differs")
        elif not word.endswith((".o", ".obj")):  # Those are told of as files.
            shown = masked(word) if is_own or word in added else _without_value(word)
            shown = shown if len(shown) <= _WORD_SHOWN else f"{shown[:_WORD_SHOWN]}…"
            yield Difference(f"`{shown}` was {'added' if word in added else 'removed'}")


def _without_value(word: str) -> str:
    """An option's name, and nothing of a path or of any other argument."""
    name = option[0] if (option := _OPTION_NAME.match(word)) else ""
    return word if name == word else f"{name}…"


def _split(words: Sequence[str]) -> Iterable[str]:
    in_shell = words[1:2] and words[1] == "/bin/sh"
    return chain.from_iterable(map(shell.words_of, words)) if in_shell else words


def _name(word: str) -> str:
    """What two values of one option have in common."""
    name, equals, _ = word.partition("=")
    return name + equals if equals else "-O" if re.fullmatch(r"-O\w*", word) else word


def _checksums(pairs: Iterable[tuple[str, str]]) -> dict[str, int]:
    return {name: checksum(value) for name, value in pairs}
