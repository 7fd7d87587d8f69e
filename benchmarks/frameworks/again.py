"""What a framework costs once it has been built, against its own tools. The compilers are FAKE."""

import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.frameworks import compilers
from benchmarks.frameworks.build import try_package
from benchmarks.frameworks.checkout import Framework, commit
from benchmarks.frameworks.compilers import CONFIG_FLAGS
from benchmarks.frameworks.plain import PlainTimes, plain_times
from benchmarks.sheet import Sheet, seconds
from orchestrator.errors import OrchError
from tests.support.driver import Driver, Result, run

_VARIABLES = {"ORCH_CACHE": "off", "ORCH_LOG_LEVEL": "info"}
_SECOND_RUN_SECONDS = 1800
_ROUNDS = 3


class _Trial:
    def __init__(self, sheet: Sheet, framework: Framework, plain: PlainTimes, orch: Driver) -> None:
        self._sheet = sheet
        self._framework = framework
        self._plain = plain
        self._orch = orch
        self._folder = compilers.check_out(framework)

    def submit(self) -> None:
        first, took = self._submit(self._folder)
        self._sheet.row("the first build", f"{took:.1f} s")
        self._unread_changes(first)
        self._edit()
        last = self._commit()
        self._new_checkouts(last)
        self._restart(last)

    def _submit(self, folder: Path, *flags: str) -> tuple[Result, float]:
        started = time.monotonic()
        return self._orch.submit(folder, *CONFIG_FLAGS, *flags), time.monotonic() - started

    def _unread_changes(self, first: Result) -> None:
        folder = self._folder
        for label, change in (
            ("a clean tree's first edit", "echo >> SECURITY.md"),
            ("a new notes file", "echo > notes.txt"),
            ("git add", "git add notes.txt"),
        ):
            run(["sh", "-c", change], folder)
            result, took = self._submit(folder)
            is_met = not result.steps("configure").ran and _wheel(result) == _wheel(first)
            self._sheet.row(label, f"{took:.1f} s; ran: {_ran(result)}", is_met)

    def _edit(self) -> None:
        compilers.edit(self._framework, self._folder)
        result, took = self._submit(self._folder, "--no-verify")
        own = self._plain.after_an_edit
        self._sheet.row("one source edited", f"{took:.1f} s, against {own:.1f} s; ran: {_ran(result)}")
        self._sheet.at_most("against its own", [took / own], 1)

    def _commit(self) -> Result:
        commit(self._folder)
        result, took = self._submit(self._folder)
        steps = self._orch.run("explain", result.json["id"], "cmake", "--json").json["steps"]
        configure = sum(each["seconds"] for each in steps if each["stage"] == "configure")
        self._sheet.row(
            "a new commit", f"{took:.1f} s, {configure:.1f} s of them to configure; ran: {_ran(result)}"
        )
        self._sheet.at_most("against plain CMake", [configure / self._plain.configure], 0.5)
        return result

    def _new_checkouts(self, last: Result) -> None:
        self._sheet.row("the second run", self._await_second_run())
        result, took = self._submit(self._clone("second"))
        text = f"{took:.1f} s, against {self._plain.configure:.1f} s; ran: {_ran(result)}"
        self._sheet.row("a new checkout", text, _wheel(result) == _wheel(last))
        self._sheet.at_most("against plain CMake", [took / self._plain.configure], 1)
        audited, _ = self._submit(self._clone("audited"), "--audit-cache=1")
        audit, is_same = audited.json["audit"], _wheel(audited) == _wheel(last)
        text = f"{audit['checked']:,} checked, mismatches: {audit['mismatches']}; the same wheel: {is_same}"
        self._sheet.row("a full audit", text, is_same and not audit["mismatches"])

    def _restart(self, last: Result) -> None:
        self._submit(self._folder)
        self._orch.run("stop")
        result, took = self._submit(self._folder)
        self._orch.run("stop")
        start = seconds(lambda: self._orch.run("workers"))
        text = f"{took:.1f} s, of which the start takes {start:.1f} s; ran: {_ran(result)}"
        self._sheet.row("nothing, after `orch stop`", text, _wheel(result) == _wheel(last))
        self._sheet.at_most("beyond the start", [took - start], 2, " s")

    def develop(self) -> None:
        venv = self._orch.home.with_name("venv")
        run([sys.executable, "-m", "venv", venv], self._folder)

        results = []

        def develop() -> None:
            path = f"{venv}/bin:{os.environ['PATH']}"
            results.append(self._orch.run("develop", self._folder, *CONFIG_FLAGS, "--json", PATH=path))
            if results[-1].status:
                raise OrchError(f"orch develop failed:\n{results[-1].stderr[-3000:]}")

        def after_an_edit() -> float:
            compilers.edit(self._framework, self._folder)
            return seconds(develop)

        self._sheet.row("the first `orch develop`", f"{seconds(develop):.1f} s")
        self._sheet.row("the second", f"{seconds(develop):.1f} s; ran: {_ran(results[-1])}")
        self._plain.develop()
        times = self._sheet.in_turns({"its own": self._plain.develop, "orch develop": after_an_edit}, _ROUNDS)
        beyond = statistics.median(times["orch develop"]) - statistics.median(times["its own"])
        self._sheet.at_most("beyond its own", [beyond], 0.5, " s")
        steps = self._orch.run("report", results[-1].json["id"], "--json").json["critical_path_seconds"]
        outside = times["orch develop"][-1] - steps
        self._sheet.row("the last round", f"{outside:.1f} s outside its steps; ran: {_ran(results[-1])}")
        self._sheet.row("the editable package", try_package(self._framework.name, venv))

    def _await_second_run(self) -> str:
        log, deadline = self._orch.home / "cluster/log", time.monotonic() + _SECOND_RUN_SECONDS
        while " can be shared; " not in (text := log.read_text().rpartition('"build succeeded')[2]):
            if time.monotonic() > deadline:
                raise OrchError("the second run does not end")
            time.sleep(0.5)
        return text.rpartition('"message": "')[2].partition('"')[0]

    def _clone(self, name: str) -> Path:
        folder = self._orch.home.with_name(name)
        run(["git", "clone", "--quiet", self._folder, folder], self._folder)
        return folder


def _wheel(result: Result) -> str:
    return str(result.json["artifacts"][0]["sha256"])


def _ran(result: Result) -> str:
    counts = ((stage, each["ran"]) for stage, each in result.json["steps"].items())
    return ", ".join(f"{count} {stage}" for stage, count in counts if count) or "nothing"


def measure_submit(sheet: Sheet, framework: Framework) -> None:
    _measure(_Trial.submit, sheet, framework, second_run_after="10s")


def measure_develop(sheet: Sheet, framework: Framework) -> None:
    _measure(_Trial.develop, sheet, framework, second_run_after="1d")  # so that no round runs beside it


def _measure(
    part: Callable[[_Trial], None], sheet: Sheet, framework: Framework, second_run_after: str
) -> None:
    plain, scratch = plain_times(framework), framework.store.with_name(f"{framework.name}-again")
    compilers.set_pace(framework, 0)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    with Driver(scratch / "home", _VARIABLES | {"ORCH_SECOND_RUN_AFTER": second_run_after}) as orch:
        part(_Trial(sheet, framework, plain, orch))
