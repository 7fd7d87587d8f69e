"""Celery's sending is FAKE, to inject its faults."""

import asyncio

import pytest
from celery import Celery
from kombu.exceptions import OperationalError

from orchestrator.coordinator.broker import Broker


@pytest.mark.parametrize(("error", "is_logged"), [(OperationalError, False), (ValueError, True)])
def test_a_failed_offer_is_not_taken_and_only_a_surprise_is_logged(monkeypatch, caplog, error, is_logged):
    def fail(*_, **__):
        raise error("the cause")

    async def offer():
        broker = Broker("redis+socket:///nowhere")
        return await asyncio.gather(*(asyncio.wrap_future(broker.offer("w", job)) for job in "ab"))

    monkeypatch.setattr(Celery, "send_task", fail)
    assert asyncio.run(offer()) == [False, False]
    assert ("the cause" in caplog.text) == is_logged
