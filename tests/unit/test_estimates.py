import pytest

from orchestrator.rules.estimates import Estimator, threads
from orchestrator.sandbox.files import Files


def estimate(folder, name, command=""):
    return Estimator(Files("/orch", folder, None, {})).of_source(
        f"{folder}/{name}", (f"{folder}/include",), command
    )


def test_sources_rank_by_size_and_language_and_a_unity_source_by_what_it_includes(tmp_path):
    texts = {
        "plain.c": "int a;\n" * 500,
        "small.cc": '#include "a.h"\n#include "b.h"\n',
        "names.cc": 'const char *names[] = {"a.cc", "b.cc", "c.cc", "d.cc"};\n',
        "kernel.cu": "int a;\n",
        "large.cc": "int a;\n" * 9000,
        "unity.cc": "".join(f'#include "{name}.cc"\n' for name in "abcd"),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    for name in "abcd":
        (tmp_path / f"{name}.cc").write_text("int a;\n" * 3000)
    guesses = [estimate(tmp_path, name).seconds for name in texts]
    assert guesses == sorted(set(guesses))


def test_a_short_source_costs_what_it_includes_with_each_header_counted_once(tmp_path):
    (tmp_path / "include").mkdir()
    for number in range(20):  # Each includes all, itself too.
        includes = "".join(f"#include <{other}.h>\n" for other in range(20))
        (tmp_path / f"include/{number}.h").write_text(includes + "__device__ int a;\n" * 20_000)
    for name, text in {
        "bare": "",
        "one": '#include "0.h"\n',
        "two": '#include "0.h"\n#include <1.h>\n',
    }.items():
        (tmp_path / f"{name}.cu").write_text(text)
    bare, one, two = (estimate(tmp_path, f"{name}.cu") for name in ("bare", "one", "two"))
    assert (one.seconds > 10 * bare.seconds, one.memory > 1.5 * bare.memory) == (True, True)
    assert two.seconds == pytest.approx(one.seconds, rel=0.01)


def test_a_kernel_takes_longer_for_each_architecture_unless_threads_share_them(tmp_path):
    one = "nvcc -gencode arch=compute_80,code=[compute_80,sm_80]"
    three = f"{one} -gencode=arch=compute_86,code=sm_86 --generate-code=arch=compute_90,code=sm_90"
    lone, serial, parallel = (
        estimate(tmp_path, "k.cu", each).seconds for each in (one, three, f"{three} --threads 3")
    )
    assert lone == parallel < serial < 3 * lone


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("", 1),
        ("-t2", 2),
        ("--threads=2", 2),
        ("--threads 0", 3),
        ("-t 8", 3),
        ("-t 3 -t 1", 1),
        ("-time", 1),
    ],
)
def test_nvcc_uses_no_more_threads_than_architectures(flags, count):
    assert threads(f"nvcc -code=sm_80,sm_86,sm_90 {flags} k.cu") == count
