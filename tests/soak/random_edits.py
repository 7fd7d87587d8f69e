"""Edit random projects at random, and compare each of Orch's builds with a clean one by CMake and ninja.

`python -m tests.soak.random_edits [--first SEED] [--count N] [--remote]` exits with 1 if any file differs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random

from orchestrator.client.api import Api
from orchestrator.client.cluster import connect
from orchestrator.client.link import Link
from orchestrator.client.submit import Submission, submit
from orchestrator.errors import OrchError
from orchestrator.launch.embedded import launcher
from orchestrator.launch.embedded.home import Home
from orchestrator.store.digests import digest_file
from tests.soak.random_project import Project
from tests.support.machines import Network

BUILDS_PER_SEQUENCE = 4
_CONFIG = '[config.cpu-linux]\ncodegen = { wait = 0 }\nartifacts = ["build/%s/**"]\n'
_CONFIGURE = "cmake -GNinja -Sinner -B../build/inner -DCMAKE_BUILD_TYPE=Release"
_COMMAND = f'command = "{_CONFIGURE} && ninja -C ../build/inner"\n'
_OUTER = """\
cmake_minimum_required(VERSION 3.20)
project(outer NONE)
include(ExternalProject)
if(DEFINED SETTING)
  set(given -DSETTING=${SETTING})
endif()
ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner BINARY_DIR inner INSTALL_COMMAND ""
  CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release -DOUTSIDE=${OUTSIDE} ${given})
"""
# What a checkout holds beside the project, which lies in inner/.
WAYS_IN = {
    "cmake": {"orch.toml": 'source = "inner"\n' + _CONFIG % "out"},
    "command": {"orch.toml": _CONFIG % "inner/out" + _COMMAND},
    "external": {"orch.toml": _CONFIG % "inner/out", "CMakeLists.txt": _OUTER},
}

Files = dict[str, str] | None  # each file's digest or symlink's target; None if the build failed


def _write(folder: Path, old: dict[str, str], new: dict[str, str], random: Random) -> None:
    """Half of the edits keep the file's mtime."""
    for name in old.keys() - new.keys():
        (folder / name).unlink()
    for name, text in sorted(new.items() - old.items()):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        before = path.stat() if name in old and random.random() < 0.5 else None
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def _build_clean(project: Project, folder: Path, defines: list[str]) -> Files:
    _write(
        folder / "src", {}, {name: text for name, text in project.files().items() if name[0] != "."}, Random()
    )
    configure = ["cmake", "-GNinja", "-Ssrc", "-Bbuild", "-DCMAKE_BUILD_TYPE=Release"]
    try:
        for command in (
            [*configure, *(f"-D{item}" for item in defines)],
            ["ninja", "-Cbuild", "-j1"],
        ):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                if "#error broken" not in done.stdout:
                    raise OrchError(f"the random project is at fault:\n{done.stdout}{done.stderr}")
                return None
        made = (folder / "build/out").iterdir()
        return {path.name: os.readlink(path) if path.is_symlink() else digest_file(path) for path in made}
    finally:
        shutil.rmtree(folder)


def _compare(asked: Submission, api: Api, home: Home, theirs: Files, which: str) -> Counter[str]:
    _, build = submit(asked, home, lambda: api, lambda _: None)
    events = list(api.events(build.id))
    build = events[-1].ended or build
    ours = {item.path: item.content for item in api.artifacts(build.id)} if not build.failure else None
    if ours != theirs:
        names = sorted({name for name, _ in (ours or {}).items() ^ (theirs or {}).items()})
        outputs = "".join(event.finished.output for event in events if event.finished)
        raise OrchError(f"{which}: {names} differ. {build.failure or ''}\n{outputs}")
    compiles = build.steps["compile"]
    tally = Counter(compiled=compiles.ran, cached=compiles.cached, current=compiles.current, builds=1)
    ran = (event.finished for event in events if event.finished and event.finished.outcome == "ran")
    tally.update(f"remote {each.stage}" for each in ran if each.worker and each.stage != "compile")
    tally.update(
        {f"shared {stage}": build.steps[stage].cached for stage in ("configure", "codegen", "package")}
    )
    tally.update(retries=build.steps["codegen"].retries, failed=int(ours is None))
    return tally


