"""The commands in the README, the manual and the help run as written, in a network that leads nowhere."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from orchestrator.cli import examples
from tests.support.driver import PROGRAM, Driver
from tests.support.project import ROOT, Project, prints, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
# These need a Docker engine, a cluster or a running systemd. Only the files that they name are checked.
NOT_RUN = ("docker ", "deploy/up", "kubectl ", "sudo ")
SERVES = re.compile(r"\borch (coordinator|worker)( |$)")
PRELUDE = """
set -e -o pipefail
serve() {
    : > $log
    bash -c "exec env $1" &> $log &
    until grep -q 'listens on\\|joined' $log; do kill -0 $! || { cat $log >&2; return 1; }; sleep 0.2; done
}
end() { kill $1; wait $1; }
"""


def lines_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines()]


def as_run(line):
    """A command that stays in the foreground is stopped once it serves."""
    if line.startswith("make "):
        return f"(cd {ROOT}; make --dry-run {line[5:]}\n) > /dev/null"
    if line.startswith("python -m benchmarks."):
        return f"(cd {ROOT}; {line})"
    token = "ORCH_TOKEN=the-manuals-own-token"
    if "build-1:7420" in line:
        secured = "--tls-cert ca.pem --tls-key key.pem" if "ca.pem" in line else ""
        own = f"serve {shlex.quote(line)}; end $!" if SERVES.search(line) else line
        return (
            f"(export {token}; serve 'orch coordinator {secured}'; first=$!; log=$log.2; {own}; end $first)"
        )
    return f"serve {shlex.quote(line)}; end $!" if SERVES.search(line) else line


def run_lines(lines, folder):
    project = Project(folder / "your-project", None)
    body = """
    add_library(core SHARED main.c)
    option(WITH_GPU "" OFF)
    if(WITH_GPU)
      enable_language(CUDA)
      add_library(kernels kernel.cu)
    endif()
    file(WRITE ${CMAKE_BINARY_DIR}/some.log "")
    """
    project.program(prints("1", "config.h"), body)
    project.write("kernel.cu", "")
    project.write("config.h", "")
    (folder / "hosts").write_text("127.0.0.1 localhost build-1 cache-1\n")
    certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=build-1"
    run("openssl", *certificate.split(), "-addext", "subjectAltName=DNS:build-1", cwd=project.folder)
    script = "\n".join([PRELUDE, f"log={folder}/log", "set -x", *map(as_run, lines), "orch stop"])
    apart = ["--dev-bind", "/", "/", "--unshare-user", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
    variables = Driver(folder / "home").variables
    done = subprocess.run(
        [
            "bwrap",
            *apart,
            "--uid",
            "1000",
            "--die-with-parent",
            "--ro-bind",
            "hosts",
            "/etc/hosts",
            "bash",
            "-c",
            script,
        ],
        cwd=folder,
        env={**variables, "PATH": f"{PROGRAM.parent}:{variables['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_the_commands_of_the_readme_and_the_manual(tmp_path):
    lines = [line for page in PAGES if page != TUTORIAL for line in lines_of(page)]
    for line in (line for line in lines if line.startswith(NOT_RUN)):
        assert all((ROOT / path).exists() for path in re.findall(r"(?<!\S)deploy/\S+", line)), line
    assert lines[0].startswith("pip install . ")  # which the next test runs
    run_lines([line for line in lines[1:] if not line.startswith(NOT_RUN)], tmp_path)


def test_the_tutorial_word_for_word(tmp_path):
    script, expected = ["set -e -o pipefail"], []
    for name, kind, text in re.findall(
        r"(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL
    ):
        if name:
            script.append(f"mkdir -p $(dirname {name}); printf %s {shlex.quote(text)} > {name}")
        for line in text.splitlines() if kind == "sh" else ():
            script += ["echo @@", line]
            expected.append(line.partition("# prints ")[2])
    with Driver(tmp_path / "home", {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}) as orch:
        argv = ["bash", "-c", "\n".join(["exec 2>&1", *script])]
        done = subprocess.run(argv, cwd=tmp_path, env=orch.variables, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
    for words, output in zip(expected, done.stdout.split("@@\n")[1:], strict=True):
        assert words in output


@pytest.mark.long
def test_the_readmes_installation_brings_all_that_a_report_needs(project, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run("sh", "-c", f". {tmp_path}/venv/bin/activate; {lines_of(PAGES[0])[0]}", cwd=ROOT)
    project.program(prints("1"))
    project.submit()
    assert "Wrote" in run(
        tmp_path / "venv/bin/orch", "report", cwd=project.folder, **project.cluster.variables
    )


@pytest.mark.long
def test_the_examples_in_the_help(tmp_path):
    lines = dict.fromkeys(line for each in examples._EXAMPLES.values() for line in each)
    del lines["orch health"]  # It needs a running coordinator: see test_metrics.py.
    # The tutorial's test, test_team.py and test_matrix.py have what these need.
    elsewhere = "orch (develop|test|run|token|workers drain|submit --python)"
    lines = [line for line in lines if not re.match(elsewhere, line)]
    run_lines(["cd your-project", *lines], tmp_path)


def test_every_link_in_the_manual_leads_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (
                    page.name,
                    anchor,
                )
