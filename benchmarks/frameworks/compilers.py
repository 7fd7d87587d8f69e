"""Sets up a checkout whose compilers are FAKE: they give back what a real build recorded."""

import json
import shutil
import tomllib
from pathlib import Path

from benchmarks.frameworks import record
from benchmarks.frameworks.checkout import CONFIG, HERE, Framework, commit
from tests.support.driver import run

REPLAY = "replay"
CONFIG_FLAGS = ("--config", REPLAY)
_FOR_TOOLS = ("CC", "CXX", "LDFLAGS")
_EDITED = {"onnxruntime": "onnxruntime/core/graph/model.cc", "pytorch": "aten/src/ATen/native/Loss.cpp"}
_REAL = {"onnxruntime": ("gcc", "g++"), "pytorch": ("clang", "clang++")}
# A program, since Orch would cache nothing that a script compiles.
_STARTER = """#include <unistd.h>
int main(int count, char **given) {
  char *words[count + 4];
  words[0] = "sh", words[1] = %s, words[2] = %s, words[3] = %s;
  for (int at = 1; at <= count; at++) words[at + 3] = given[at];
  return execv("/bin/sh", words);
}
"""


def has_objects(framework: Framework) -> bool:
    """If not, the replay makes stubs, and its wheel cannot work."""
    steps = record.load(framework.name)
    return all((framework.store / "files" / step.output).exists() for step in steps if step.is_compile)


def set_pace(framework: Framework, pace: float) -> None:
    """Each compile then takes this share of its recorded time."""
    for step in record.load(framework.name):
        if step.is_compile:
            file = framework.store / "times" / step.output
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{step.seconds * pace:.2f} {step.size}\n")


def flags_for(framework: Framework, target: str) -> list[str]:
    """With a target no setup.py runs, which would turn the config's variables into CMake's options."""
    variables = tomllib.loads(framework.config)["config"][CONFIG].get("env", {})
    options = (f"-D{name}={value}" for name, value in variables.items() if name not in _FOR_TOOLS)
    return [*CONFIG_FLAGS, "--target", target, *options]


def edit(framework: Framework, checkout: Path) -> None:
    """Of one source, whose object then differs."""
    with (checkout / _EDITED[framework.name]).open("a") as source:
        source.write("// An edit.\n")


def check_out(framework: Framework) -> Path:
    """With a config named `REPLAY`."""
    store, folder = framework.store, framework.store.with_name(f"{framework.name}-checkout")
    (store / "bin").mkdir(parents=True, exist_ok=True)
    (store / "folder").write_text(f"{record.BUILD_FOLDERS[framework.name]}\n")
    (store / "edited").write_text(f"{_EDITED[framework.name]}\n")
    script = shutil.copy(HERE / "replaying-compiler.sh", store)
    for name in _REAL[framework.name]:
        source = _STARTER % tuple(json.dumps(str(word)) for word in (script, store, shutil.which(name)))
        run(["gcc", "-x", "c", "-", "-o", f"bin/{name}"], store, source)
    framework.configure()
    shutil.rmtree(folder, ignore_errors=True)
    run(["git", "clone", "--quiet", framework.folder, folder], store)
    cc, cxx = (store / "bin" / name for name in _REAL[framework.name])
    lines = [f"[config.{REPLAY}]", f'extends = "{CONFIG}"', f'env = {{ CC = "{cc}", CXX = "{cxx}" }}']
    lines += [] if has_objects(framework) else ["verify = false"]
    (folder / "orch.toml").write_text("\n".join([framework.config, *lines, ""]))
    commit(folder)
    return folder
