"""Configure and generators that are not idempotent, or that read more than they declare."""

import tarfile

import pytest

from tests.support.project import Project, prints

HEAD = (
    "set(S ${CMAKE_SOURCE_DIR})\nset(B ${CMAKE_BINARY_DIR})\ntarget_include_directories(app PRIVATE ${B})\n"
)
NEEDED = "add_custom_target(make DEPENDS {})\nadd_dependencies(app make)\n"


def write(project, body, needs=""):
    project.program(prints("V", "v.h"), HEAD)
    project.append("CMakeLists.txt", f"{body}\n{NEEDED.format(needs) * bool(needs)}")


def patch(value):
    return f"--- a/v.h\n+++ b/v.h\n@@ -1 +1 @@\n-#define V 1\n+#define V {value}\n"


def test_a_new_file_does_not_make_configure_patch_twice(either_project):
    project = either_project
    write(project, "execute_process(COMMAND sed -i s/$/+10/ ${S}/v.h)")
    project.write("v.h", "#define V 1\n")
    assert project.built() == "11"
    project.write("README", "")
    assert (project.submit().steps("compile").current, project.output()) == (1, "11")


def test_a_new_file_or_commit_changes_what_cmake_would_have_cached(project):
    write(
        project,
        """
        find_path(FOUND w.h PATHS ${S}/a ${S}/b NO_DEFAULT_PATH)
        execute_process(COMMAND git -C ${S} rev-list --count HEAD OUTPUT_VARIABLE count)
        string(STRIP ${count} count)
        set(COUNT ${count} CACHE STRING "")
        file(WRITE ${B}/v.h "#include \\"${FOUND}/w.h\\"\\n#define V W + ${COUNT}\\n")
        """,
    )
    project.write("b/w.h", "#define W 10\n")
    project.commit()
    assert project.built() == "11"
    project.write("a/w.h", "#define W 20\n")
    assert project.built() == "21"
    project.commit()
    assert project.built() == "22"


def test_a_commit_does_not_reconfigure_a_project_that_never_asks_git(project):
    project.program(prints("1"))
    project.commit()
    project.submit()
    project.commit()
    assert project.submit().steps("configure").current == 1


@pytest.mark.parametrize("rule", ["target(make", "command(OUTPUT stamp COMMAND touch ${B}/stamp"])
def test_a_patch_applies_once_to_the_users_file(either_project, rule):
    project = either_project
    write(
        project,
        f"add_custom_{rule} COMMAND git apply f.patch WORKING_DIRECTORY ${{S}})",
        "stamp" * ("stamp" in rule),
    )
    project.append("CMakeLists.txt", "add_dependencies(app make)")
    project.write("v.h", "#define V 1\n")
    project.commit()
    for value, compiles in (("2", 1), ("2", 0), ("3", 1)):
        project.write("f.patch", patch(value))
        result = project.submit()
        assert (project.output(), result.steps("compile").ran, result.steps("codegen").retries) == (
            value,
            compiles,
            0,
        )


def test_a_step_that_edits_another_steps_file_starts_from_that_steps_version(either_project):
    project = either_project
    write(
        project,
        """
        add_custom_command(OUTPUT first COMMAND cp ${S}/in v.h COMMAND touch first)
        add_custom_command(OUTPUT second COMMAND sed -i -f ${S}/edit v.h COMMAND touch second DEPENDS first)
        """,
        "second",
    )
    for start, more, ran in ((1, 10, 2), (1, 10, 0), (1, 20, 1), (2, 20, 2)):
        project.write("in", f"#define V {start}\n")
        project.write("edit", f"s/$/+{more}/")
        assert (project.submit().steps("codegen").ran, project.output()) == (ran, str(start + more))
    project.edit("CMakeLists.txt", "make DEPENDS second", "make DEPENDS first")
    project.append("CMakeLists.txt", "add_custom_target(other DEPENDS second)")
    assert project.built() == "2"


def test_a_step_does_not_see_a_later_steps_edit(either_project):
    project = either_project
    write(
        project,
        """
        add_custom_command(OUTPUT v.h COMMAND sh -c "cat ${S}/[ab] > v.h" VERBATIM)
        add_custom_command(OUTPUT later COMMAND sed -i s/1/7/ ${S}/a COMMAND touch later DEPENDS v.h)
        """,
        "later",
    )
    project.write("a", "#define V 1")
    for more, ran in ((10, 2), (10, 0), (20, 2)):
        project.write("b", f"+{more}\n")
        assert (project.submit().steps("codegen").ran, project.output()) == (ran, str(1 + more))


