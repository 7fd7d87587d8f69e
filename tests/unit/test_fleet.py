"""The broker and the dispatcher are FAKE."""

import asyncio
from concurrent.futures import Future
from unittest.mock import Mock

from orchestrator.coordinator import fleet as module
from orchestrator.wire.jobs import PROTOCOL, Figures, Job, JobResult, JournalPosition
from orchestrator.wire.messages import Environment, Worker


def play(monkeypatch, taken):
    """The worker picks up one job between renewals. Gives the offers of job 50, and its fault."""
    offers = []

    def offer(worker, id):
        offers.append(id)
        (sent := Future()).set_result(True)
        return sent

    async def main():
        monkeypatch.setattr(module, "Broker", lambda _: Mock(offer=offer))
        fleet = module.Fleet("", Mock(), {}, 10, Mock())
        with fleet.attending(Worker("w", 100, False, protocol=PROTOCOL)):
            jobs = [Job(str(n), JournalPosition("", "", 0), "", Environment({}), (), "") for n in range(100)]
            runs = [asyncio.create_task(fleet.run("w", job)) for job in jobs]
            await asyncio.sleep(0)
            for count in range(1, len(taken) + 1):
                fleet.renew("w", {str(number) for number in taken[:count]}, Figures())
            fleet.report(JobResult("50"))
        return (await asyncio.gather(*runs))[50].fault

    fault = asyncio.run(main())
    return offers.count("50"), fault


def test_a_job_that_waits_in_a_moving_queue_is_neither_offered_again_nor_lost(monkeypatch):
    assert play(monkeypatch, range(49)) == (1, "")


def test_a_job_that_later_ones_overtake_is_offered_again_and_at_last_lost(monkeypatch):
    offers, fault = play(monkeypatch, range(51, 100))
    assert (offers > 1, fault) == (True, "the worker w did not pick up the job")
