"""The pure core as a state machine, on a fake cluster whose workers come, go, fail and run out of memory."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from orchestrator.schedule import protocol as p
from orchestrator.schedule.protocol import Need, Node, Place, Retry
from orchestrator.schedule.scheduler import Scheduler

WORK = frozenset([Need.COMPILER, Need.CUDA])
PLACES = {
    place.name: place
    for place in (
        Place("coordinator", "here", 2, frozenset([Need.COORDINATOR]), memory=100),
        Place("local", "here", 2, WORK, memory=100),
        Place("small", "small", 3, frozenset([Need.COMPILER]), memory=40),
        Place("far", "far", 2, WORK, has_gpu=True, stages=True, memory=200),
    )
}
WORKERS = st.sampled_from(["local", "small", "far"])
RANDOM = st.randoms(use_true_random=False)
POOLS = {"one": 1, "two": 2}


class Cluster(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scheduler, self.present = Scheduler(), set()
        self.graphs, self.runs, self.ended, self.troubled = {}, {}, {}, set()
        self.checks, self.delays, self.running = [], [], {}
        self.checked, self.settled, self.given_up = set(), set(), set()
        for name in ("coordinator", "small"):
            self.join(name)

    def send(self, event):
        for command in self.scheduler.handle(event):
            assert command.graph not in self.ended
            match command:
                case p.Check(graph, step):
                    assert (graph, step) not in self.checked
                    self.checked.add((graph, step))
                    self.checks.append((graph, step))
                    self.require_inputs(graph, step)
                case p.Start(graph, step):
                    self.require_inputs(graph, step)
                    self.start(command)
                case p.Delay(graph, step):
                    self.delays.append((graph, step))
                case p.GiveUp(graph, step):
                    assert (graph, step) not in self.settled | self.given_up
                    self.given_up.add((graph, step))
                    self.troubled.add(graph)
                case p.GraphEnded(graph, succeeded):
                    assert all(start.graph != graph for start in self.running.values())
                    steps = range(len(self.graphs[graph].nodes))
                    assert succeeded == all((graph, step) in self.settled for step in steps)
                    assert succeeded or graph in self.troubled
                    self.ended[graph] = succeeded

    def require_inputs(self, graph, step):
        assert all((graph, need) in self.settled for need in self.graphs[graph].nodes[step].needs)

    def start(self, start):
        key, place = (start.graph, start.step), PLACES[start.place]
        run = self.runs[key]
        assert key not in self.settled | self.given_up | {(s.graph, s.step) for s in self.running.values()}
        assert start.place in self.present
        assert run.need in place.serves
        assert start.slots == min(run.slots, place.slots)
        assert start.memory >= min(run.memory, place.memory)
        self.running[start.attempt] = start

    def settle(self, key):
        assert key not in self.settled | self.given_up
        self.settled.add(key)

    def finish(self, attempt, outcome):
        start = self.running.pop(attempt)
        if isinstance(outcome, p.Done):
            self.settle((start.graph, start.step))
        self.send(p.AttemptFinished(attempt, outcome))

    def answer(self, key, current):
        if key[0] not in self.ended:
            if current:
                self.settle(key)
            self.send(p.StepChecked(*key, p.Done() if current else self.runs[key]))

    @precondition(lambda self: len(self.graphs) < 4)
    @rule(random=RANDOM, keep_going=st.booleans())
    def submit(self, random, keep_going):
        graph, nodes = len(self.graphs), []
        for step in range(random.randint(1, 12)):
            needs = tuple(need for need in range(step) if random.random() < 0.15)
            nodes.append(Node(needs, (), random.randint(0, 9), random.choice(["", "", *POOLS])))
            need = random.choice([Need.COMPILER, Need.COMPILER, Need.CUDA, Need.COORDINATOR])
            slots, memory = random.choice([1, 1, 2, 8]), random.choice([5, 10, 30, 60, 500])
            self.runs[graph, step] = p.Run(
                need, Retry(random.choice([1, 3]), 1, 99), False, "cc", slots, memory
            )
        self.graphs[graph] = p.GraphAdded(graph, str(graph), nodes, range(len(nodes)), POOLS, keep_going)
        self.send(self.graphs[graph])

    @precondition(lambda self: self.checks)
    @rule(random=RANDOM)
    def check_some(self, random):
        for _ in range(random.randint(1, len(self.checks))):
            self.answer(self.checks.pop(random.randrange(len(self.checks))), random.random() < 0.2)

    @precondition(lambda self: self.running)
    @rule(
        random=RANDOM,
        outcome=st.sampled_from([p.Done(1)] * 4 + [p.Failed(1), p.Lost(), p.Refused()])
        | st.builds(p.Starved, st.integers(0, 90), st.booleans()),
    )
    def end_an_attempt(self, random, outcome):
        attempt = random.choice(sorted(self.running))
        self.finish(attempt, outcome)
        self.send(p.AttemptFinished(attempt, p.Done()))  # A late result changes nothing.

    @precondition(lambda self: self.delays)
    @rule()
    def wait(self):
        self.send(p.DelayElapsed(*self.delays.pop(0)))

    @rule(name=WORKERS)
    def join(self, name):
        self.present.add(name)
        self.send(p.PlaceJoined(PLACES[name]))

    @rule(name=WORKERS)
    def die(self, name):
        self.present.discard(name)
        self.send(p.PlaceLeft(name))
        for attempt in [attempt for attempt, start in self.running.items() if start.place == name]:
            self.finish(attempt, p.Lost())

    @rule(name=WORKERS, set_aside=st.booleans())
    def judge(self, name, set_aside):
        self.send(p.PlaceJudged(name, set_aside))

    @precondition(lambda self: len(self.graphs) > 2)
    @rule(graph=st.integers(0, 2))
    def cancel(self, graph):
        self.troubled.add(graph)
        self.send(p.GraphCancelled(graph))

    @invariant()
    def no_budget_is_exceeded(self):
        for place in PLACES.values():
            there = [start for start in self.running.values() if PLACES[start.place].host == place.host]
            assert sum(start.slots for start in there) <= place.slots * (1 + place.stages)
            assert sum(start.memory for start in there) <= place.memory
        pools = Counter(
            ((s.graph, PLACES[s.place].host), self.graphs[s.graph].nodes[s.step].pool)
            for s in self.running.values()
        )
        assert all(count <= POOLS[pool] for (_, pool), count in pools.items() if pool)

    def teardown(self):
        """Once the faults stop, every build ends, or says which step has no place."""
        for name in PLACES:
            self.join(name)
        while self.checks or self.running or self.delays:
            if self.checks:
                self.answer(self.checks.pop(), False)
            elif self.running:
                self.finish(min(self.running), p.Done())
            else:
                self.wait()
            self.no_budget_is_exceeded()
        for graph in self.graphs.keys() - self.ended.keys():
            assert self.scheduler.stranded(graph)
            self.cancel(graph)
        assert self.ended.keys() == self.graphs.keys()


TestCluster = Cluster.TestCase
TestCluster.settings = settings(derandomize=True, max_examples=150, deadline=None, database=None)
