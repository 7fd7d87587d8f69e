"""CMake's compile_commands.json, with paths that an editor can open, and with no credential."""

import json
import re
import shlex
from functools import partial

from orchestrator.ninja import shell
from orchestrator.wire.mask import Mask
from orchestrator.workspace.execution_root import ExecutionRoot

_FACT = "masked compile commands"
_NEEDS_NO_QUOTES = re.compile(r"[\w./:@+-]*", re.ASCII)


def store(root: ExecutionRoot, mask: Mask) -> str:
    """Its blob's digest; empty if there is none."""
    path = f"{root.build_folder}/compile_commands.json"
    if not (digest := root.files.digest(path)):
        return ""
    blobs, database = root.workspace.blobs, root.workspace.database
    source, result = database.fact(_FACT, ("", ""))
    if source != digest or blobs.find_missing([result]):
        text = root.files.read(path).decode(errors="replace")
        roots = ":".join(f"{root.path}/{name}" for name in ("src", "build", "python", "toolchain"))
        is_plain = _NEEDS_NO_QUOTES.fullmatch(root.for_user(roots)) and "$$" not in text
        is_plain = is_plain and not any(map(partial(_has_credential, mask), set(text.split())))
        result = blobs.put((root.for_user(text) if is_plain else _requoted(root, mask, text)).encode())
        database.put_fact(_FACT, (digest, result))
    return str(result)


def _has_credential(mask: Mask, word: str) -> bool:
    return word.lstrip("\\\"'").startswith("-") and mask.word(word) != word


def _requoted(root: ExecutionRoot, mask: Mask, text: str) -> str:
    rows = json.loads(text)
    for row in rows:
        words = shell.words_of(row["command"].replace("\\$$", "\\$"))
        row["command"] = shlex.join(root.for_user(mask.word(word) if "=" in word else word) for word in words)
        row.update({key: root.for_user(row[key]) for key in ("directory", "file", "output") if key in row})
    return json.dumps(rows, indent=1)
