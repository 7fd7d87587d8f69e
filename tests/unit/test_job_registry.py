from concurrent.futures import ThreadPoolExecutor

from orchestrator.wire.jobs import Job, JournalPosition
from orchestrator.wire.messages import Environment
from workers import job_registry as registry_module
from workers.job_registry import JobRegistry

JOB = Job("one", JournalPosition("w", "e", 0), "/orch", Environment(), ("cc",), "/orch/build")


def test_a_job_starts_once_however_often_its_message_comes():
    registry = JobRegistry()
    registry.add(JOB)
    assert registry.started() == []
    assert (registry.start("one")[0], registry.start("one"), registry.started()) == (JOB, None, ["one"])
    registry.finish("one")
    assert (registry.start("one"), registry.started()) == (None, [])


def test_a_message_may_come_before_its_job(monkeypatch):
    monkeypatch.setattr(registry_module, "_OVERTAKING_SECONDS", 60)
    registry = JobRegistry()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(registry.start, "one")
        registry.add(JOB)
        assert starting.result()[0] == JOB


def test_a_job_that_is_stopped_while_it_waits_never_starts():
    registry = JobRegistry()
    registry.add(JOB)
    assert (registry.stop("one"), registry.start("one")) == (True, None)


def test_a_job_that_has_started_is_told_to_stop():
    registry = JobRegistry()
    registry.add(JOB)
    _, stop = registry.start("one")
    assert (registry.stop("one"), stop.is_set()) == (False, True)
