"""The trial of sccache with a compiler. The runs are fakes."""

import os
from itertools import count
from types import SimpleNamespace

from workers.probes import Probes

JOB = SimpleNamespace(probe=("cc", "-x", "c"), tools={})


def test_only_a_repeated_failure_counts_against_sccache_and_only_for_a_day(tmp_path):
    def works(probes, under_sccache, bare=True):
        def run(argv, under):
            (tmp_path / "probe.o").write_text(str(next(numbers)))
            return under_sccache.pop(0) if under else bare

        return probes.works(JOB, tmp_path, str(tmp_path), run)

    numbers = count()
    assert works(Probes(tmp_path / "once", __file__), [False, True, True])
    probes = Probes(tmp_path / "twice", __file__)
    assert works(probes, [False], bare=False)
    assert not works(probes, [False, False])
    assert not works(probes, [])
    os.utime(next((tmp_path / "twice").glob("v1/*.broken")), (0, 0))
    assert works(probes, [True, True])
