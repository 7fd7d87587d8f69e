from concurrent.futures import ThreadPoolExecutor

from orchestrator.wire.jobs import Job, JournalPosition
from orchestrator.wire.messages import Environment
from workers import docket as docket_module
from workers.docket import Docket

JOB = Job("one", JournalPosition("w", "e", 0), "/orch", Environment(), ("cc",), "/orch/build")


def test_a_job_starts_once_however_often_its_message_comes():
    docket = Docket()
    docket.add(JOB)
    assert docket.started() == []
    assert (docket.start("one")[0], docket.start("one"), docket.started()) == (JOB, None, ["one"])
    docket.finish("one")
    assert (docket.start("one"), docket.started()) == (None, [])


def test_a_message_may_come_before_its_job(monkeypatch):
    monkeypatch.setattr(docket_module, "_OVERTAKING_SECONDS", 60)
    docket = Docket()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(docket.start, "one")
        docket.add(JOB)
        assert starting.result()[0] == JOB


def test_a_job_that_is_stopped_while_it_waits_never_starts():
    docket = Docket()
    docket.add(JOB)
    assert (docket.stop("one"), docket.start("one")) == (True, None)


def test_a_job_that_has_started_is_told_to_stop():
    docket = Docket()
    docket.add(JOB)
    _, stop = docket.start("one")
    assert (docket.stop("one"), stop.is_set()) == (False, True)
