"""The coordinator's counters and histograms. They follow from builds' events, as summaries do."""

from collections import defaultdict

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from orchestrator.observe.accounts import ACTION_CACHE, SCCACHE
from orchestrator.schedule.protocol import Need
from orchestrator.wire.messages import STAGES, Attempt, Build, Counts, Event

KINDS = {
    Need.COORDINATOR: "coordinator",
    Need.ANYWHERE: "coordinator",
    Need.COMPILER: "cpu",
    Need.CUDA: "cuda",
    Need.PINNED_CUDA: "cuda",
    Need.DEVICE: "device",
}
_MOST_CONFIGS = 20
_LABEL_CHARACTERS = 64
_OTHER = "(other)"
_ENDINGS = ("succeeded", "failed", "cancelled")
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400)


class Metrics:
    """Every series starts at zero as early as it can, or a rate would miss its first increase."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector("orch", registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "orch", registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(name, text, labels, "orch", unit="seconds", registry=registry, buckets=_SECONDS)

        self._builds = counter("builds", "Builds that have ended.", "state", "config")
        self._steps = counter("steps", "Steps of the builds that have ended.", "stage", "outcome")
        self._hits = counter("cache_hits", "Steps that a cache served.", "stage", "tier")
        self._misses = counter("cache_misses", "Compiles and links that ran.", "stage")
        self._saved = counter("cache_saved_seconds", "What the hits would have taken.")
        self._started = counter("attempts_started", "Attempts that were given a slot.", "kind")
        self._retries = counter("retries", "Failed attempts that were tried again.", "stage")
        self._flaky = counter("flaky_steps", "Generators that failed and then succeeded.")
        self._faults = {
            "memory": counter("memory_kills", "Attempts that were ended for want of memory."),
            "lost": counter("lost_jobs", "Attempts that were lost with a worker, or through its fault."),
        }
        self.lost_leases = counter("lost_leases", "Workers that went away without draining.")
        self._bytes = counter("transferred_bytes", "What passed the coordinator's port.", "kind", "direction")
        self._build_time = histogram("build_duration", "From a submit to the build's end.")
        self._stage_time = histogram("stage_duration", "From a stage's first attempt to its last.", "stage")
        self._step_time = histogram("step_duration", "How long an attempt held its slot.", "stage")
        self._wait = histogram("queue_wait", "From a step being ready to it having a slot.", "kind")
        self._configs: set[str] = set()
        self._spans: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)  # by build and stage
        self._start_at_zero()

    def expect(self, config: str) -> str:
        """The config's label."""
        label = config[:_LABEL_CHARACTERS]
        if label not in self._configs:
            label = label if len(self._configs) < _MOST_CONFIGS else _OTHER
            self._configs.add(label)
            for state in _ENDINGS:
                self._builds.labels(state, label)
        return label

    def observe(self, build: str, event: Event) -> None:
        if attempt := event.started or event.finished:
            first, _ = self._spans[build].get(attempt.stage, (event.time, 0))
            self._spans[build][attempt.stage] = (first, event.time)
        if event.finished:
            self._count_attempt(event.finished)
        elif ended := event.ended:
            self._builds.labels(ended.state, self.expect(ended.config)).inc()
            self._build_time.observe(ended.seconds)
            self._count_steps(ended)
            for stage, (first, last) in self._spans.pop(build, {}).items():
                self._stage_time.labels(stage).observe(last - first)

    def started(self, need: Need, waited: float) -> None:
        self._started.labels(KINDS[need]).inc()
        self._wait.labels(KINDS[need]).observe(waited)

    def moved(self, kind: str, direction: str, size: int) -> None:
        self._bytes.labels(kind, direction).inc(size)

    def _start_at_zero(self) -> None:
        for config in ("cpu-linux", "gpu-linux"):
            self.expect(config)
        for stage in STAGES:
            for metric in (self._retries, self._stage_time, self._step_time):
                metric.labels(stage)
        for kind in KINDS.values():
            self._started.labels(kind)
            self._wait.labels(kind)
        for kind in ("blobs", "broker", "cache"):
            for direction in ("received", "sent"):
                self.moved(kind, direction, 0)
        self._count_steps(Build("", "", "", "", "", 0))

    def _count_attempt(self, attempt: Attempt) -> None:
        if attempt.fault:
            self._faults[attempt.fault].inc()
        if attempt.outcome == "retried":
            self._retries.labels(attempt.stage).inc()
        elif attempt.outcome == "ran" and attempt.number > 1:
            self._flaky.inc()
        if attempt.outcome != "dropped" and attempt.seconds:
            self._step_time.labels(attempt.stage).observe(attempt.seconds)

    def _count_steps(self, build: Build) -> None:
        for stage in STAGES:
            for outcome in ("ran", "cached", "current", "failed"):
                self._steps.labels(stage, outcome).inc(getattr(build.steps.get(stage, Counts()), outcome))
        use = build.cache
        self._hits.labels("compile", ACTION_CACHE).inc(use.action_hits)
        self._hits.labels("compile", SCCACHE).inc(use.sccache_hits)
        self._hits.labels("link", ACTION_CACHE).inc(use.link_hits)
        self._misses.labels("compile").inc(use.misses)
        self._misses.labels("link").inc(use.link_misses)
        self._saved.inc(use.saved_seconds)
