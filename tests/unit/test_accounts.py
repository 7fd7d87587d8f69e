"""What a build stores of each step comes back whole."""

from orchestrator.observe import accounts
from orchestrator.observe.accounts import Line


def test_lines_come_back_as_they_were_stored():
    lines = [
        Line("a.cu", "compile", "build/a.o", True, "current"),
        Line("b.c", "compile", "build/b.o", False, "current", 0.5, 0, ["`b.h` changed"], ["`b.h` changed"]),
        Line("c.c", "compile", "build/c.o", False, accounts.ACTION_CACHE, 0, 2.5, [], [], "0" * 64),
    ]
    assert accounts.decode(accounts.encode(lines)) == lines
