import threading
from contextlib import ExitStack

from workers.budget import Budget, Holding


def held(budget, stack, reserved):
    holding = Holding(1, reserved, threading.Event())
    stack.enter_context(budget.admitting(holding))
    return holding


def test_near_the_limit_only_the_youngest_job_stops_and_the_last_may_use_it_all():
    budget = Budget(4, 1000)
    with ExitStack() as stack:
        jobs = old, middle, young = [held(budget, stack, 100) for _ in range(3)]
        for job, now in ((young, 300), (middle, 100), (old, 600), (old, 700)):
            budget.gauge(job, now)
        assert [job.evicted for job in jobs] == [False, False, True]
        budget.gauge(old, 990)
        budget.gauge(old, 990)
        assert [job.stop.is_set() for job in jobs] == [False, True, True]
        budget.gauge(old, 1001)
        assert (old.evicted, old.peak) == (True, 1001)
