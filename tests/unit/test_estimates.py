from orchestrator.execute.files import Files
from orchestrator.stages.estimates import seconds


def test_sources_rank_by_size_and_language_and_a_unity_source_by_what_it_includes(tmp_path):
    texts = {
        "plain.c": "int a;\n" * 500,
        "small.cc": '#include "a.h"\n#include "b.h"\n',
        "kernel.cu": "int a;\n",
        "large.cc": "int a;\n" * 3000,
        "unity.cc": "".join(f'#include "{name}.cc"\n' for name in "abcd"),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    files = Files(str(tmp_path), tmp_path, None, {})
    guesses = [seconds(files, f"{tmp_path}/{name}") for name in texts]
    assert guesses == sorted(set(guesses))
