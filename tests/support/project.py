"""A small CMake project on disk, and the real `orch` program to build it with."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import psutil

from orchestrator.store.digests import digest_text

ROOT = Path(__file__).parents[2]
GIT_IDENTITY = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def prints(expression, *headers, form="%d"):
    """The text of a C or C++ program that prints one value."""
    includes = "".join(f"{h}\n" if h.startswith("#") or ";" in h else f'#include "{h}"\n' for h in headers)
    return f'#include <stdio.h>\n{includes}int main(void) {{ printf("{form}", {expression}); return 0; }}\n'


def run(*command, cwd=None, **variables):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **GIT_IDENTITY, **variables}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without_nvcc():
    hidden = [("--tmpfs", folder) for folder in Path("/usr/local").glob("cuda*") if not folder.is_symlink()]
    return [word for pair in hidden for word in pair] + [
        "--ro-bind",
        "/dev/null",
        os.path.realpath(shutil.which("nvcc")),
    ]


def processes_naming(word):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * any(word in argument for argument in process.cmdline())
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def many_sources(project, count):
    project.program(prints("1"), "file(GLOB more more/*.c)\ntarget_sources(app PRIVATE ${more})")
    for number in range(count):
        project.write(f"more/{number}.c", f"#include <stdio.h>\nint value_{number};\n")


def launcher(project, script):
    """A wrapper that runs `script` before each compile."""
    project.write("launcher", f'#!/bin/sh\n{script}\nexec "$@"\n', executable=True)
    project.append(
        "CMakeLists.txt",
        "set_target_properties(app PROPERTIES C_COMPILER_LAUNCHER ${CMAKE_SOURCE_DIR}/launcher)",
    )


def slow_sources(project, count, seconds=0.5):
    """Each compile takes a while, on no CPU."""
    many_sources(project, count)
    launcher(project, f"sleep {seconds}")


def compiles(project):
    return [attempt for attempt in project.orch("logs", "--json").json if attempt["stage"] == "compile"]


class Project:
    def __init__(self, folder, cluster):
        self.folder = self.top = folder
        self.cluster = cluster
        self.out = folder / "dist" / "cpu-linux"
        # It keeps other tests' cache entries away: sccache hashes a -D with a reserved name, used or not.
        # The objects stay the same, so links need it too.
        self.mark = f"_TEST_{digest_text(str(folder))[:12]}"
        folder.mkdir(parents=True, exist_ok=True)

    def cmake(self, body, languages="C"):
        head = f"cmake_minimum_required(VERSION 3.20)\nproject(test {languages})\n"
        marks = f"add_definitions(-D{self.mark})\nadd_link_options(-D{self.mark})\n"
        self.write("CMakeLists.txt", f"{head}{marks}{dedent(body)}\n")

    def program(self, text, body=""):
        """One executable, `app`, from main.c."""
        self.cmake(f"add_executable(app main.c)\n{dedent(body)}")
        self.write("main.c", text)

    def config(self, lines=""):
        self.write("orch.toml", f"[config.cpu-linux]\n{lines}")

    def mark_kernel(self, name):
        """sccache keys nvcc's parts by their text alone, which an unused -D does not reach."""
        self.append(name, f"__device__ int {self.mark}_own;\n")

    def write(self, name, text, executable=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        path.chmod(0o755 if executable else 0o644)

    def read(self, name):
        return (self.folder / name).read_text()

    def edit(self, name, old, new):
        assert old in self.read(name)
        (self.folder / name).write_text(self.read(name).replace(old, new))

    def append(self, name, text):
        (self.folder / name).write_text(self.read(name) + dedent(text))

    def remove(self, name):
        (self.folder / name).unlink()

    def git(self, *arguments):
        return run("git", "-c", "protocol.file.allow=always", *arguments, cwd=self.folder).strip()

    def commit(self, message="a commit"):
        if not (self.folder / ".git").exists():
            self.git("init", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message)

    def copy(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True, ignore=shutil.ignore_patterns("dist"))
        return Project(folder, self.cluster)

    def orch(self, *arguments, **variables):
        result = self.cluster.run(*arguments, cwd=self.top, **variables)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def submit(self, *flags, **variables):
        return self.cluster.submit(self.top, *flags, **variables)

    def fail(self, *flags, status=1, **variables):
        result = self.orch("submit", "--json", *flags, **variables)
        assert result.status == status, result.stderr
        return result

    def output(self, name="app"):
        return run(self.out / name)

    def built(self, *flags, **variables):
        """What the program prints after a submit."""
        self.submit(*flags, **variables)
        return self.output()

    def clean_output(self, *flags):
        """What the program prints after a fresh build by CMake and ninja."""
        source = self.copy(self.folder.with_name("clean")).folder
        try:
            run("cmake", "-GNinja", "-B", "build", "-DCMAKE_BUILD_TYPE=Release", *flags, cwd=source)
            run("ninja", "-C", "build", cwd=source)
            return run(source / "build" / "app")
        finally:
            shutil.rmtree(source)

    def artifacts(self):
        return sorted(
            os.path.relpath(item["path"], self.out)
            for item in self.orch("status", "--json").json["artifacts"]
        )

    def state(self):
        """Everything in the checkout but the output folder, with each file's time."""
        paths = (path for path in self.folder.rglob("*") if path.is_file() and "dist" not in path.parts)
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


class CommandProject(Project):
    """The same project, built by a command of its own that runs CMake and ninja."""

    def config(self, lines=""):
        command = "cmake -GNinja -S/orch/src -B/orch/build/inner && ninja -C/orch/build/inner"
        super().config(f'artifacts = ["build/inner/app"]\ncommand = "{command}"\n{lines}')


class ExternalProject(Project):
    """The same project, as a dependency that another builds with `ExternalProject_Add`."""

    def __init__(self, folder, cluster):
        super().__init__(folder / "inner", cluster)
        self.top = folder
        self.out = folder / "dist" / "cpu-linux"
        add = 'ExternalProject_Add(inner SOURCE_DIR /orch/src/inner BINARY_DIR inner INSTALL_COMMAND "")'
        head = "cmake_minimum_required(VERSION 3.20)\nproject(outer NONE)\ninclude(ExternalProject)"
        (folder / "CMakeLists.txt").write_text(f"{head}\n{add}\n")

    def config(self, lines=""):
        self.write("../orch.toml", f'[config.cpu-linux]\nartifacts = ["build/inner/app"]\n{lines}')
