"""Depfiles, inline and as the real compilers write them."""

import os
import subprocess

import pytest

from orchestrator.compilers.depfile import parse_depfile

AWKWARD = [
    "two  words.h",
    " leading.h",
    "tab\t.h",
    "#hash#.h",
    "dollar$$.h",
    "$(var).h",
    "c:olon.h",
    "colon: space.h",
    "ends:",
    "back\\slash.h",
    "back\\ space.h",
    "back\\\\ twice.h",
    "back\\#hash.h",
    "*;<>|^`&%='.h",
    "é\xa0\u2028.h",
    "latin\udce9.h",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("a.o:\n", []),
        ("a.o: a.c \\\n b.h\\\n\tc.h", ["a.c", "b.h", "c.h"]),
        ("a.o: a.c \\\r\n b.h\r\n\r\nb.h:\r\n", ["a.c", "b.h"]),
        ("a.o a.d \\\n a.gcno: b.h a.h b.h\nb.o: c.h a.h\n", ["b.h", "a.h", "c.h"]),
        ("a.o : a.cu \\\n    b.h\n\nb.h :\n", ["a.cu", "b.h"]),
        ("a.o:\\\n ./x/../b.h b.h\n", ["./x/../b.h", "b.h"]),
        ("c:/a.o: c:/b.h\n", ["c:/b.h"]),
        ("a.o: c\\:/b.h\n", ["c:/b.h"]),
        ("a.o: even\\\\ next.h\n", ["even\\\\", "next.h"]),
        ("# a comment\na.o: b.h\n", ["b.h"]),
    ],
)
def test_prerequisites_come_in_order_once_each_as_spelled(text, expected):
    assert parse_depfile(text) == expected


@pytest.mark.parametrize("text", ["a.o b.h\n", "a.o: b.h\n c.h\n", ": b.h\n", "a.o: b\0.h\n"])
def test_text_that_is_no_rule_is_refused(text):
    with pytest.raises(ValueError, match="depfile"):
        parse_depfile(text)


def dependencies(folder, source, headers, *command):
    for number, name in enumerate(headers):
        (folder / name).write_text(f"int v{number};\n")
    (folder / source).write_bytes(os.fsencode("".join(f'#include "{name}"\n' for name in headers)))
    subprocess.run([*command, "-MF", "out.d", source], cwd=folder, check=True)
    return parse_depfile(os.fsdecode((folder / "out.d").read_bytes()))


@pytest.mark.parametrize("flags", [[], ["-MP"], ["-MQ", "x: y$.o", "-MT", "second.o"]])
def test_every_name_survives_gcc(tmp_path, flags):
    assert dependencies(tmp_path, "a b.c", AWKWARD, "gcc", "-MM", *flags) == ["a b.c", *AWKWARD]


def test_every_system_header_that_gcc_lists_exists(tmp_path):
    found = dependencies(tmp_path, "a.cc", [], "g++", "-M", "-MP", "-include", "iostream")
    assert len(found) > 100
    assert all((tmp_path / name).is_file() for name in found)
