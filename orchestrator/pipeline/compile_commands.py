"""CMake's compile_commands.json, with paths that an editor can open, and with no credential."""

import json
import re
import shlex
from functools import partial

from orchestrator.context import Context
from orchestrator.rules import shell

_FACT = "masked compile commands"
_NEEDS_NO_QUOTES = re.compile(r"[\w./:@+-]*", re.ASCII)


def store(context: Context) -> str:
    """Its blob's digest; empty if there is none."""
    path = f"{context.build_folder}/compile_commands.json"
    if not (digest := context.files.digest(path)):
        return ""
    blobs, database = context.workspace.blobs, context.workspace.database
    source, result = database.fact(_FACT, ("", ""))
    if source != digest or blobs.find_missing([result]):
        text = context.files.read(path).decode(errors="replace")
        roots = ":".join(f"{context.root}/{name}" for name in ("src", "build", "python", "toolchain"))
        is_plain = _NEEDS_NO_QUOTES.fullmatch(context.for_user(roots)) and "$$" not in text
        is_plain = is_plain and not any(map(partial(_has_credential, context), set(text.split())))
        result = blobs.put((context.for_user(text) if is_plain else _requoted(context, text)).encode())
        database.put_fact(_FACT, (digest, result))
    return str(result)


def _has_credential(context: Context, word: str) -> bool:
    return word.lstrip("\\\"'").startswith("-") and context.recorder.mask.word(word) != word


def _requoted(context: Context, text: str) -> str:
    rows = json.loads(text)
    for row in rows:
        words = shell.words_of(row["command"].replace("\\$$", "\\$"))
        row["command"] = shlex.join(
            context.for_user(context.recorder.mask.word(word) if "=" in word else word) for word in words
        )
        row.update({key: context.for_user(row[key]) for key in ("directory", "file", "output") if key in row})
    return json.dumps(rows, indent=1)
