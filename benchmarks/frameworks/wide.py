"""A framework on 128 slots, against a bound and distcc. The compilers SLEEP for their recorded times."""

import operator
from functools import partial

from benchmarks.frameworks.checkout import Framework
from benchmarks.frameworks.cluster import cluster
from benchmarks.frameworks.compilers import CONFIG_FLAGS
from benchmarks.frameworks.plain import plain_times, with_distcc
from benchmarks.frameworks.watching import Watched, watch
from benchmarks.sheet import Sheet
from tests.support.simulation import lower_bound

_WORKERS, _SLOTS, _ROUNDS = 2, 128, 3


def measure(sheet: Sheet, framework: Framework) -> None:
    """The first build has only estimates, and cold workers. Each has a new workspace, and no cache."""
    plain, builds = plain_times(framework), list[Watched]()
    bound = plain.outside_ninja + lower_bound(plain.steps, _SLOTS)
    sheet.row("the bound", f"{bound:.1f} s, of which {plain.outside_ninja:.1f} s lie outside ninja")
    with cluster(framework, 1, _WORKERS, _SLOTS) as replay:

        def by_orch() -> float:
            flags = (*CONFIG_FLAGS, "--clean", "--no-cache", "--no-verify")
            build = watch(replay.network.client, replay.coordinator, replay.folder, *flags, asks_status=False)
            submitted, (first, last), packed = build.events[0].time, build.compiling(), build.packed()
            sheet.row(
                f"round {len(builds)}" if builds else "the first build",
                f"{first - submitted:.0f} s to the first compile, {last - first:.0f} s to the last's end, "
                f"{packed - last:.0f} s to the wheel; {build.cpu_for_a_compile():.1f} ms of CPU a compile",
            )
            builds.append(build)
            return packed - submitted

        by_orch()
        by_distcc = partial(with_distcc, framework, replay.folder, _WORKERS, _SLOTS)
        times = sheet.in_turns({"orch": by_orch, "distcc": by_distcc}, _ROUNDS)
    lost = [each.reason for build in builds for each in build.attempts() if each.fault == "lost"]
    sheet.row("jobs lost", f"{len(lost)} {'; '.join(set(lost))}", not lost)
    sheet.at_most("against the bound", [each / bound for each in times["orch"]], 1.1)
    sheet.at_most("against distcc", [*map(operator.truediv, times["orch"], times["distcc"])], 1)
    sheet.at_most("the coordinator, a compile", [each.cpu_for_a_compile() for each in builds[1:]], 10, " ms")
