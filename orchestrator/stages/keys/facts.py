"""What a key is made of. The same facts give its digest and, compared with a last run's, its explanation."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

from orchestrator.execute.toolchain import Toolchain
from orchestrator.stages.lines import shell
from orchestrator.store.digests import digest_text

FORMAT = "orch action 1"
_WORD_SHOWN = 80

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
    reads: tuple[str, ...]
    contents: Sequence[str]  # of the reads
    found: Sequence[str]  # what its searches come upon
    paths: tuple[str, ...]  # the files that it stands on, beside the declared inputs
    names: set[str]  # for a compile: the base names of files whose absence counts too
    newest: int  # the latest mtime among the workspace's files that it read
    volatile: str = ""  # why no result may be reused, if so
    embeds: bool = False

    @cached_property
    def key(self) -> str:
        return digest_text(self.command.digest, *self.reads, *self.contents, *self.found)

    def facts(self) -> Facts:
        """The reads' paths are stored apart. No variable's value is kept, since it may be a secret."""
        command, toolchain = self.command, self.command.toolchain
        return {
            "words": command.words,
            "fingerprint": toolchain.fingerprint if toolchain else "",
            "tools": _checksums(row for row in (toolchain.tools.items() if toolchain else ()) if row[1]),
            "variables": _checksums((name, f"={value}") for name, value in command.variables.values.items()),
            "packages": _checksum(command.variables.packages or ""),
            "files": _checksums(command.files),
            "stamps": _checksums(command.stamps),
            "contents": list(map(_checksum, self.contents)),
            "found": sorted(set(self.found).difference(self.reads)),
        }


def with_reads(facts: Facts, reads: Sequence[str]) -> Facts:
    return {**facts, "reads": dict(zip(reads, facts["contents"], strict=False))}


def differences(old: Facts, new: Facts, label: Callable[[str], str]) -> list[Difference]:
    """Both come from `with_reads`. `label` gives a path as the user knows it."""
    found = list(_of_words(old["words"], new["words"]))
    if old["fingerprint"] != new["fingerprint"]:
        tool = next((path for path, _ in _changes(old["tools"], new["tools"])), "")
        # A flag such as -m32 selects another toolchain, and has been named already.
        found += [Difference(f"the toolchain differs: `{tool}`")] if tool else []
        found = found or [Difference("the compiler's own settings differ")]
    for name, _ in _changes(old["variables"], new["variables"]):
        found.append(Difference(f"the variable `{name}` differs"))
    if old["packages"] != new["packages"]:
        found.append(Difference("the Python packages differ"))
    both = old["reads"].keys() & new["reads"].keys()
    before, after = ({**{path: each["reads"][path] for path in both}, **each["files"]} for each in (old, new))
    changed = dict(_changes(before, after))
    for fact in sorted(set(old["found"]).symmetric_difference(new["found"])):
        path, verb = re.fullmatch(r"(.*?)(?: (holds|is) .*)?", fact, re.DOTALL).groups()  # type: ignore[union-attr]
        if path not in old["reads"].keys() ^ new["reads"].keys():
            changed.setdefault(path, "changed" if verb else "is new" if fact in new["found"] else "is gone")
    for path, _ in _changes(old["stamps"], new["stamps"]):
        changed.setdefault(path, "was remade")
    found += (Difference(f"`{label(path)}` {verb}", path) for path, verb in changed.items())
    return list(dict.fromkeys(found))


def _changes(old: Mapping[str, int], new: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    for name in sorted({name for name, _ in old.items() ^ new.items()}):
        if (before := old.get(name, 0)) != (after := new.get(name, 0)):
            yield name, "is gone" if not after else "changed" if before else "is new"


def _of_words(old: Sequence[str], new: Sequence[str]) -> Iterator[Difference]:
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
            shown = word if len(word) <= _WORD_SHOWN else f"{word[:_WORD_SHOWN]}…"
            yield Difference(f"`{shown}` was {'added' if word in added else 'removed'}")


def _split(words: Sequence[str]) -> Iterable[str]:
    in_shell = words[1:2] and words[1] == "/bin/sh"
    return chain.from_iterable(map(shell.words_of, words)) if in_shell else words


def _name(word: str) -> str:
    """What two values of one option have in common."""
    name, equals, _ = word.partition("=")
    return name + equals if equals else "-O" if re.fullmatch(r"-O\w*", word) else word


def _checksums(pairs: Iterable[tuple[str, str]]) -> dict[str, int]:
    return {name: _checksum(value) for name, value in pairs}


@lru_cache(maxsize=1 << 15)
def _checksum(value: str) -> int:
    return zlib.crc32(os.fsencode(value))
