"""The pure core, driven by a fake cluster that answers its commands."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.schedule import protocol as p
from orchestrator.schedule.protocol import Need, Node, Place, Retry
from orchestrator.schedule.scheduler import MAX_LOSSES, Scheduler


def place(name, slots, *serves, host="", has_gpu=False):
    return Place(name, host or name, slots, frozenset(serves or Need), has_gpu)


class FakeCluster:
    def __init__(self, *places):
        self.scheduler, self.runs, self.running, self.log = Scheduler(), {}, [], []
        for each in places:
            self.send(p.PlaceJoined(each))

    def add(self, nodes, runs=None, graph=1, build="", **options):
        self.runs[graph] = runs or {}
        self.send(p.GraphAdded(graph, build or str(graph), nodes, range(len(nodes)), **options))

    def send(self, event):
        commands = self.scheduler.handle(event)
        self.log += commands
        self.running += [command for command in commands if isinstance(command, p.Start)]
        checks = [command for command in commands if isinstance(command, p.Check)]
        for check in sorted(checks, key=lambda check: -check.priority):
            verdict = self.runs[check.graph].get(check.step, p.Run(Need.COMPILER))
            self.send(p.StepChecked(check.graph, check.step, verdict))

    def finish(self, outcome=None, position=0):
        self.send(p.AttemptFinished(self.running.pop(position).attempt, outcome or p.Done()))

    def told(self, kind):
        return [command for command in self.log if isinstance(command, kind)]

    def steps(self):
        return [start.step for start in self.running]


def test_the_longest_remaining_path_goes_first():
    cluster = FakeCluster(place("w", 1))
    cluster.add([Node(seconds=5), Node(seconds=1), Node((1,), seconds=9)])
    while cluster.running:
        cluster.finish()
    assert [start.step for start in cluster.told(p.Start)] == [1, 2, 0]
    assert cluster.log[-1] == p.GraphEnded(1, True)


def test_a_link_runs_while_other_compiles_go_on():
    cluster = FakeCluster(place("w", 2))
    cluster.add([Node(seconds=2), Node(), Node((0,))], {2: p.Run(Need.COORDINATOR)})
    cluster.finish()
    assert cluster.steps() == [1, 2]


def test_cuda_goes_to_a_device_first_and_cxx_spills_only_while_no_cuda_waits():
    toolkit = (Need.COMPILER, Need.CUDA)
    cluster = FakeCluster(
        place("cpu", 1, Need.COMPILER), place("kit", 1, *toolkit), place("gpu", 1, *toolkit, has_gpu=True)
    )
    cuda = dict.fromkeys((0, 1, 3), p.Run(Need.CUDA))
    cluster.add([Node(seconds=seconds) for seconds in (9, 8, 7, 1, 6)], cuda)
    assert [start.place for start in cluster.running] == ["gpu", "kit", "cpu"]
    cluster.finish()
    cluster.finish()
    assert [(start.step, start.place) for start in cluster.running] == [(2, "cpu"), (3, "gpu"), (4, "kit")]


def test_a_place_that_refuses_a_toolchain_gets_no_more_of_it_and_the_last_refusal_strands_it():
    cluster = FakeCluster(place("odd", 1), place("sound", 1))
    cluster.add([Node()] * 3, dict.fromkeys(range(3), p.Run(Need.COMPILER, toolchain="gcc")))
    cluster.finish(p.Refused())
    assert ([start.place for start in cluster.running], cluster.scheduler.stranded(1)) == (["sound"], [])
    cluster.finish(p.Refused())
    assert (cluster.running, cluster.scheduler.stranded(1)) == ([], [0])
    cluster.send(p.PlaceJoined(place("new", 1)))
    assert [start.place for start in cluster.running] == ["new"]


@pytest.mark.parametrize(("steps", "held"), [(10, 4), (4, 2)])
def test_one_more_job_a_slot_is_staged_except_near_the_end(steps, held):
    cluster = FakeCluster(*(Place(name, name, 1, frozenset(Need), stages=True) for name in "ab"))
    cluster.add([Node()] * steps)
    assert len(cluster.running) == held


def test_places_on_one_host_share_its_slots():
    cluster = FakeCluster(place("c", 1, Need.COORDINATOR, host="h"), place("w", 1, Need.COMPILER, host="h"))
    cluster.add([Node(), Node()], {0: p.Run(Need.COORDINATOR)})
    assert len(cluster.running) == 1


def test_a_small_build_is_not_stuck_behind_a_large_one():
    cluster = FakeCluster(place("w", 2))
    cluster.add([Node(seconds=100)] * 10)
    cluster.add([Node()], graph=2)
    cluster.finish()
    assert [start.graph for start in cluster.running] == [1, 2]


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_a_small_build_is_staged_at_once_on_workers_that_a_large_one_keeps_full(workers):
    serves = frozenset([Need.COMPILER])
    cluster = FakeCluster(*(Place(f"w{each}", f"w{each}", 2, serves, stages=True) for each in range(workers)))
    cluster.add([Node(seconds=100)] * 100, user="alice")
    cluster.add([Node()] * 2, graph=2, user="bob")
    assert [start.graph for start in cluster.running] == [1] * 4 * workers + [2]
    assert cluster.scheduler.census.blocked_on(2) is Need.COMPILER
    for _ in range(workers + 1):
        cluster.finish()
    assert [start.graph for start in cluster.running].count(2) == 2
    assert cluster.scheduler.census.blocked_on(2) is None


@pytest.mark.parametrize(("seconds", "held"), [(0.05, 20), (5, 2)])
def test_quick_compiles_are_staged_on_this_machine_but_keep_no_generator_out(seconds, held):
    cluster = FakeCluster(place("c", 2, Need.COORDINATOR, host="h"), place("w", 2, Need.COMPILER, host="h"))
    cluster.add([Node(seconds=seconds)] * 200)
    assert len(cluster.running) == held
    cluster.add([Node()], {0: p.Run(Need.COORDINATOR)}, graph=2)
    for _ in range(held - 1):
        cluster.finish(p.Done(seconds))
    assert [start.graph for start in cluster.running][:2] == [1, 2]


def test_a_user_gains_no_slots_by_submitting_more_builds():
    cluster = FakeCluster(place("w", 4))
    for graph in (1, 2, 3):
        cluster.add([Node(seconds=100)] * 10, graph=graph, user="alice")
    cluster.add([Node()] * 10, graph=4, user="bob")
    census = cluster.scheduler.census
    assert (census.blocked_on(4), census.wanted_slots()) == (Need.COMPILER, {Need.COMPILER: 40})
    for _ in range(8):
        cluster.finish()
    assert (census.holders()["bob", "4"], census.blocked_on(4)) == (2, None)


def test_a_step_lends_its_slot_to_the_graph_that_it_starts():
    cluster = FakeCluster(place("w", 1))
    cluster.add([Node(), Node()])
    cluster.add([Node(seconds=1)], graph=2, build="1", parent=cluster.running[0].attempt)
    cluster.finish(position=1)
    cluster.finish(position=1)
    assert p.GraphEnded(2, True) in cluster.log
    assert [start.graph for start in cluster.running] == [1]


def test_retries_wait_the_stated_total_and_then_give_up():
    cluster = FakeCluster(place("w", 1))
    cluster.add([Node()], {0: p.Run(Need.COORDINATOR, Retry(9, 4, 600))})
    while cluster.running:
        cluster.finish(p.Failed(1))
        cluster.send(p.DelayElapsed(1, 0))
    assert [start.number for start in cluster.told(p.Start)] == list(range(1, 10))
    assert sum(delay.seconds for delay in cluster.told(p.Delay)) == pytest.approx(4)
    assert cluster.log[-2:] == [p.GiveUp(1, 0), p.GraphEnded(1, False)]


def test_retries_stop_once_failed_attempts_have_used_their_time():
    assert Retry(9, 4, 600).delay(2, 599) is not None
    assert Retry(9, 4, 600).delay(2, 600) is None


def test_a_lost_attempt_is_no_failure_until_it_keeps_being_lost():
    cluster = FakeCluster(place("w", 1))
    cluster.add([Node()])
    while cluster.running:
        cluster.finish(p.Lost())
    assert [start.number for start in cluster.told(p.Start)] == [1] * MAX_LOSSES
    assert cluster.log[-1] == p.GraphEnded(1, False)


def test_a_cancelled_graph_ends_only_once_its_attempts_have():
    cluster = FakeCluster(place("w", 1))
    cluster.add([Node(), Node()])
    cluster.send(p.GraphCancelled(1))
    assert cluster.log[-1] == p.Abort(1, cluster.running[0].attempt)
    cluster.finish(p.Lost())
    assert (cluster.log[-1], cluster.running) == (p.GraphEnded(1, False), [])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.randoms(use_true_random=False), st.integers(1, 4))
def test_any_graph_keeps_order_slots_and_pools_and_builds_all_that_failures_allow(random, slots):
    nodes = [
        Node(
            tuple(need for need in range(step) if random.random() < 0.2),
            (),
            random.random(),
            random.choice(["", "one"]),
        )
        for step in range(random.randint(1, 14))
    ]
    alone = {
        step: p.Run(Need.COORDINATOR, alone=True) for step in range(len(nodes)) if random.random() < 0.15
    }
    cluster, done, failed = FakeCluster(place("w", slots)), set(), set()
    cluster.add(nodes, alone, pools={"one": 1}, keep_going=True)
    while steps := cluster.steps():
        assert len(steps) <= (slots if alone.keys().isdisjoint(steps) else 1)
        assert sum(nodes[step].pool == "one" for step in steps) <= 1
        assert all(done.issuperset(nodes[step].needs) for step in steps)
        position, fails = random.randrange(len(steps)), random.random() < 0.1
        (failed if fails else done).add(steps[position])
        cluster.finish(p.Failed() if fails else p.Done(), position)
    started = Counter(start.step for start in cluster.told(p.Start))
    assert started == Counter(step for step, node in enumerate(nodes) if done.issuperset(node.needs))
    assert cluster.told(p.GraphEnded) == [p.GraphEnded(1, not failed)]


def test_links_share_the_memory_and_one_that_is_too_large_still_runs():
    cluster = FakeCluster(Place("here", "here", 4, frozenset([Need.COORDINATOR]), memory=10))
    links = {step: p.Run(Need.COORDINATOR, memory=size) for step, size in enumerate((6, 4, 30, 1))}
    cluster.add([Node(seconds=9 - step) for step in links], links)
    for running in ([0, 1], [1], [2], [3]):
        assert cluster.steps() == running
        cluster.finish()


def test_each_device_takes_one_job_and_leaves_the_slots_free():
    cluster = FakeCluster(place("w", 1, Need.COMPILER), place("w/devices", 2, Need.DEVICE))
    cluster.add([Node()] * 4, dict.fromkeys(range(3), p.Run(Need.DEVICE)))
    assert sorted(start.place for start in cluster.running) == ["w", "w/devices", "w/devices"]


def roomy(name, slots, memory):
    return Place(name, name, slots, frozenset(Need), memory=memory)


def weighing(*sizes, slots=()):
    """Steps in order of urgency."""
    runs = {
        step: p.Run(Need.COMPILER, memory=size, slots=slots[step] if step < len(slots) else 1)
        for step, size in enumerate(sizes)
    }
    return [Node(seconds=1000 - step) for step in runs], runs


def test_light_steps_fill_in_around_heavy_ones():
    cluster = FakeCluster(roomy("w", 8, 100))
    cluster.add(*weighing(40, 40, 40, *[5] * 10))
    assert cluster.steps() == [0, 1, 3, 4, 5, 6]
    cluster.finish()
    assert cluster.steps() == [1, 3, 4, 5, 6, 2]


@pytest.mark.parametrize("heavy", [{"memory": 70}, {"slots": 3}])
def test_a_heavy_step_starts_once_those_that_were_there_before_it_have_ended(heavy):
    cluster = FakeCluster(roomy("w", 4, 100))
    nodes = [Node(seconds=2), Node((0,), seconds=99), *[Node(seconds=1)] * 100]
    cluster.add(
        nodes,
        {**dict.fromkeys(range(102), p.Run(Need.COMPILER, memory=25)), 1: p.Run(Need.COMPILER, **heavy)},
    )
    for _ in range(4):
        cluster.finish()
    assert 1 in cluster.steps()
    assert len(cluster.running) == 2


def test_threads_take_slots_but_never_more_than_there_are():
    cluster = FakeCluster(roomy("w", 4, 0))
    cluster.add(*weighing(0, 0, 0, slots=(3, 1, 16)))
    assert [start.slots for start in cluster.running] == [3, 1]
    cluster.finish()
    cluster.finish()
    assert [start.slots for start in cluster.running] == [4]


def test_a_heavy_step_waits_for_a_worker_that_is_large_enough():
    cluster = FakeCluster(roomy("small", 2, 10), roomy("large", 1, 100))
    cluster.add(*weighing(50, 50, 5))
    assert [(start.step, start.place) for start in cluster.running] == [(0, "large"), (2, "small")]


@pytest.mark.parametrize(
    ("outcome", "reservations"),
    [(p.Starved(12, killed=True), [10, 24, 100]), (p.Starved(20), [10, 30, 30, 30, 100])],
)
def test_a_starved_step_gets_more_then_a_whole_worker_and_then_needs_a_larger_one(outcome, reservations):
    cluster = FakeCluster(roomy("w", 4, 100))
    cluster.add(*weighing(10))
    while cluster.running:
        cluster.finish(outcome)
    assert [start.memory for start in cluster.told(p.Start)] == reservations
    assert cluster.scheduler.stranded(1) == [0]
    cluster.send(p.PlaceJoined(roomy("larger", 4, 150)))
    assert [(start.place, start.number) for start in cluster.running] == [("larger", 1)]


def test_a_lost_step_goes_elsewhere_and_a_place_that_is_set_aside_is_the_last_resort():
    cluster = FakeCluster(place("bad", 1), place("good", 1))
    cluster.add([Node(), Node((0,)), Node((0,))])
    cluster.finish(p.Lost())
    cluster.send(p.PlaceJudged("bad", True))
    cluster.finish()
    assert [start.place for start in cluster.told(p.Start)] == ["bad", "good", "good"]
    cluster.send(p.PlaceLeft("good"))
    assert cluster.running[-1].place == "bad"


def test_the_time_left_is_the_longer_of_path_and_work_at_the_pace_so_far():
    cluster = FakeCluster(place("w", 2))
    cluster.add([*[Node(seconds=95)] * 5, Node(tuple(range(5)), seconds=5)])

    def left(elapsed):
        return cluster.scheduler.seconds_left(1, {start.attempt: elapsed for start in cluster.running})

    assert (left(0), left(40)) == (240, 200)
    cluster.finish(p.Done(195))
    assert left(0) == 385
    for _ in range(3):
        cluster.finish(p.Done(190))
    assert left(20) == 180


def test_the_time_left_knows_that_a_pool_takes_its_steps_in_turn():
    cluster = FakeCluster(place("w", 4))
    cluster.add([Node(seconds=2, pool="one")] * 3, pools={"one": 1})
    assert cluster.scheduler.seconds_left(1, {cluster.running[0].attempt: 1}) == 5


def test_a_pool_holds_on_each_machine_and_not_across_them():
    cluster = FakeCluster(place("a", 4), place("b", 4))
    cluster.add([Node(seconds=2, pool="heavy")] * 6 + [Node(seconds=1)], pools={"heavy": 2})
    assert sorted(start.place for start in cluster.running if start.step < 6) == ["a", "a", "b", "b"]
    assert 6 in cluster.steps()
    assert cluster.scheduler.stranded(1) == []


def test_children_beside_their_parent_use_its_slot_one_at_a_time_even_if_it_runs_alone():
    cluster = FakeCluster(place("home", 1, Need.COORDINATOR), place("w", 1, Need.COMPILER, host="home"))
    cluster.add([Node()], {0: p.Run(Need.COORDINATOR, alone=True)})
    for graph in (2, 3):
        cluster.add([Node()], graph=graph, build="1", parent=cluster.running[0].attempt, beside_parent=True)
    assert [start.graph for start in cluster.running] == [1, 2]
    cluster.finish(position=1)
    assert [start.graph for start in cluster.running] == [1, 3]
    cluster.finish(position=1)
    assert [share.slots for _, share in cluster.scheduler.load()] == [1, 1]


@pytest.mark.parametrize(("transfer", "places"), [(0.1, ["home", "far"]), (60, ["home"])])
def test_a_step_leaves_the_coordinator_only_if_that_ends_sooner(transfer, places):
    cluster = FakeCluster(place("far", 1, Need.ANYWHERE), place("home", 1, Need.COORDINATOR, Need.ANYWHERE))
    cluster.add([Node(seconds=5)] * 2, dict.fromkeys((0, 1), p.Run(Need.ANYWHERE, transfer=transfer)))
    assert [start.place for start in cluster.running] == places


@pytest.mark.parametrize(
    ("seconds", "memory", "slots"),
    [
        ([9], 1, [3]),
        ([9, 9], 1, [2, 2]),
        ([9] * 5, 1, [1] * 4),
        ([90, 1, 1, 1, 1], 1, [3, 1]),
        ([9], 40, [2]),
    ],
    ids=["idle", "shared", "busy", "critical", "memory"],
)
def test_a_kernel_gets_the_slots_that_would_idle_or_that_the_critical_path_needs(seconds, memory, slots):
    cluster = FakeCluster(Place("w", "w", 4, frozenset([Need.CUDA, Need.COMPILER]), memory=100))
    runs = dict.fromkeys(range(len(seconds)), p.Run(Need.CUDA, memory=memory, most_slots=3))
    cluster.add([Node(seconds=each) for each in seconds], runs)
    assert [(start.slots, start.memory) for start in cluster.running] == [
        (each, each * memory) for each in slots
    ]


def test_a_job_that_far_outlasts_its_record_starts_once_more_when_a_slot_is_free():
    cluster = FakeCluster(place("a", 1, Need.COMPILER), place("b", 1, Need.COMPILER))
    cluster.add(
        [Node(seconds=2), Node(seconds=1)], dict.fromkeys((0, 1), p.Run(Need.COMPILER, is_timed=True))
    )
    cluster.send(p.TimePassed(1, {1: 9}))
    cluster.finish(position=1)
    cluster.send(p.TimePassed(1, {1: 3}))
    assert not cluster.told(p.Duplicate)
    for _ in range(2):
        cluster.send(p.TimePassed(1, {1: 9}))
    assert cluster.told(p.Duplicate) == [p.Duplicate(1, 1, "b")]
    cluster.finish()
    assert [share.slots for _, share in cluster.scheduler.load()] == [0, 0]


@pytest.mark.parametrize(("seconds_on_a", "is_duplicated"), [(10, True), (1, False)])
def test_a_job_with_no_record_starts_again_only_if_its_worker_has_proved_slow(seconds_on_a, is_duplicated):
    cluster = FakeCluster(place("a", 1, Need.COMPILER), place("b", 1, Need.COMPILER))
    cluster.add([Node(seconds=1)] * 3)
    cluster.finish(p.Done(seconds_on_a, peak=1))
    cluster.finish(p.Done(1, peak=1))
    cluster.send(p.TimePassed(1, {3: 500}))
    assert bool(cluster.told(p.Duplicate)) == is_duplicated
