"""A hit gives the status and the messages that the compiler would."""

import re

import pytest

from tests.e2e.caching.test_caches import tiers
from tests.support.project import prints

SWITCH = "int f(int n) { switch (n) { case 1: n++;\n/* fall through */\ncase 2: n++; } return n; }\n"
INDENTED = "#define BODY(n) \\\n  if (n) \\\n    n++; \\\n  n++;\nint f(int n) { BODY(n) return n; }\n"
SLOW = """
constexpr long sum() {
  long total = 0;
  for (int i = 0; i < 20; i++) for (int j = 0; j < 100000; j++) total += j % 7;
  return total;
}
constexpr long known = sum();
"""
EDITS = {
    "a comment": (SWITCH, "fall through", "goes on"),
    "a column": ("int f(void) { int unused; return 0; }\n", "int unused", "  int unused"),
    "a new redefinition": ("#define A 1\n#define A 1\n", "A 1\n#define A 1", "A 1\n#define A 2"),
    "one that has gone": ("#define A 1\n#define A 2\n", "A 2", "A 1"),
    "a quoted macro": ("#define LOCAL int unused;\nvoid f(void) { LOCAL }\n", "LOCAL int", "LOCAL    int"),
    "its indentation": (INDENTED, "\n  n++;", "\n    n++;"),
}


def messages(result):
    return re.findall(r"(?m)^.*(?:warning:|error:|note:| \| ).*", result.stderr)


@pytest.mark.parametrize("debug", ["", "-g"])
@pytest.mark.parametrize(("text", "old", "new"), EDITS.values(), ids=EDITS)
def test_after_an_edit_that_leaves_the_tokens_alone(project, text, old, new, debug):
    project.program(text + prints("1"), f"target_compile_options(app PRIVATE -Wall -Wextra {debug})")
    before = messages(project.submit())
    project.edit("main.c", old, new)
    assert messages(project.submit()) == messages(project.submit("--clean", "--no-cache")) != before


def test_under_werror_a_comment_decides_the_status(project):
    project.program(SWITCH + prints("1"), "target_compile_options(app PRIVATE -Wextra -Werror)")
    project.submit()
    project.edit("main.c", "/* fall through */", "")
    assert "implicit-fallthrough" in project.fail().stderr


def test_an_unused_macro_still_hits_and_shows_the_sources_warning(project):
    project.program('#define ID "a"\n#warning careful\n' + prints("1"))
    project.submit()
    project.edit("main.c", '"a"', '"b"')
    result = project.submit()
    assert (tiers(result), "careful" in result.stderr) == ((0, 1, 0), True)


@pytest.mark.parametrize("flags", ["-fdirectives-only", "-Wp,-fdirectives-only", "-dN", "-Wp,-M"])
def test_a_flag_that_alters_the_preprocessed_text_hides_no_edit(project, flags):
    line = "int line(void) { return __builtin_LINE(); }\n"
    text = f'#include "v.h"\n#if FIRST\n{line}#else\n{line}#endif\n' + prints("VALUE + line()")
    project.program(text, f"target_compile_options(app PRIVATE {flags})")
    results = []
    for first, value in ((1, 100), (1, 200), (0, 200)):
        project.write("v.h", f"#define FIRST {first}\n#define VALUE {value}\n")
        results.append(int(project.built()))
    assert [each - results[0] for each in results] == [0, 100, 102]


@pytest.mark.parametrize("header", ["util.h", "util.h/in_a_folder.h"])
def test_a_long_compile_is_stored_although_a_path_of_the_same_name_came_meanwhile(project, header):
    project.write("slow/util.h", '#define ID "a"\n')
    project.write("slow/slow.cc", f'#include "util.h"\n{SLOW}')
    project.write(f"late/{header}", f"int late_{project.mark};\n")
    project.write("late/late.cc", f'#include "{header}"\n')
    body = """
        add_library(slow OBJECT slow/slow.cc)
        target_compile_options(slow PRIVATE -fconstexpr-ops-limit=1000000000)
        add_custom_target(delay COMMAND sleep 1)
        add_library(late OBJECT late/late.cc)
        add_dependencies(late delay)
        """
    project.cmake(body, "CXX")
    assert tiers(project.submit()) == (0, 0, 2)
    project.edit("slow/util.h", '"a"', '"b"')
    assert tiers(project.submit()) == (0, 1, 0)


def test_a_header_that_shadows_another_during_a_long_compile_poisons_no_entry(project):
    project.write("slow/util.h", '#define ID "a"\nconst int value = 1;\n')
    project.write("slow/slow.cc", SLOW + prints("value", "#include <util.h>"))
    project.write("late.cc", '#include "made/util.h"\n')
    project.write("util.in", "const int value = 2;\n")
    slow = """
        add_executable(app slow/slow.cc)
        target_compile_options(app PRIVATE -fconstexpr-ops-limit=1000000000)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR}/made slow)
        file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/made)
        """
    late = """
        add_custom_command(OUTPUT made/util.h COMMAND sleep 1 COMMAND cp ../src/util.in made/util.h)
        add_library(late OBJECT late.cc made/util.h)
        target_include_directories(late PRIVATE ${CMAKE_BINARY_DIR})
        """
    project.cmake(slow + late, "CXX")
    project.submit()
    project.edit("slow/util.h", '"a"', '"b"')
    for more, value in (("", "1"), ("configure_file(util.in made/util.h)", "2")):
        project.cmake(slow + more, "CXX")
        assert project.built("--clean") == value
