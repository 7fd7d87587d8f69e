"""The report's analysis, on made-up events."""

from orchestrator.observe.metrics import Metrics
from orchestrator.observe.profile import Pass, Profile, Vertex
from orchestrator.report.findings import examine
from orchestrator.schedule.protocol import Need, Node, Place
from orchestrator.wire.messages import Attempt, Build, Event

PLACES = {
    "w": Place("w", "w", 2, frozenset([Need.COMPILER]), stages=True),
    "c": Place("c", "c", 2, frozenset([Need.COORDINATOR])),
}


def examined(times, *passes):
    """An attempt whose name starts with w ran on the worker. A third number is its time in a slot."""
    events = []
    for name, (start, end, *own) in times.items():
        where = (name, name, "compile", "w" * name.startswith("w"))
        seconds = own[0] if own else end - start
        events += [
            Event(0, start, started=Attempt(*where)),
            Event(0, end, finished=Attempt(*where, 1, "ran", seconds)),
        ]
    profile = Profile.decode(Profile("", list(passes), PLACES if passes else {}).encode())
    return examine(
        Build("b", "", "", "", "succeeded", 0), sorted(events, key=lambda each: each.time), profile, [], []
    )


def vertex(name, *needs):
    return Vertex(list(needs), [name], "COMPILER" if name.startswith("w") else "COORDINATOR")


def test_twice_the_workers_halve_only_what_waited_for_a_slot():
    times = {
        "configure": (0, 1),
        "w1": (1, 6),
        "w2": (1, 5),
        "w3": (1, 9, 4),
        "w4": (1, 9, 3),
        "link": (9, 11),
    }
    main = [*map(vertex, ("w1", "w2", "w3", "w4")), vertex("link", 0, 1, 2, 3)]
    found = examined(times, Pass("", {}, [vertex("configure")]), Pass("", {}, main))
    assert [span.attempt.id for span in found.critical] == ["configure", "w1", "link"]
    assert (found.critical_seconds, found.saving) == (8, 3)
    assert [span.slot for span in found.spans if span.attempt.worker] == [0, 1, 1, 0]


def test_a_nested_build_lies_on_the_path_of_the_command_that_waited_for_it():
    times = {"command": (0, 9, 2), "w1": (1, 8), "w2": (1, 3), "verify": (9, 10)}
    passes = [
        Pass("command", {}, [vertex("w1"), vertex("w2")]),
        *(Pass("", {}, [vertex(name)]) for name in ("command", "verify")),
    ]
    found = examined(times, *passes)
    assert ([span.attempt.id for span in found.critical], found.critical_seconds) == (
        ["command", "w1", "verify"],
        10,
    )


def test_with_no_profile_the_order_in_time_stands_in():
    found = examined({"configure": (0, 1), "w1": (1, 6), "w2": (1, 5), "link": (6, 7)})
    assert ([span.attempt.id for span in found.critical], found.saving) == (["configure", "w1", "link"], None)


def test_a_profile_keeps_the_steps_that_ran_and_what_joins_them():
    nodes = [Node(), Node((0,)), Node((1, 4)), Node((2,)), Node(), Node((3,))]
    profile = Profile()
    profile.add(nodes, {}, {1: vertex("first"), 3: vertex("last")}, None)
    assert [(each.needs, each.attempts) for each in profile.passes[0].vertices] == [
        ([], ["first"]),
        ([2], ["last"]),
        ([0], []),
    ]


def test_configs_make_a_bounded_number_of_labels():
    metrics = Metrics()
    labels = {metrics.expect(f"{number}{'x' * 100}") for number in range(100)}
    assert (len(labels), max(map(len, labels))) == (19, 64)
