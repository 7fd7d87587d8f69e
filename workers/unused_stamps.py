"""Finds the stamps in a compile's headers that its result does not depend on."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from orchestrator.compilers import lexical
from orchestrator.compilers.lexical import Scanner
from orchestrator.sandbox.files import Files
from orchestrator.store.digests import digest_bytes

_MOST_NAMES = 16  # for one compile
_REMEMBERED = 500_000  # pairs of a name and a file


class UnusedStamps:
    """One serves all of a worker's jobs."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._lacking: dict[str, set[str]] = defaultdict(set)  # by name, the digests of files without it

    def of(
        self, files: Files, paths: Sequence[str], said: str, preprocessed: Callable[[], bytes]
    ) -> tuple[str, ...]:
        """`said` is the command and its messages. The preprocessed text names each macro that was expanded.

        That does not show a second definition, which is an error only once the two strings differ, or a use
        in a pragma. So no other text may have the name either.
        """
        digests = files.digests(paths := list(dict.fromkeys(paths)))
        read = {digest: path for path, digest in zip(paths, digests, strict=True) if digest}
        marks = self._scanner.marks_of_all(files, [*read.values()], [*read])
        names = {
            name
            for (digest, path), each in zip(read.items(), marks, strict=True)
            if each.stamps and files.locate(path) and digests.count(digest) == 1
            if f"{os.path.basename(path)}:" not in said
            for name, _ in each.stamps.strings
            if name not in said
        }
        if not (names and (text := preprocessed())):
            return ()
        if sum(map(len, self._lacking.values())) > _REMEMBERED:
            self._lacking.clear()
        unexpanded = (name for name in sorted(names)[:_MOST_NAMES] if name.encode() not in text)
        return tuple(name for name in unexpanded if self._stands_once(files, read, name))

    def _stands_once(self, files: Files, read: Mapping[str, str], name: str) -> bool:
        total, lacking = 0, self._lacking[name]
        for digest in read.keys() - lacking:
            try:
                text = files.read(read[digest])
            except OSError:
                return False
            total += (count := lexical.count_of(name, text))
            if total > 1 or digest_bytes(text) != digest:
                return False
            if not count:
                lacking.add(digest)
        return True
