from orchestrator.report.timeline import spans_of
from orchestrator.wire.messages import Attempt, Event


def test_a_job_that_waited_for_its_batch_is_shown_when_it_ran():
    started = Attempt("1", "a.c", "compile", "w")
    finished = Attempt("1", "a.c", "compile", "w", outcome="ran", seconds=2, held=3)
    (span,) = spans_of([Event(1, 101, started=started), Event(2, 110, finished=finished)], 100)
    assert (span.start, span.end) == (5, 7)
