import pytest

from orchestrator.execute.files import Files
from orchestrator.stages.estimates import seconds, threads


def test_sources_rank_by_size_and_language_and_a_unity_source_by_what_it_includes(tmp_path):
    texts = {
        "plain.c": "int a;\n" * 500,
        "small.cc": '#include "a.h"\n#include "b.h"\n',
        "names.cc": 'const char *names[] = {"a.cc", "b.cc", "c.cc", "d.cc"};\n',
        "kernel.cu": "int a;\n",
        "large.cc": "int a;\n" * 3000,
        "unity.cc": "".join(f'#include "{name}.cc"\n' for name in "abcd"),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    files = Files(str(tmp_path), tmp_path, None, {})
    guesses = [seconds(files, f"{tmp_path}/{name}") for name in texts]
    assert guesses == sorted(set(guesses))


def test_a_kernel_takes_longer_for_each_architecture_unless_threads_share_them(tmp_path):
    files, one = (
        Files(str(tmp_path), tmp_path, None, {}),
        "nvcc -gencode arch=compute_80,code=[compute_80,sm_80]",
    )
    three = f"{one} -gencode=arch=compute_86,code=sm_86 --generate-code=arch=compute_90,code=sm_90"
    lone, serial, parallel = (seconds(files, "/k.cu", each) for each in (one, three, f"{three} --threads 3"))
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
