"""When a step runs again, and what it then finds."""

from random import Random

import pytest

from orchestrator.action.model import Mode, Result, Status, Volatile
from orchestrator.errors import OrchError


@pytest.mark.parametrize(
    ("look", "harmless", "telling", "cause"),
    [
        (lambda disk: disk.read("src/a"), {"b": "2"}, {"a": "2"}, "`a` changed"),
        (lambda disk: disk.size("src/a"), {"a": "2"}, {"a": "22"}, "the size, time or kind of `a` changed"),
        (lambda disk: disk.exists("src/a"), {"a": "22"}, {"a": None}, "`a` is gone"),
        (lambda disk: disk.exists("src/c"), {"d": ""}, {"c": ""}, "`c` is new"),
        (lambda disk: disk.names("src/in"), {"in/x": "2"}, {"in/y": ""}, "the names in `in/` changed"),
    ],
    ids=["content", "size", "presence", "absence", "names"],
)
def test_a_step_reruns_exactly_when_an_observation_fails(bench, look, harmless, telling, cause):
    bench.step("out", look)
    assert bench.build(**{"a": "1", "b": "1", "in/x": "1"}) == ["out"]
    assert bench.build(**harmless) == []
    assert (bench.build(**telling), bench.causes("out")) == (["out"], [cause])


def test_a_step_whose_input_comes_back_the_same_does_not_run(bench):
    bench.step("first", lambda disk: disk.read("src/a")[0])
    bench.step("second", lambda disk: disk.read("build/first"), "first")
    bench.build(a="1")
    assert (bench.build(a="1 and a comment"), bench.build(a="2")) == (["first"], ["first", "second"])


def test_a_step_starts_without_its_last_files(bench):
    bench.step(
        "out", lambda disk: disk.write(f"build/{disk.read('src/name')}", "") or disk.exists("build/out")
    )
    bench.build(name="old")
    bench.build(name="new")
    assert (bench.read("build/out"), bench.exists("build/old"), bench.exists("build/new")) == (
        "False",
        False,
        True,
    )


def test_a_patch_applies_once(bench):
    bench.step("stamp", lambda disk: disk.write("src/a", disk.read("src/a") + disk.read("src/patch")) or "")
    for text, patch in (("1", "+"), ("1", "-"), ("2", "-")):
        bench.build(a=text, patch=patch)
        assert bench.read("src/a") == text + patch


def test_a_step_sees_neither_the_edits_nor_the_files_of_later_steps(bench):
    bench.step(
        "first", lambda disk: (disk.read("src/a"), disk.exists("build/second")) if disk.read("src/on") else ""
    )
    bench.step("second", lambda disk: disk.write("src/a", "edited") or "", "|| first")
    bench.build(a="mine", on="")
    bench.build(on="yes")
    assert (bench.read("build/first"), bench.read("src/a")) == ("('mine', False)", "edited")
    assert bench.build() == []


def test_a_step_waits_for_an_unordered_one_whose_file_it_has_read(bench):
    bench.step("reader", lambda disk: disk.read("build/writer"))
    bench.step("writer", lambda disk: disk.read("src/a"))
    for text in "12":
        bench.build(a=text)
        assert bench.read("build/reader") == text


def test_a_failure_leaves_nothing_and_is_retried(bench):
    bench.step("out", lambda disk: disk.write("build/stray", "") or disk.read("src/missing"))
    with pytest.raises(OrchError, match="failed in 3 attempts"):
        bench.build()
    assert (bench.ran, bench.exists("build/stray")) == (["out"] * 3, False)


def test_an_attempt_that_needs_another_mode_is_no_failure_and_the_mode_is_remembered(bench):
    asked = Result(Status.NEEDS_MODE, mode=Mode(in_place=True))
    bench.step(
        "out",
        lambda disk: f"{disk.read('src/a')} {disk.options.number}" if disk.options.mode.in_place else asked,
    )
    assert (bench.build(a="1"), bench.build(a="2"), bench.read("build/out")) == (
        ["out", "out"],
        ["out"],
        "2 1",
    )


def test_a_step_that_cannot_be_traced_runs_in_every_build_and_is_counted(bench):
    bench.step("out", lambda disk: disk.write("build/out", "") or Result(volatile=Volatile.NO_TRACER))
    assert (bench.build(), bench.build()) == (["out"], ["out"])
    assert bench.recorder.summary().untraced == {"build/out": Volatile.NO_TRACER}


@pytest.mark.parametrize("seed", range(10))
def test_after_random_edits_a_random_graph_gives_what_a_fresh_build_does(bench, tmp_path, seed):
    random, names = Random(seed), ["a", "b", "in/c", "in/d"]

    def look(disk, how, name):
        if how == "names":
            return disk.names("src/in")
        return disk.exists(name) and getattr(disk, how)(name)

    steps = []
    for number in range(6):
        earlier = [f"s{each}" for each in range(number) if random.random() < 0.4]
        paths = [f"src/{name}" for name in names] + [f"build/{name}" for name in earlier]
        looks = [
            (random.choice(["read", "size", "exists", "names"]), path) for path in random.sample(paths, 3)
        ]
        steps.append(
            (
                f"s{number}",
                lambda disk, looks=looks: [look(disk, *each) for each in looks],
                f"|| {' '.join(earlier)}",
            )
        )
        bench.step(*steps[-1])
    bench.build(**{"in/always": ""})
    for _ in range(5):
        bench.build(**{name: random.choice([None, "1", "2", "22"]) for name in random.sample(names, 2)})
    fresh = type(bench)(tmp_path / "fresh")
    for step in steps:
        fresh.step(*step)
    fresh.build(**bench.files)
    assert [bench.read(f"build/{name}") for name, *_ in steps] == [
        fresh.read(f"build/{name}") for name, *_ in steps
    ]
