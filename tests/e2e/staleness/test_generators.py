"""The retry loop, and what a generator's files do to the steps around it."""

import pytest

from tests.support.project import prints, processes_naming

GENERATED = """
    add_custom_command(OUTPUT made.h DEPENDS make.sh
      COMMAND sh ${CMAKE_SOURCE_DIR}/make.sh ${CMAKE_SOURCE_DIR} ${SHARED})
    target_sources(app PRIVATE made.h)
    target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
"""
QUICK = '[config.cpu-linux]\ncodegen = { wait = "0.1s" }\n'


def generate(project, script, config=QUICK):
    """`script` runs in the build folder, with the source folder as $1, and must define V in made.h."""
    project.program(prints("V", "made.h"), GENERATED)
    project.write("make.sh", script)
    project.write("orch.toml", config)


@pytest.mark.parametrize("fault", ["exit 1", "kill -SEGV $$", "sleep 600"])
def test_the_ninth_attempt_succeeds_and_the_generator_is_named_as_flaky(either_project, fault):
    project = either_project
    config = QUICK.replace("}", ', timeout = "1s" }') if "sleep" in fault else QUICK
    generate(project, f'[ $ORCH_ATTEMPT = 9 ] || {fault}\necho "#define V $ORCH_ATTEMPT" > made.h', config)
    result = project.submit()
    assert project.output() == "9"
    assert (result.steps("codegen").ran, result.steps("codegen").retries) == (1, 8)
    assert "attempt 8 failed" in result.stderr
    assert "flaky      build/made.h took 9 attempts" in result.stderr
    assert project.orch("status", "--json").json["flaky"] == {"build/made.h": 9}


def test_a_generator_that_always_fails_gets_nine_attempts_and_its_output_comes_first_and_last(project):
    generate(project, "echo sorry-$((6 * 7)); exit 3", config="")
    result = project.fail()
    assert (result.steps("codegen").failed, result.steps("codegen").retries) == (1, 8)
    assert result.stderr.count("sorry-42") == 2
    assert "build/made.h failed in 9 attempts (exit status 3)" in result.stderr


@pytest.mark.parametrize(
    ("config", "retries"),
    [
        ("codegen = { attempts = 2 }", 1),
        ('codegen = { give-up-after = "0.1s" }', 0),
        ('codegen = { attempts = 2, wait = 0, outputs = { "*.h" = { attempts = 4 } } }', 3),
        ('codegen = { attempts = 2, wait = 0, outputs = { "*.cc" = { attempts = 4 } } }', 1),
    ],
)
def test_the_retry_rule_is_set_per_config_and_per_output(project, config, retries):
    generate(project, "sleep 0.2; exit 1", f"[config.cpu-linux]\n{config.replace('2 }', '2, wait = 0 }')}")
    assert project.fail().steps("codegen").retries == retries


def test_an_attempt_starts_from_the_files_as_they_were_declared_or_not(either_project):
    project = either_project
    script = """
        test ! -e stray -a ! -e $1/stray -a -e $1/victim -a ! -x $1/victim || exit 1
        printf '#define V (0' >> made.h
        echo + 1 >> $1/terms
        mkdir stray; touch stray/file $1/stray; rm $1/victim
        [ $ORCH_ATTEMPT = 3 ] || kill -KILL $$
        echo $(cat $1/terms) ')' >> made.h
    """
    generate(project, script)
    project.write("terms", "+ 40\n")
    project.write("victim", "")
    before = project.state()
    assert project.submit().steps("codegen").retries == 2
    assert (project.output(), project.state()) == ("41", before)


def test_a_child_that_holds_a_lock_and_the_pipe_is_gone_before_the_next_attempt(either_project, tmp_path):
    project = either_project
    script = f"""
        exec 9< $2
        flock --nonblock 9 || {{ echo '#define V 0' > made.h; exit; }}
        setsid sh -c 'trap "" TERM HUP; sleep 600; :' {project.mark}-child &
        [ $ORCH_ATTEMPT = 3 ] && echo '#define V 1' > made.h
    """
    generate(project, script)
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/lock").touch()
    assert project.built(f"-DSHARED={tmp_path}/shared/lock") == "1"
    assert not processes_naming(f"{project.mark}-child")


def test_a_generator_that_rewrites_the_same_bytes_recompiles_nothing(either_project):
    project = either_project
    generate(project, "echo '#define V 1' > made.h")
    project.submit()
    project.append("make.sh", "\n# a comment\n")
    result = project.submit()
    assert [result.steps(stage).ran for stage in ("codegen", "compile", "link")] == [1, 0, 0]
    assert result.steps("compile").current == 1


def test_a_generator_may_rename_a_folder(project):
    generate(project, "python3 -c \"import os; os.rename('$1/old', 'new')\" && cp new/made.h .")
    project.write("old/made.h", "#define V 5\n")
    result = project.submit()
    assert (project.output(), result.steps("codegen").retries) == ("5", 0)


def test_tracked_sources_overwritten_on_every_build_compile_only_when_their_text_changes(either_project):
    project = either_project
    project.program(
        "#error a placeholder\n",
        """
        add_custom_target(overwrite COMMAND cp template main.c WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
        add_dependencies(app overwrite)
        """,
    )
    project.write("template", prints("1"))
    project.commit()
    assert project.built() == "1"
    again = project.submit()
    assert (again.steps("codegen").ran, again.steps("compile").current, again.steps("link").current) == (
        1,
        1,
        1,
    )
    project.write("template", prints("2"))
    assert project.built() == "2"
    assert project.read("main.c") == "#error a placeholder\n"