@pytest.mark.parametrize(
    "command",
    [
        "cat ${S}/in/v.h >> v.h",
        "cp -r ${S}/in copy COMMAND cp copy/v.h .",
        "sh -c 'test -d d || (mkdir d; cp ${S}/in/v.h .)'",
    ],
)
def test_a_generator_starts_without_its_last_files(either_project, command):
    project = either_project
    project.write("make.sh", command.replace("${S}", "$1").replace(" COMMAND", ";").replace("'", '"'))
    write(project, "add_custom_command(OUTPUT v.h COMMAND sh ${S}/make.sh ${S})", "v.h")
    for value in "12":
        project.write("in/v.h", f"#ifndef V\n#define V {value}\n#endif\n")
        assert project.built() == value
    assert project.submit().steps("codegen").ran == 0


def test_a_file_that_is_no_longer_copied_goes(either_project):
    project = either_project
    write(
        project,
        "add_custom_target(make COMMAND cmake -E copy_directory ${S}/in ${B})\nadd_dependencies(app make)",
    )
    project.write("in/v.h", '#if __has_include("x.h")\n#define V 1\n#else\n#define V 2\n#endif\n')
    project.write("in/x.h", "")
    assert project.built() == "1"
    project.remove("in/x.h")
    assert project.built() == "2"


def test_a_step_that_runs_every_time_keeps_its_own_cache(project):
    write(project, "add_custom_target(make COMMAND sh ${S}/make.sh)\nadd_dependencies(app make)")
    project.write("make.sh", "test -e v.h || { echo downloading; echo '#define V 1' > v.h; }")
    assert ["downloading" in project.submit().stderr for _ in range(2)] == [True, False]


def test_a_target_that_is_not_asked_for_leaves_no_edit(either_project):
    project = either_project
    write(project, "add_custom_target(format COMMAND sed -i s/1/7/ ${S}/v.h)")
    project.write("v.h", "#define V 1\n")
    project.submit("--target", "format")
    assert (project.submit().steps("codegen").ran, project.output()) == (0, "1")


def test_what_a_generator_opens_or_lists_is_its_input_and_nothing_else_is(either_project):
    project = either_project
    write(project, "add_custom_command(OUTPUT v.h COMMAND sh ${S}/make.sh ${S} > v.h)", "v.h")
    project.write("make.sh", 'echo "#define V $(cat $1/data/*) + $(git -C $1 rev-list --count HEAD)"')
    project.write("data/a", "10")
    project.write("other/unread", "")
    project.commit()
    assert project.built() == "11"
    project.write("data/a", "20")
    assert project.built() == "21"
    project.write("data/b", "+100")
    assert project.built() == "121"
    project.write("other/unread", "edited")
    project.write("other/new", "")
    assert project.submit().steps("codegen").ran == 0
    project.commit()
    assert project.built() == "122"


def test_a_built_tools_shared_library_is_its_input(either_project):
    project = either_project
    tool = "add_library(l SHARED l.c)\nadd_executable(g g.c)\ntarget_link_libraries(g l)\n"
    write(project, f"{tool}add_custom_command(OUTPUT v.h COMMAND g > v.h)", "v.h")
    project.write("g.c", prints("l()", "int l(void);", form="#define V %d"))
    for value in "12":
        project.write("l.c", f"int l(void) {{ return {value}; }}")
        assert project.built() == value


def test_an_external_project_follows_its_tarball_its_patch_and_its_defaults(project, tmp_path):
    project.program(
        prints("f()", "int f(void);"),
        """
        include(ExternalProject)
        ExternalProject_Add(inner URL ${CMAKE_SOURCE_DIR}/inner.tar BINARY_DIR inner INSTALL_COMMAND ""
          PATCH_COMMAND patch -N -p1 -i ${CMAKE_SOURCE_DIR}/f.patch BUILD_BYPRODUCTS inner/libf.a)
        target_link_libraries(app ${CMAKE_BINARY_DIR}/inner/libf.a)
        """,
    )
    inner = Project(tmp_path / "inner", project.cluster)
    inner.write("v.h", "#define V 1\n")
    inner.write("f.c", '#include "v.h"\nint f(void) { return V + W; }')
    for default, patched in ((10, 2), (10, 3), (20, 3)):
        if f"W {default}" not in "".join(path.read_text() for path in inner.folder.glob("*.txt")):
            inner.cmake(f'set(W {default} CACHE STRING "")\nadd_definitions(-DW=${{W}})\nadd_library(f f.c)')
            with tarfile.open(project.folder / "inner.tar", "w") as archive:
                archive.add(inner.folder, "inner")
        project.write("f.patch", patch(patched))
        assert project.built() == str(default + patched)
    assert project.submit().steps("codegen").ran == 0


