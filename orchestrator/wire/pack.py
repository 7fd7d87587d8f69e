"""The blob that carries history: one line of JSON, then a git pack, which may be thin."""

import json
from dataclasses import asdict, dataclass
from typing import IO

from orchestrator.errors import UsageError
from orchestrator.wire.git_rules import OBJECT_ID

FORMAT = 1
MAX_HEADER = 64 << 20


@dataclass(frozen=True)
class PackHeader:
    """What the receiver needs to prove that the pack leaves no hole in the history."""

    tips: tuple[str, ...]  # what the pack delivers
    bases: tuple[str, ...]  # what the store is said to have already
    shallow: tuple[str, ...]  # commits whose parents are left out
    partial: bool  # trees and blobs may be left out

    def write(self, file: IO[bytes]) -> None:
        file.write(json.dumps({"format": FORMAT, **asdict(self)}).encode() + b"\n")

    @classmethod
    def read(cls, file: IO[bytes]) -> "PackHeader":
        try:
            document = json.loads(file.readline(MAX_HEADER))
            if document["format"] != FORMAT:
                raise ValueError(f"its format is not {FORMAT}")
            tips, bases, shallow = (tuple(document[key]) for key in ("tips", "bases", "shallow"))
            if not tips or not all(map(OBJECT_ID.fullmatch, tips + bases + shallow)):
                raise ValueError("its header does not list object ids")
            return cls(tips, bases, shallow, bool(document["partial"]))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UsageError(
                f"the uploaded git history is malformed: {error}",
                "Use the same version of orch on the client and the coordinator.",
            ) from error
