"""The coordinator is FAKE."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.wire.batches import BATCH
from orchestrator.wire.jobs import JobResult
from workers import outbox


def test_results_that_may_wait_share_a_call_and_none_returns_before_it(monkeypatch):
    monkeypatch.setattr(outbox, "_HOLD_SECONDS", 60)
    calls = []
    box = outbox.Outbox(lambda rows: calls.append([result.id for result, _ in rows]))

    def send(number):
        box.send(JobResult(str(number)), may_wait=True)
        return any(str(number) in call for call in calls)

    with ThreadPoolExecutor(BATCH) as pool:
        assert all(pool.map(send, range(2 * BATCH)))
    assert sorted(id for call in calls for id in call) == sorted(map(str, range(2 * BATCH)))
    assert len(calls) == 2


def test_a_result_goes_alone_when_none_follows_and_says_how_long_it_was_held(monkeypatch):
    monkeypatch.setattr(outbox, "_HOLD_SECONDS", 0.05)
    rows = []
    outbox.Outbox(rows.extend).send(JobResult("alone"), may_wait=True)
    assert [(result.id, result.held >= 0.05) for result, _ in rows] == [("alone", True)]


def test_a_failed_call_leaves_the_next_one_clean():
    calls = []

    def report(rows):
        calls.append([result.id for result, _ in rows])
        if len(calls) == 1:
            raise ConnectionError

    box = outbox.Outbox(report)
    with pytest.raises(ConnectionError):
        box.send(JobResult("lost"))
    box.send(JobResult("next"))
    assert calls == [["lost"], ["next"]]
