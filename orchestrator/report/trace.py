"""A build's timeline in the Trace Event format, which Perfetto opens."""

import json
from typing import Any

from orchestrator.report.findings import Findings, describe

MARK = b'{"generator": "Orch"'


def render(findings: Findings) -> str:
    """A worker is a process, and a slot a thread. Steps on the critical path have the category `critical`."""
    critical = {span.attempt.id for span in findings.critical}
    lanes = sorted({(span.attempt.worker, span.slot) for span in findings.spans})
    processes = {worker: number for number, worker in enumerate(dict(lanes), 1)}
    threads = {lane: number for number, lane in enumerate(lanes, len(processes) + 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": worker or "coordinator"}}
        for worker, pid in processes.items()
    ]
    events += (
        {
            "ph": "M",
            "name": "thread_name",
            "pid": processes[worker],
            "tid": tid,
            "args": {"name": f"slot {slot + 1}"},
        }
        for (worker, slot), tid in threads.items()
    )
    for span in findings.spans:
        attempt, start = span.attempt, round(span.start * 1e6)
        events.append(
            {
                "ph": "X",
                "name": attempt.step,
                "cat": attempt.stage + (",critical" if attempt.id in critical else ""),
                "pid": processes[attempt.worker],
                "tid": threads[attempt.worker, span.slot],
                "ts": start,
                "dur": round(span.end * 1e6) - start,
                "args": describe(span),
            }
        )
    return json.dumps({"generator": "Orch", "traceEvents": events, "displayTimeUnit": "ms"})
