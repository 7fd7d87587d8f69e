"""Changes the paths in the notes that a compiler writes for gcov, so that it finds the sources."""

import os
import re
import struct
from collections.abc import Callable

_MAGIC = b"oncg"  # little-endian
_WITH_PATHS = (0x01000000, 0x01450000)  # the tags of a function and of its lines


def with_paths(notes: bytes, start: str, local: Callable[[str], str]) -> bytes:
    """`local` replaces each path below the folder `start`. Notes of an unknown form stay as they are."""
    version = re.fullmatch(rb"([A-Z])(\d)..", notes[4:8][::-1], re.DOTALL)
    if not notes.startswith(_MAGIC):
        return notes
    major = 10 * (version[1][0] - ord("A")) + int(version[2]) if version else 4
    unit = 1 if major >= 12 else 4  # of every length
    paths = re.compile(rb"(....)(" + re.escape(os.fsencode(start)) + rb"/[^\0]*)(\0{1,%d})" % unit, re.DOTALL)

    def replaced(found: re.Match[bytes]) -> bytes:
        size, text = unit * int.from_bytes(found[1], "little"), os.fsencode(local(os.fsdecode(found[2])))
        if not len(found[2]) < size <= len(found[2] + found[3]):
            return found[0]
        text += bytes(unit - len(text) % unit)
        return struct.pack("<I", len(text) // unit) + text + (found[2] + found[3])[size:]

    at = 16 if major >= 12 else 12
    if major >= 9:  # The folder of the compile.
        at += 4 + unit * int.from_bytes(notes[at : at + 4], "little")
    at += 4 if major >= 8 else 0
    pieces = [paths.sub(replaced, notes[:at])]
    while at + 8 <= len(notes):
        tag, length = struct.unpack_from("<II", notes, at)
        record = notes[at + 8 : (at := at + 8 + unit * length)]
        record = paths.sub(replaced, record) if tag in _WITH_PATHS else record
        pieces += [struct.pack("<II", tag, len(record) // unit), record]
    return b"".join([*pieces, notes[at:]])
