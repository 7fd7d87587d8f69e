"""A new commit's id in a header costs nothing to the sources that do not use it."""

import pytest

from tests.e2e.caching.test_caches import tiers
from tests.e2e.caching.test_exporting import another_cluster, exported
from tests.e2e.caching.test_hits import messages
from tests.support.project import Project, prints

OLD, NEW = "4b86034", "9dee0a1"
HEADER = f'#define BUILD_ID "{OLD}"\n#define SIZE 1\n'
PASTE = "#define PASTE(a, b) a##b\n"
USES = {
    "by its name": prints("BUILD_ID", "id.h", form="%s"),
    "by a pasted name": PASTE + prints("PASTE(BUILD, _ID)", "id.h", form="%s"),
    "on the last line": f"{PASTE}extern char id[];\n{prints('id', 'id.h', form='%s')}"
    "char id[] = PASTE(BUILD, _ID);",
}
NOTICES = {
    "a second definition": (f'#define BUILD_ID "{OLD}"\n', ""),
    "a definition in a copy of the header": ('#include "copy.h"\n', ""),
    "a definition by a flag": ("", f'-DBUILD_ID=\\"{OLD}\\"'),
    "a pragma": ("#pragma message BUILD_ID\n", ""),
}


def stamped(project):
    body = """
        execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
                        OUTPUT_VARIABLE ID OUTPUT_STRIP_TRAILING_WHITESPACE)
        configure_file(id.h.in id.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
        target_sources(app PRIVATE other.c)
        """
    project.program("int size(void);\n" + prints("BUILD_ID, size()", "id.h", form="%s %d"), body)
    project.write("other.c", '#include "id.h"\nint size(void) { return SIZE; }\n')
    project.write("id.h.in", HEADER.replace(OLD, "@ID@"))
    project.write(".gitignore", "dist\n")
    project.commit()
    project.submit()


def test_a_new_commit_compiles_only_the_source_that_uses_its_id(project, tmp_path):
    stamped(project)
    project.commit()
    compiles = project.submit().steps("compile")
    assert (compiles.ran, compiles.cached, compiles.current) == (1, 0, 1)
    assert project.output() == f"{project.git('rev-parse', 'HEAD')} 1"

    other = project.copy(tmp_path / "other")
    other.commit()
    result = other.submit("--audit-cache=1")
    assert (result.json["audit"]["mismatches"], other.output()) == ([], f"{other.git('rev-parse', 'HEAD')} 1")
    other.commit()
    assert tiers(other.submit("--clean")) == (1, 0, 1)

    other.edit("id.h.in", "SIZE 1", "SIZE 2")
    other.commit()
    assert other.built() == f"{other.git('rev-parse', 'HEAD')} 2"


def test_an_exported_cache_serves_the_next_commit(lone_project, tmp_path):
    stamped(lone_project)
    exported(lone_project, file := tmp_path / "orch.cache")
    lone_project.commit()
    with another_cluster(lone_project, tmp_path / "runner") as orch:
        clone = Project(tmp_path / "clone", orch)
        clone.git("clone", lone_project.folder, ".")
        clone.orch("cache", "import", file)
        assert tiers(clone.submit()) == (1, 0, 1)
        assert clone.output() == f"{clone.git('rev-parse', 'HEAD')} 1"


@pytest.mark.parametrize("text", USES.values(), ids=USES)
def test_a_source_that_uses_the_id_gets_the_new_one(project, text):
    project.program(text)
    project.write("id.h", HEADER)
    assert project.built() == OLD
    project.edit("id.h", OLD, NEW)
    assert project.built() == NEW


@pytest.mark.parametrize(("text", "flag"), NOTICES.values(), ids=NOTICES)
def test_the_compilers_messages_follow_the_id(project, text, flag):
    project.program(prints("SIZE", "id.h") + text, f"target_compile_options(app PRIVATE {flag})")
    for name in ("id.h", "copy.h"):
        project.write(name, HEADER)
    before = messages(project.submit())
    project.edit("id.h", OLD, NEW)
    assert messages(project.submit()) == messages(project.submit("--clean", "--no-cache")) != before


def test_debug_information_that_holds_every_macro_gets_the_new_id(project):
    project.program(prints("SIZE", "id.h"), "target_compile_options(app PRIVATE -g3)")
    project.write("id.h", HEADER)
    project.submit()
    project.edit("id.h", OLD, NEW)
    project.submit()
    assert NEW.encode() in (project.out / "app").read_bytes()
