"""Real sandboxes on a real mirror, with shell commands for jobs and a fake coordinator."""

import os
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from orchestrator.host import programs
from orchestrator.sandbox.bubblewrap import Bubblewrap
from orchestrator.wire.jobs import FileState, Job
from orchestrator.wire.messages import Environment
from tests.support.project import processes_naming
from tests.unit.test_mirror import FakeJournal
from workers.job_sandbox import Tree
from workers.sandbox_pool import SandboxPool


class Bench:
    def __init__(self, folder, volatile):
        self.journal = FakeJournal(folder)
        self.journal.changes.append(FileState("build", "folder"))
        self.journal.write("src/a.h", "old")
        for name in ("layers", "sdk"):
            (folder / name).mkdir()
        (folder / "store").touch()
        sandbox = Bubblewrap(
            program=str(programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]), volatile=volatile
        )
        self.sandbox_pool = SandboxPool(
            folder / "layers", sandbox, folder / "bin/sccache", folder / "store", 1
        )
        environment = Environment({"PATH": os.defpath}, (str(folder / "sdk"),))
        self.job = Job("", self.journal.position(), "/orch", environment, (), "/orch/build", ("build/a.o",))
        self.used = set()

    def run(self, script, *words, variables=None, stop=None, **changes):
        with self.journal.view() as view:
            tree = Tree(view.folder, view.entries, {}, view.edition, view.added)
            with self.sandbox_pool.lend(replace(self.job, **changes), tree) as sandbox:
                self.used.add(sandbox.name)
                argv = ["sh", "-c", script, "job", *words]
                return sandbox.run(argv, variables or {}, stop or threading.Event(), lambda _: None)


@pytest.fixture(params=[True, False], ids=["util-linux", "bubblewrap"])
def bench(tmp_path, request):
    bench = Bench(tmp_path, request.param)
    with closing(bench.sandbox_pool):
        yield bench
    assert not os.listdir(tmp_path / "layers")
    assert not processes_naming(str(tmp_path))


_LOOK = "find /orch /tmp /var/tmp /dev/shm /run | sort; cat /orch/src/a.h; env | sort"


def test_like_jobs_share_a_sandbox_and_see_nothing_of_one_another(bench):
    fresh = bench.run(_LOOK).output
    assert bench.run("echo object > a.o; echo reads > /run/orch/reads.d", variables={"ONCE": "1"}).status == 0
    assert (bench.run(_LOOK).output, len(bench.used)) == (fresh, 1)


@pytest.mark.parametrize(
    "mess",
    [
        "echo x > /tmp/left",
        "echo x > /var/tmp/left",
        "echo x > /dev/shm/left",
        "echo x > /run/left",
        "echo new > /orch/src/a.h",
        "rm /orch/src/a.h",
        "mkdir /orch/build/made",
        "echo x > /orch/home/.rc",
        "ln -s /orch/src/a.h /orch/src/b.h",
        "(sleep 0.2; echo late > /orch/src/b.h) &",
        "kill -9 $PPID",
    ],
)
def test_no_mess_reaches_the_next_job(bench, mess):
    fresh = bench.run(_LOOK).output
    bench.run(mess)
    assert bench.run(f"sleep 0.3; {_LOOK}" if "sleep" in mess else _LOOK).output == fresh


def test_a_job_sees_what_has_changed_since_the_last(bench):
    assert bench.run("cat ../src/a.h; test ! -e ../src/b.h").status == 0
    bench.journal.write("src/a.h", "new")
    bench.journal.write("src/b.h", " and added")
    assert bench.run("cat ../src/a.h ../src/b.h").output == "new and added"


def test_a_job_sees_new_folders_that_the_last_found_missing(bench):
    assert bench.run("test ! -e gen -a ! -e out").status == 0
    bench.journal.changes += [FileState(f"build/{name}", "folder") for name in ("gen", "out")]
    finished = bench.run("cat gen/../../src/a.h && touch out/b.o", outputs=("build/out/b.o",))
    assert (finished.status, finished.output) == (0, "old")


def test_a_job_sees_the_folder_that_now_has_a_mounts_name(bench, tmp_path):
    (tmp_path / "sdk/version").write_text("1")
    assert bench.run('cat "$1"', f"{tmp_path}/sdk/version").output == "1"
    (tmp_path / "sdk").rename(tmp_path / "old")
    (tmp_path / "sdk").mkdir()
    (tmp_path / "sdk/version").write_text("2")
    assert bench.run('cat "$1"', f"{tmp_path}/sdk/version").output == "2"


def test_another_build_folder_or_environment_gets_another_sandbox(bench):
    bench.run(":")
    bench.run(":", build="other")
    assert bench.run("pwd", folder="/orch/src").output == "/orch/src\n"
    assert bench.run("echo $A", environment=Environment({"PATH": os.defpath, "A": "b"})).output == "b\n"
    assert len(bench.used) == 4


def test_words_stay_words(bench):
    words = ["", "a b", "$(echo x)", "'\"\\", "a\nb", "é\x81", "*", "x" * 100_000]
    finished = bench.run('printf "%s|" "$@" "$A"', *words, variables={"A": "$B 'c'\n"})
    assert finished.output == "|".join([*words, "$B 'c'\n", ""])


def test_a_jobs_status_and_output_are_its_own(bench):
    finished = bench.run("cat; echo one; printf two >&2; exit 3")
    assert (finished.status, finished.output) == (3, "one\ntwo")
    assert bench.run("kill -SEGV $$").reason == "exit status 139, SIGSEGV"


def test_stopping_a_job_ends_its_sandbox(bench, tmp_path):
    threading.Timer(0.1, (stop := threading.Event()).set).start()
    assert bench.run("sleep 600 & sleep 600", stop=stop).status
    assert not processes_naming(str(tmp_path))
