"""A worker gets only the files that its jobs need, and its results are as if it had them all."""

import pytest

from tests.support.extension import configure
from tests.support.project import launcher, prints

PASTED = "#define TEXT(x) #x\n#define NAME(a, b) TEXT(a##b.h)\n"
CHOICE = "\n#define V 1\n#else\n#define V 0\n#endif"
SOURCE = "for word; do case $word in *.c) source=${word##*/};; esac; done"
UNFORESEEN = {
    "a pasted name": (
        "#include NAME(va, lue)",
        {"second/value.h": "#include NAME(mo, re)", "second/more.h": "#define V 1"},
    ),
    "one that shadows": (
        '#if 0\n#include "second/value.h"\n#endif\n#include NAME(va, lue)',
        {"first/value.h": "#define V 1", "second/value.h": "#define V 0"},
    ),
    "a pasted probe": ("#define N NAME(va, lue)\n#if __has_include(N)" + CHOICE, {"first/value.h": ""}),
    "a probe for data": (
        '#define HAS(x) __has_include(x)\n#define N "flag.txt"\n#define Y HAS(N)\n#if Y' + CHOICE,
        {"first/flag.txt": ""},
    ),
    "a split word": (
        r'asm(".data\nv: .inc" "bin \"/orch/src/byte.bin\"\n.text"); extern char v;' "\n#define V v - 48",
        {"byte.bin": "1"},
    ),
    "a way round": ('#include "empty/../value.h"', {"first/empty/x": "", "first/value.h": "#define V 1"}),
}


def test_files_that_no_compile_reads_reach_no_worker(network, far_project):
    project, sdk = far_project, network.folder / "coordinator/sdk"
    network.coordinator()
    worker = network.worker("one")
    sdk.mkdir()
    (sdk / "outer.h").write_text("#define W 2\n")
    for folder in (project.folder, sdk):
        for name in (".env", "data.bin", "unrelated.h"):
            (folder / name).write_text("PRIVATE TEXT")
    project.program(
        prints("V + W", "inner.h"), f"include_directories(. {sdk})\nset(A PRIVATE CACHE STRING A)"
    )
    project.write("inner.h", '#include <outer.h>\n#define V 1\n#define FILE_NAME ".env"\n')
    configure(project, f'mounts = ["{sdk}"]')
    assert project.built() == "3"
    launcher(project, "true")
    (sdk / "outer.h").write_text("#define W 3\n")
    assert project.built() == "4"
    held = [path for path in (worker.folder / "home").rglob("*") if path.is_file()]
    assert {"main.c", "inner.h", "outer.h"} <= {path.name for path in held}
    assert [path for path in held if b"PRIVATE" in path.read_bytes()] == []


def test_a_compile_does_not_get_the_configs_credentials(project):
    project.program(prints("1"))
    project.submit("--env", "DEPLOY_TOKEN=first-one")
    assert project.submit("--env", "DEPLOY_TOKEN=another").steps("compile").current == 1


@pytest.mark.parametrize(("text", "files"), UNFORESEEN.values(), ids=UNFORESEEN)
def test_a_file_that_the_text_does_not_give_away_is_fetched(project, text, files):
    project.program(f"{PASTED}{text}\n{prints('V')}", "include_directories(first second)")
    for name, content in files.items():
        project.write(name, f"{content}\n")
    result = project.submit()
    assert (project.output(), result.json["local_compiles"], result.json["faults"]["lost"]) == ("1", 0, 0)


def test_a_wrapper_finds_the_files_that_it_looks_for_or_lists(project):
    project.program(prints("A + B"))
    project.write("options/main.c.flags", "-DA=1\n")
    project.write("options/more/b", "-DB=2\n")
    flags = '$(cd ../src/options; cat "$source.flags" more/*)'
    launcher(project, f'{SOURCE}; set -- "$@" -DA=0 -DB=0 -w {flags}')
    assert project.built() == "3"


def test_compiles_that_append_to_one_file_keep_every_line(project):
    project.program(prints("1"), "file(GLOB parts part*.c)\ntarget_sources(app PRIVATE ${parts})")
    for number in range(6):
        project.write(f"part{number}.c", f"int part{number};")
    launcher(project, f'{SOURCE}; echo "$source" >> /orch/build/calls.log')
    configure(project, 'artifacts = ["build/calls.log"]')
    project.submit()
    lines = (project.folder / "dist/cpu-linux/calls.log").read_text().split()
    assert sorted(lines) == ["main.c", *(f"part{number}.c" for number in range(6))]


def test_a_wrapper_that_would_create_a_file_gets_the_one_that_exists(project):
    project.program(prints("A"))
    project.write("level", "7\n")
    launcher(project, 'read -r level <> ../src/level; set -- "$@" -DA=${level:-0}')
    assert project.built() == "7"


@pytest.mark.parametrize("name", ["a:b.h", "a\\:b.h", "a$$b.h"])
def test_a_header_with_an_escape_in_its_name_is_followed(project, name):
    project.program(f'#include "{name}"\n{prints("V")}')
    for value in "12":
        project.write(name, f"#define V {value}\n")
        assert project.built() == value
