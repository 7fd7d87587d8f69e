"""Builds that the caches should serve, against ninja with sccache and with ccache."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers import CACHES, Peers
from benchmarks.sheet import Sheet, fill, spread
from benchmarks.subjects import SUBJECTS, Subject
from orchestrator.errors import OrchError
from tests.support import servers
from tests.support.driver import SLOTS, Driver, Result

_SPEEDUPS = {"sccache": 5, "ccache": 2}
_HITS_AFTER_A_MACRO = 0.95
_SLOWDOWN_WITH_NO_STORE = 1.1


class Trial:
    def __init__(self, sheet: Sheet, subject: Subject, scratch: Path) -> None:
        self._subject, self._scratch = subject, scratch
        self._metrics = f"127.0.0.1:{servers.free_port()}"
        self._checkouts = 0
        self._report = sheet.row

    def run(self, rounds: int) -> None:
        port = servers.free_port()
        variables = {"PATH": self._subject.path, "ORCH_SLOTS": str(SLOTS), "ORCH_METRICS": self._metrics}
        variables |= {"ORCH_CACHE": f"redis://127.0.0.1:{port}", "ORCH_IDLE_SECONDS": "86400"}
        with Driver(self._scratch / "home", variables) as orch:
            with servers.redis(port):
                orch.run("workers")
                usual = self._submit(orch).json["seconds"]
                self._submit(orch)  # It waits for the first one's second run.
                self._against_peers(orch, rounds)
                other = self._submit(orch.other_user(self._scratch / "user")).steps("compile")
                self._report("another user", f"{other.cached} hits, {other.ran} misses", not other.ran)
                if self._subject.is_tiny:
                    return
                self._without_the_action_cache(orch)
                self._after_a_macro(orch)
            self._without_the_store(orch, usual)
            with servers.redis(port):
                orch.run("stop")
                self._submit(orch, "-g")
                self._after_a_macro(orch, "-g")

    def _against_peers(self, orch: Driver, rounds: int) -> None:
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in ("orch", *CACHES)}
        with Peers(
            self._checkout(), self._scratch / "peers", self._subject.defines, SLOTS, self._subject.path
        ) as peers:
            peers.fill()
            for _ in range(rounds):
                times["orch"].append(self._time(orch))
                for launcher in CACHES:
                    times[launcher].append(peers.warm(launcher))
        for name, pairs in times.items():
            after, whole = spread([build for _, build in pairs], " s"), statistics.median(map(sum, pairs))
            self._report(name, f"{after} after configure, {whole:.2f} s in all")
        for launcher, target in _SPEEDUPS.items():
            pairs_of_rounds = zip(times[launcher], times["orch"], strict=True)
            ratio = statistics.median(theirs[1] / ours[1] for theirs, ours in pairs_of_rounds)
            self._report(
                f"against {launcher}", f"{ratio:.1f} times as fast (target: {target})", ratio >= target
            )

    def _time(self, orch: Driver) -> tuple[float, float]:
        """Seconds until the end of configure, and from there until the client has fetched and exited."""
        checkout, started = self._checkout(), time.time()
        result = orch.submit(checkout, *self._subject.defines)
        ended = time.time()
        if result.json["workers"] or result.steps("compile").ran:
            raise OrchError(
                f"a fresh checkout did not get every compile from the action cache: {result.json}"
            )
        configured = next(
            each.time for each in orch.events(result) if each.finished and each.finished.stage == "configure"
        )
        return configured - started, ended - configured

    def _without_the_action_cache(self, orch: Driver) -> None:
        def hits() -> list[float]:
            tiers = ("action-cache", "sccache")
            return [
                servers.metric(self._metrics, "orch_cache_hits_total", stage="compile", tier=each)
                for each in tiers
            ]

        orch.run("cache", "prune", "--actions")
        before, compiles = hits(), self._submit(orch).steps("compile")
        first, second = (int(after - earlier) for earlier, after in zip(before, hits(), strict=True))
        text = f"metrics: {first} action cache hits, {second} sccache hits; {compiles.ran} misses"
        self._report("action cache emptied", text, (first, second, compiles.ran) == (0, compiles.cached, 0))

    def _after_a_macro(self, orch: Driver, flags: str = "") -> None:
        result = self._submit(orch, flags, commit=2)
        compiles, attempts = result.steps("compile"), orch.run("logs", result.json["id"], "--json").json
        cuda = [each["outcome"] for each in attempts if each["step"].endswith(".cu")]
        share = compiles.cached / (compiles.cached + compiles.ran)
        text = f"{share:.1%} hits, {result.json['cache']['sccache_hits']} of them in sccache"
        text += f"; CUDA {cuda.count('cached')} of {len(cuda)}" if cuda else ""
        is_met = bool(flags) or (share >= _HITS_AFTER_A_MACRO and "ran" not in cuda)
        self._report(f"unused macro {flags}", text, is_met)

    def _without_the_store(self, orch: Driver, usual: float) -> None:
        orch.run("cache", "prune", "--actions")
        result = self._submit(orch)
        ratio = result.json["seconds"] / usual
        text = f"cold in {ratio:.2f} of the usual {usual:.0f} s (target: {_SLOWDOWN_WITH_NO_STORE})"
        self._report(
            "Redis stopped", text, ratio <= _SLOWDOWN_WITH_NO_STORE and not result.steps("compile").cached
        )

    def _submit(self, orch: Driver, flags: str = "", commit: int = 1) -> Result:
        added = [f"-DCMAKE_{language}_FLAGS={flags}" for language in ("CXX", "CUDA") if flags]
        return orch.submit(self._checkout(commit), *self._subject.defines, *added)

    def _checkout(self, commit: int = 1) -> Path:
        self._checkouts += 1
        folder = self._subject.check_out(self._scratch / f"checkout-{self._checkouts}")
        with (folder / self._subject.header).open("a") as header:
            header.write(f"#define UNUSED_COMMIT {commit}\n")
        return folder


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", nargs="+", default=["googletest", "example"], choices=SUBJECTS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.projects:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            Trial(sheet, SUBJECTS[name], Path(scratch)).run(arguments.rounds)


if __name__ == "__main__":
    sys.exit(fill(measure))
