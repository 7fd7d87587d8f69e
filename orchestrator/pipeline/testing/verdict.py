"""Says whether a test has passed, by CTest's rules."""

import signal
from dataclasses import dataclass
from enum import StrEnum

from orchestrator.action.model import Result
from orchestrator.pipeline.testing.ctest import Case, matches


class State(StrEnum):
    PASSED = "passed"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class Verdict:
    state: State
    reason: str = ""
    output: str = ""
    seconds: float = 0.0


def judge(case: Case, result: Result, output: str) -> tuple[State, str]:
    """`output` is all of it, if the test has an expression."""
    status = result.exit_status
    if result.timed_out:
        return State.FAILED, f"timed out after {case.timeout:g} s"
    if status < 0:
        return State.FAILED, signal.strsignal(-status) or f"signal {-status}"

    def found(name: str) -> str:
        return next((each for each in case.listed(f"{name}_REGULAR_EXPRESSION") if matches(each, output)), "")

    if status == case.properties.get("SKIP_RETURN_CODE") or found("SKIP"):
        return State.SKIPPED, "it asked to be skipped"
    if wanted := case.listed("PASS_REGULAR_EXPRESSION"):
        fault = "" if found("PASS") else f"its output lacks {' or '.join(wanted)}"
    else:
        fault = f"exit status {status}" if status else ""
    fault = f"its output has {found('FAIL')}" if found("FAIL") else fault
    if case.properties.get("WILL_FAIL"):
        fault = "" if fault else "it passed, and has WILL_FAIL"
    return State.FAILED if fault else State.PASSED, fault
