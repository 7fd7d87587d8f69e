import pytest

from orchestrator.sandbox.symptoms import starved


@pytest.mark.parametrize(
    "output",
    [
        "g++: fatal error: Killed signal terminated program cc1plus\ncompilation terminated.",
        "x86_64-linux-gnu-gcc-12: internal compiler error: Killed (program cc1)",
        "clang++: error: unable to execute command: Killed",
        "collect2: fatal error: ld terminated with signal 9 [Killed]",
        "a.cu: warning: unused\nnvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "cc1plus: out of memory allocating 65536 bytes after a total of 1 bytes",
        "Killed\n",
        "cicc terminated (signal: 9)sccache: Compiler killed by signal 9\n",
        "\x1b[01m\x1b[Kg++:\x1b[m \x1b[01;31mfatal error: \x1b[m\x1b[KKilled signal terminated program",
    ],
)
def test_a_child_killed_under_a_driver_is_known_by_the_drivers_words(output):
    assert starved(1, output)
    assert not starved(0, output)


@pytest.mark.parametrize(
    "output",
    [
        'a.c:1:2: error: #error g++: fatal error: Killed signal terminated program\n    1 | puts("Killed");',
        "g++: internal compiler error: Segmentation fault signal terminated program cc1plus",
    ],
)
def test_a_source_that_quotes_such_words_has_a_compile_error(output):
    assert not starved(1, output)