def run_sequence(seed: int, api: Api, home: Home, scratch: Path, remote: bool = False) -> Counter[str]:
    """Raises at the first difference. Returns what became of Orch's compiles, and how many builds failed."""
    random, folder, way = Random(seed), scratch / str(seed), list(WAYS_IN)[seed % len(WAYS_IN)]
    tally = Counter({way: 1})
    states = [Project.random(random)]
    written: dict[str, str] = {}
    checkout, moves_after = folder / "first", seed // len(WAYS_IN) % BUILDS_PER_SEQUENCE
    for number in range(BUILDS_PER_SEQUENCE):
        project = states[-1]
        files = dict(WAYS_IN[way])
        for name, text in project.files().items():
            files[name if name.startswith("../") else f"inner/{name}"] = text
        checkout.mkdir(parents=True, exist_ok=True)
        _write(checkout, written, files, random)
        written, defines = files, [*project.defines(), f"OUTSIDE={folder}/outside"]
        theirs, which = (
            _build_clean(project, folder / "clean", defines),
            f"seed {seed} ({way}), build {number}",
        )
        tally += _compare(Submission(checkout, defines=defines, remote=remote), api, home, theirs, which)
        if number == moves_after:  # The later edits then start from what the cache gave.
            checkout = shutil.copytree(checkout, folder / "second", copy_function=shutil.copy)
            asked = Submission(checkout, defines=defines, remote=remote)
            tally += _compare(asked, api, home, theirs, f"{which} in a fresh checkout")
        for _ in range(random.randint(1, 3)):
            project = project.edited(random)
        states.append(random.choice(states) if number and random.random() < 0.2 else project)
    shutil.rmtree(folder)
    return tally


@contextmanager
def _embedded(folder: Path) -> Iterator[Api]:
    home = Home(folder / "home")
    try:
        yield connect("", home, print, to_submit=True)
    finally:
        launcher.stop(home)


@contextmanager
def _networked(folder: Path) -> Iterator[Api]:
    """The builds share the coordinator's one slot, so generators and links spill over to the workers."""
    with Network(folder / "machines") as network:
        network.coordinator("--slots=1", isolated=False)
        network.worker("sees-outside", "--slots=2", mounts=["--ro-bind", folder / "seeds", folder / "seeds"])
        network.worker("apart", "--slots=1")
        yield Api(Link(network.address, network.tokens["client"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--remote", action="store_true", help="on a coordinator with two workers")
    arguments = parser.parse_args()
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ["ORCH_SECOND_RUN_AFTER"] = "1d"  # A fresh checkout starts it.
    seeds, tally = range(arguments.first, arguments.first + arguments.count), Counter[str](differences=0)
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1) as pool,
    ):
        home, scratch = Home(Path(folder, "home")), Path(folder, "seeds")
        scratch.mkdir()
        with (_networked if arguments.remote else _embedded)(Path(folder)) as api, ExitStack() as ending:
            ending.callback(pool.shutdown, cancel_futures=True)
            for future in [
                pool.submit(run_sequence, seed, api, home, scratch, arguments.remote) for seed in seeds
            ]:
                try:
                    tally.update(future.result())
                except OrchError as error:
                    print(f"error: {error}", file=sys.stderr, flush=True)
                    tally.update(differences=1)
                tally.update(sequences=1)
                if tally["sequences"] % 50 == 0 or tally["sequences"] == len(seeds):
                    print(", ".join(f"{count:,} {name}" for name, count in sorted(tally.items())), flush=True)
    return int(tally["differences"] > 0)


if __name__ == "__main__":
    sys.exit(main())
