import pytest

from tests.support import recording
from tests.support.recording import Recorded, Recording
from tests.support.simulation import TARGET, lower_bound, places, simulate


def step(seconds, *needs, megabytes=0):
    return Recorded("compile", seconds, 0, megabytes, "", list(needs))


def test_the_bound_counts_what_must_come_before_and_after_the_work():
    steps = [step(3), *(step(2, 0) for _ in range(8)), step(5, *range(1, 9))]
    assert [lower_bound(steps, slots) for slots in (1, 4, 100)] == [24, 12, 10]


def test_history_starts_the_long_step_first_and_memory_holds_steps_back():
    build = Recording({}, [step(1), step(1), step(1), step(1), step(4)])
    assert [simulate(build, places(2, 2, 1 << 30), known) for known in ([1, 1, 1, 1, 4], [0] * 5)] == [4, 6]
    assert simulate(Recording({}, [step(1, megabytes=600)] * 2), places(2, 2, 1 << 30), [1, 1]) == 2


@pytest.mark.parametrize("name", sorted(path.stem for path in recording.FOLDER.glob("*.json")))
def test_a_recorded_build_on_simulated_workers_is_near_its_bound(name):
    build = recording.load(name)
    seconds = simulate(build, places(16, 16, 64 << 30), [each.seconds for each in build.steps])
    assert 1 - 1e-9 <= seconds / lower_bound(build.steps, 16) <= TARGET
