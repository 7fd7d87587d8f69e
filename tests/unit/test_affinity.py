"""A real command under the real strace. It tells where the kernel lets it run, which strace cannot hide."""

import os
import sys

from orchestrator.host import programs
from orchestrator.sandbox import affinity, process, tracer

SCRIPT = """
import os, re, time

def is_held():
    return re.search(r"Cpus_allowed_list:\\s*\\d+\\n", open("/proc/self/status").read()) is not None

def work_until(wanted):
    deadline = time.monotonic() + 60
    while (now := is_held()) != wanted and time.monotonic() < deadline:
        pass
    return now

first, told = is_held(), len(os.sched_getaffinity(0))
if not (child := os.fork()):
    while True:
        pass
crowded = work_until(False)
os.kill(child, 9)
os.wait()
print(first, told, crowded, work_until(True))
"""


def test_a_command_has_one_core_while_it_is_serial_and_is_told_of_all(tmp_path, monkeypatch):
    own, cores = os.sched_getaffinity(0), affinity.usable_cores()
    assert cores == (own if len(own) > 1 and max(own) < 64 else set())
    monkeypatch.setattr(
        affinity, "_LOOK_SECONDS", 0.5
    )  # A busy machine would let it go before it has looked.
    monkeypatch.setattr(affinity, "_SERIAL", 2.1)
    monkeypatch.setattr(affinity, "_WAKINGS", 10)
    strace = tracer.Tracer(str(programs.find({"strace": ""}, os.environ["PATH"])["strace"]))
    argv = strace.command([sys.executable, "-I", "-S", "-c", SCRIPT], str(tmp_path), cores=cores)
    if cores:
        finished = process.run(process.Launch(process.under_reaper(argv), {}, cores=cores))
        assert finished.output.split() == ["True", str(len(own)), "False", "True"]
        assert tracer.read(tmp_path, "/", lambda *_: None).recounted_cores
    assert os.sched_getaffinity(0) == own