def staging(project, body):
    project.cmake(f"set(S ${{CMAKE_SOURCE_DIR}})\nset(B ${{CMAKE_BINARY_DIR}})\n{body}", "NONE")
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/out/*"]\ncodegen = { attempts = 1 }')


EXTERNAL = """
    include(ExternalProject)
    ExternalProject_Add(dep GIT_REPOSITORY ${FROM} GIT_TAG ${TAG} CONFIGURE_COMMAND "" BUILD_COMMAND "" MORE
      INSTALL_COMMAND mkdir -p ${B}/out COMMAND cp <SOURCE_DIR>/f ${B}/out)
"""
CLONE = """
    add_custom_command(OUTPUT stamp COMMAND git clone -q -b ${TAG} ${FROM} out COMMAND touch stamp)
    add_custom_target(t ALL DEPENDS stamp)
"""


@pytest.mark.parametrize(
    "body",
    [EXTERNAL.replace("MORE", ""), EXTERNAL.replace("MORE", 'UPDATE_COMMAND ""'), CLONE],
    ids=["updated", "pinned", "by hand"],
)
def test_a_steps_clone_outlasts_a_reconfigure_and_follows_its_tag(either_project, tmp_path, body):
    project, origin = either_project, Project(tmp_path / "origin", either_project.cluster)
    for tag in ("v1", "v2"):
        origin.write("f", tag)
        origin.commit()
        origin.git("tag", tag)
    staging(project, body)
    for number, tag in enumerate(("v1", "v1", "v2", "v1")):
        project.write(f"new-{number}", "")
        project.submit(f"-DFROM={origin.folder}", f"-DTAG={tag}")
        assert (project.out / "f").read_text() == tag


def test_a_file_that_two_unordered_steps_copied_goes_with_its_source(either_project):
    project = either_project
    copy = "add_custom_command(OUTPUT {0} COMMAND sleep {1} "
    copy += "COMMAND cmake -E copy_directory ${{S}}/data out COMMAND touch {0})\n"
    staging(project, copy.format("a", 0.2) + copy.format("b", 0.5) + "add_custom_target(t ALL DEPENDS a b)")
    for name in "xyz":
        project.write(f"data/{name}", name)
    project.submit()
    for name, left in (("y", ["x", "z"]), ("z", ["x"])):
        project.remove(f"data/{name}")
        project.submit()
        assert project.artifacts() == left


def test_a_step_does_not_see_what_later_steps_put_in_its_folder(either_project):
    project = either_project
    staging(
        project,
        """
        add_custom_command(OUTPUT first COMMAND mkdir out COMMAND cp ${S}/a out COMMAND ls out > list
          COMMAND cp list out COMMAND touch first)
        add_custom_command(OUTPUT second COMMAND cp ${S}/b out COMMAND touch second DEPENDS first)
        add_custom_target(t ALL DEPENDS second)
        """,
    )
    project.write("b", "")
    for text in "12":
        project.write("a", text)
        project.submit()
        assert (project.artifacts(), (project.out / "list").read_text()) == (["a", "b", "list"], "a\n")


def test_a_script_that_calls_the_compiler_is_rewound_like_any_other(project):
    script = 'for n in $(cat $1); do echo "int $n;" | cc -xc -c - -o $n.o; ar rc lib.a $n.o; done\n'
    project.write("make.sh", script + 'echo "#define V $(ar t lib.a | wc -l)" > v.h')
    write(project, "add_custom_command(OUTPUT v.h COMMAND sh ${S}/make.sh ${S}/names DEPENDS names)", "v.h")
    for names in ("a b", "a"):
        project.write("names", names)
        assert project.built() == str(len(names.split()))


@pytest.mark.parametrize("cleans_up", [False, True])
def test_a_generator_reruns_when_an_earlier_one_adds_to_a_folder_that_it_lists(project, cleans_up):
    project.write("fill.sh", "mkdir -p t; for n in $(cat $1); do touch t/$n; done; touch filled")
    project.write("count.sh", 'echo "#define V $(ls t | wc -l)" > v.h')
    body = """
        add_custom_command(OUTPUT filled COMMAND sh ${S}/fill.sh ${S}/names DEPENDS names)
        add_custom_target(fill DEPENDS filled)
        add_custom_command(OUTPUT v.h COMMAND sh ${S}/count.sh)
    """
    write(project, body, "v.h")
    clean_up = "add_custom_command(TARGET app POST_BUILD COMMAND rm -f t/a)"
    project.append("CMakeLists.txt", f"add_dependencies(make fill)\n{clean_up * cleans_up}\n")
    for names in ("a", "a b"):
        project.write("names", names)
        assert project.built() == str(len(names.split()))
    project.write("README", "")
    assert (project.submit().steps("codegen").ran, project.output()) == (0, "2")
