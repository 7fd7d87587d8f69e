"""Cold builds on one machine, by Orch on a running cluster and by its peers. Every cache starts empty."""

import argparse
import operator
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.peers import PEERS, Peers
from benchmarks.sheet import Sheet, fill, seconds
from benchmarks.subjects import SUBJECTS, Subject
from tests.support import servers
from tests.support.driver import SLOTS, Driver

_TARGETS = {"orch": ("sccache", 1), "orch, sccache off": ("ninja", 1.03)}


def _orch(subject: Subject, cache: str) -> float:
    variables = {"PATH": subject.path, "ORCH_SLOTS": str(SLOTS), "ORCH_CACHE": cache}
    with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home"), variables) as orch:
        orch.run("workers")
        return seconds(partial(orch.submit, subject.check_out(Path(folder, "source")), *subject.defines))


def _peer(subject: Subject, name: str, hosts: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        source = subject.check_out(Path(folder, "source"))
        with Peers(source, Path(folder, "peers"), subject.defines, SLOTS, subject.path, hosts) as peers:
            return peers.cold(name)


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", nargs="+", default=list(SUBJECTS), choices=SUBJECTS)
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with servers.distcc(1, SLOTS, [Path("/usr/bin/cc"), Path("/usr/bin/c++")]) as hosts:
        for name in arguments.projects:
            print(name, flush=True)
            subject = SUBJECTS[name]
            contenders = {peer: partial(_peer, subject, peer, hosts) for peer in arguments.peers}
            for (own, (peer, _)), cache in zip(_TARGETS.items(), ("", "off"), strict=True):
                contenders |= {own: partial(_orch, subject, cache)} if peer in arguments.peers else {}
            times = sheet.in_turns(contenders, arguments.rounds)
            for own, (peer, target) in _TARGETS.items():
                if own in times:
                    sheet.at_most(
                        f"against {peer}", [*map(operator.truediv, times[own], times[peer])], target
                    )


if __name__ == "__main__":
    sys.exit(fill(measure))
