"""Compares two runs' keys, and names the observations that no longer hold."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from orchestrator.action.observations import Fact, differing
from orchestrator.action.reads import parsed
from orchestrator.credentials import masked
from orchestrator.ninja import shell
from orchestrator.store.actions import Run

_WORD_SHOWN = 80
_OPTION_NAME = re.compile(r"-[ILB]|-i(?:system|quote|nclude)|-[\w+-]+=?")


class Difference(NamedTuple):
    text: str
    path: str = ""  # the file that it is about


def differences(last: Run, now: Run, label: Callable[[str], str], is_own: bool = True) -> list[Difference]:
    """`label` gives a path as the user knows it. Unless the last run `is_own`, its values stay hidden."""
    old, new = last.facts, now.facts
    found = list(_of_words(old["words"], new["words"], is_own))
    if not found and old["unmasked"] != new["unmasked"]:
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
    found += (Difference(text) for text, _ in _changes(old["settings"], new["settings"]))
    reads = sorted(
        zip(parsed(changed), changed.values(), strict=True), key=lambda row: row[0][0] == Fact.NAMES
    )
    of_files = {path for (fact, path), _ in reads if fact != Fact.ORDER}
    found += (
        Difference(_of_read(fact, label(path), verb), path)
        for (fact, path), verb in reads
        if fact != Fact.ORDER or not of_files
    )
    return list(dict.fromkeys(found))


def _of_read(fact: str, name: str, verb: str) -> str:
    match fact, verb:
        case Fact.GIT, _:
            return "git's refs changed" if name else "git's refs, index or dirty state changed"
        case Fact.ANSWER, _:
            return f"the answer to `git {name.partition(' --no-pager ')[2]}` changed"
        case Fact.PROGRAM, _:
            return f"the `{name}` on PATH {verb}"
        case Fact.ORDER, _:
            return f"`{name}` is newer or older than before, among the files that make compared"
        case Fact.NAMES, "changed":
            return f"the names in `{name}/` changed"
        case Fact.SIZE, "changed":
            return f"the size, time or kind of `{name}` changed"
    return f"`{name}` {verb}"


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
