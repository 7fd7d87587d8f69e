"""Which strings of a header count as stamps."""

import pytest

from orchestrator.compilers.lexical import count_of, scan

ID = "4b86034"


def digest(text, unused=("ID",)):
    return scan(text.encode()).stamps.digest_without(unused)


@pytest.mark.parametrize("line", ['#define ID "{}"', ' #\tdefine  ID "main, v1.2-3-g{}-dirty (x)" \r'])
def test_only_the_unused_string_may_differ(line):
    text = f'{line}\n#define OTHER "0123456"\nint x;\n'
    first = text.format(ID)
    assert digest(first) == digest(text.format("0123456789abcdef"))
    assert digest(first, ["OTHER"]) != digest(text.format("0123456789abcdef"), ["OTHER"])
    for old, new in (("0123456", "1234567"), ("ID", "NAME"), ("int x", "int y"), ("\nint", "\n\nint")):
        assert digest(first) != digest(first.replace(old, new), ["ID", "NAME"])


@pytest.mark.parametrize(
    "text",
    [
        '#define ID "1.21.0"',
        f'#define ID "{ID}" + 1',
        f'#define ID(x) "{ID}"',
        f'#define ID "{ID}\\"',
        f'#define ID "{ID}??/"',
        f'#define ID "{ID} é"',
        f'#define ID "{ID}{" " * 2000}"',
        f'/*\n#define ID "{ID} */ int x; /*"\n*/',
        f'auto text = R"(\n#define ID "{ID}"\n)";',
        f'#define OUTER \\\n#define ID "{ID}"',
        f'#define OUTER \\ \r\n#define ID "{ID}"',
        f'#define OUTER ??/\n#define ID "{ID}"',
        f'#error #define ID "{ID}"',
        f'redefine ID "{ID}"',
        "".join(f'#define ID{number} "{ID}"\n' for number in range(9)),
    ],
)
def test_a_string_that_could_be_read_in_another_way_is_no_stamp(text):
    assert scan(f"{text}\n".encode()).stamps is None


def test_a_name_is_counted_across_spliced_lines_and_only_as_a_word():
    assert count_of("ID", b'ID VALID ID_2 I\\\r\nD /* ID */ "ID"') == 4
