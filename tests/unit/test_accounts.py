"""What a build stores of each step comes back whole."""

from orchestrator.observe import accounts
from orchestrator.observe.accounts import StepReport


def test_lines_come_back_as_they_were_stored():
    lines = [
        StepReport("a.cu", "compile", "build/a.o", True, "current"),
        StepReport(
            "b.c", "compile", "build/b.o", False, "current", 0.5, 0, ["`b.h` changed"], ["`b.h` changed"]
        ),
        StepReport("c.c", "compile", "build/c.o", False, accounts.ACTION_CACHE, 0, 2.5, [], [], "0" * 64),
    ]
    assert accounts.decode(accounts.encode(lines)) == lines