def test_outputs_behind_a_stamp_reach_compiles_and_later_generators(either_project):
    project = either_project
    project.program(
        prints("HIDDEN + COPY", "hidden.h", "copy.h"),
        """
        add_custom_command(OUTPUT stamp COMMAND cp ${CMAKE_SOURCE_DIR}/in hidden.h DEPENDS in
          COMMAND touch stamp)
        add_custom_command(OUTPUT copy.h COMMAND sh -c "sed s/HIDDEN/COPY/ hid*.h > copy.h"
          DEPENDS stamp VERBATIM)
        target_sources(app PRIVATE copy.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
        """,
    )
    project.write("in", "#define HIDDEN 1\n")
    assert project.built() == "2"
    project.write("in", "#define HIDDEN 2\n")
    assert project.built() == "4"


def test_the_files_of_steps_that_leave_the_graph_go_from_globs_and_artifacts(either_project):
    project = either_project
    project.program(
        prints("N"),
        """
        file(GLOB made ${CMAKE_SOURCE_DIR}/*.made ${CMAKE_BINARY_DIR}/stage/*)
        list(LENGTH made n)
        target_compile_definitions(app PRIVATE N=${n})
        set_target_properties(app PROPERTIES RUNTIME_OUTPUT_DIRECTORY stage)
        if(MORE)
          add_custom_target(make ALL COMMAND touch ${CMAKE_SOURCE_DIR}/a.made)
          add_custom_command(OUTPUT stage/copy COMMAND cp ${CMAKE_SOURCE_DIR}/main.c stage/copy)
          add_custom_target(staging ALL DEPENDS stage/copy)
        endif()
        """,
    )
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/stage/*"]')
    assert (project.built("-DMORE=ON"), project.artifacts()) == ("0", ["app", "copy"])
    assert (project.built(), project.artifacts()) == ("0", ["app"])
    assert not (project.out / "copy").exists()


@pytest.mark.parametrize("declared", ["OUTPUT late.h", "OUTPUT stamp COMMAND touch stamp"])
@pytest.mark.parametrize("placeholder", [True, False])
def test_a_missing_dependency_is_named_and_never_gives_a_stale_result(either_project, declared, placeholder):
    project = either_project
    project.program(
        prints("V", "late.h"),
        f"""
        add_custom_command({declared} COMMAND sleep 0.7 COMMAND cp ${{CMAKE_SOURCE_DIR}}/in late.h DEPENDS in)
        add_custom_target(unrelated ALL DEPENDS {declared.split()[1]})
        target_include_directories(app PRIVATE ${{CMAKE_BINARY_DIR}})
        {'file(WRITE ${CMAKE_BINARY_DIR}/late.h "#define V 0")' * placeholder}
        """,
    )
    for value in "12":
        project.write("in", f"#define V {value}\n")
        printed = project.submit().stderr
        assert project.output() == value
        step = f"build/{declared.split()[1]}"
        assert f"main.c reads build/late.h, but does not depend on the step {step}" in printed


@pytest.mark.parametrize(
    ("included", "command"),
    [
        ("alias.h", "cp two/v.h one/v.h"),
        ("alias.h", "ln -sfn two/v.h alias.h"),
        ("folder/v.h", "ln -sfn two folder"),
    ],
    ids=["target", "link", "folder"],
)
def test_a_missing_dependency_behind_a_symlink_never_gives_a_stale_result(project, included, command):
    project.program(
        prints("V", included),
        f"""
        add_custom_command(OUTPUT stamp COMMAND {command} COMMAND touch ${{CMAKE_BINARY_DIR}}/stamp
          DEPENDS first WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}})
        add_custom_command(OUTPUT first COMMAND sleep 1 COMMAND touch first)
        add_custom_target(unrelated ALL DEPENDS stamp)
        """,
    )
    project.write("one/v.h", "#define V 1\n")
    project.write("two/v.h", "#define V 2\n")
    (project.folder / "alias.h").symlink_to("one/v.h")
    (project.folder / "folder").symlink_to("one")
    assert project.built() == "2"


def test_a_python_generators_own_modules_count_as_its_inputs(either_project):
    project = either_project
    generate(project, "python3 $1/make.py > made.h")
    project.edit("CMakeLists.txt", "DEPENDS make.sh", "DEPENDS make.sh make.py")
    project.write("make.py", "from value import V\nprint('#define V', V)\n")
    for value in "12":
        project.write("value.py", f"V = {value}\n")
        assert project.built() == value


def test_a_generators_depfile_is_followed(project):
    generate(project, 'cp $1/in made.h; echo "$PWD/made.h: $1/in" > made.d')
    project.edit("CMakeLists.txt", "DEPENDS make.sh", "DEPENDS make.sh DEPFILE made.d")
    for value in "12":
        project.write("in", f"#define V {value}\n")
        assert project.built() == value
    assert project.submit().steps("codegen").current == 1


def test_a_flaky_post_build_command_is_retried(project):
    project.program(prints("1"), "add_custom_command(TARGET app POST_BUILD COMMAND test $$ORCH_ATTEMPT = 2)")
    assert project.submit().steps("link").retries == 1


def test_a_pool_of_one_runs_its_steps_one_at_a_time(project, tmp_path):
    (tmp_path / "shared").mkdir()
    project.cmake(
        """
        set_property(GLOBAL PROPERTY JOB_POOLS one=1)
        foreach(name a b c)
          add_custom_target(${name} ALL COMMAND flock --nonblock ${SHARED} sleep 0.3 JOB_POOL one)
        endforeach()
        """,
        "NONE",
    )
    steps = project.submit(f"-DSHARED={tmp_path}/shared").steps("codegen")
    assert (steps.ran, steps.retries) == (3, 0)
