"""Runs a built program on this machine, with the terminal attached."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.client.local_folder import LocalFolder
from orchestrator.errors import OrchError, UsageError
from orchestrator.host import programs
from orchestrator.sandbox.fixed_root import FixedRoot
from orchestrator.sandbox.sandbox import ROOT
from orchestrator.wire.messages import Build, Program

_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT)  # They reach the program by themselves.
_HEEDING = ("env", "--default-signal=INT,QUIT")


def find_debugger() -> str:
    if not (found := shutil.which("gdb")):
        raise UsageError("--gdb needs gdb, and PATH has none", "Install it.")
    return found


def run(
    build: Build, target: str, arguments: Sequence[str], debugger: str, tell: Callable[[str], None]
) -> int:
    """Returns its status, as a shell would give it."""
    assert build.program
    program, local = build.program, LocalFolder(Path(build.out), build.local_folder)
    folder = local.path
    variables = {
        "GCOV_PREFIX": str(folder),
        "GCOV_PREFIX_STRIP": str(program.root.count("/")),
        "LLVM_PROFILE_FILE": f"{folder}/profile/%m.profraw",
        **os.environ,
    }
    found_in = [*(f"{folder}/{each}" for each in program.library_path), os.environ.get("LD_LIBRARY_PATH", "")]
    libraries = {"LD_LIBRARY_PATH": ":".join(filter(None, found_in))} if program.library_path else {}
    argv = [f"{folder}/{program.path}", *arguments]
    if debugger:
        commands = _for_gdb(build, program, folder, local.names(f"run {target}"), libraries)
        argv = [debugger, "-quiet", *(word for each in commands for word in ("-iex", each)), "--args", *argv]
    try:
        wrapper = _as_built(build, folder)
        with contextlib.nullcontext() if wrapper else _linked_at_root(build, folder, tell):
            return _attend(wrapper, argv, variables if debugger else variables | libraries)
    except OSError as error:
        raise OrchError(
            f"cannot run {argv[0]}: {error.strerror}", "It may have been built for another kind of machine."
        ) from None
    finally:
        gather_profiles(folder, program.root)


def gather_profiles(folder: Path, root: str) -> None:
    """`-fprofile-use=DIR` looks for each object's counters by its whole path, with # for each slash."""
    for counters in (each for top in ("build", "src") for each in (folder / top).rglob("*.gcda")):
        if not counters.with_suffix(".gcno").exists():
            (folder / "profile").mkdir(exist_ok=True)
            name = f"{root}/{counters.relative_to(folder)}".replace("/", "#")
            shutil.copyfile(counters, folder / "profile" / name)


def _for_gdb(
    build: Build, program: Program, folder: Path, names: Sequence[str], variables: Mapping[str, str]
) -> list[str]:
    """The first rule that fits a path applies. Split DWARF is sought among the folders of debug files."""
    generated = [name for name in names if name.startswith("src/")]
    rules = [(f"{program.root}/{name}", f"{folder}/{name}") for name in (*generated, "build")]
    rules.append((f"{program.root}/src", build.checkout))
    tops = {f"{folder}/{name.partition('/CMakeFiles/')[0]}" for name in names if name.endswith(".dwo")}
    debug = [f"{folder}/build", f"{folder}/src", *sorted({os.path.dirname(each) for each in tops} | tops)]
    return [
        *(f"set substitute-path {_quoted(old)} {_quoted(new)}" for old, new in rules),
        f"set debug-file-directory {':'.join([*debug, '/usr/lib/debug'])}",
        *(f"set environment {name}={value}" for name, value in variables.items()),
    ]


def _quoted(word: str) -> str:
    return '"{}"'.format(word.replace("\\", "\\\\").replace('"', '\\"'))


def _as_built(build: Build, folder: Path) -> list[str]:
    """Words that put the checkout and the built files at the paths that were compiled in, if that works."""
    bwrap = programs.at_hand("bwrap", "", os.environ.get("PATH", os.defpath))
    if (
        not (bwrap and build.program and build.program.root == ROOT)
        or os.environ.get("ORCH_SANDBOX") == "off"
    ):
        return []
    words = [str(bwrap), "--die-with-parent"]
    for item in os.scandir("/"):
        if item.path != ROOT:
            source = ("--symlink", os.readlink(item)) if item.is_symlink() else ("--dev-bind-try", item.path)
            words += [*source, item.path]
    (folder / "build").mkdir(exist_ok=True)
    words += ["--bind", build.checkout, f"{ROOT}/src", "--bind", f"{folder}/build", f"{ROOT}/build"]
    words += _HEEDING
    return [] if subprocess.run([*words, "true"], capture_output=True).returncode else words


@contextlib.contextmanager
def _linked_at_root(build: Build, folder: Path, tell: Callable[[str], None]) -> Iterator[None]:
    """With no sandbox, those paths are the fixed root's. Builds wait, or it would find their files there."""
    assert build.program
    root = FixedRoot(Path(build.program.root))
    try:
        with contextlib.suppress(OSError):
            if root.path.is_dir():
                if not root.take():
                    tell(f"Waiting for the build that uses {root.path}.")
                while not root.take():
                    time.sleep(0.05)
                root.clear()
                root.claim()
                (root.path / "src").symlink_to(build.checkout)
                (root.path / "build").symlink_to(folder / "build")
        yield
    finally:
        root.leave()


def _attend(wrapper: Sequence[str], argv: Sequence[str], variables: Mapping[str, str]) -> int:
    """Bubblewrap must ignore the terminal's signals too, or gdb would end with it."""
    for number in _FROM_THE_TERMINAL:
        signal.signal(number, signal.SIG_IGN if wrapper else lambda *_: None)
    with subprocess.Popen([*wrapper, *argv], env=variables) as process:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: process.send_signal(received))
        status = process.wait()
    return status if status >= 0 else 128 - status
