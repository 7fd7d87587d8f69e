"""The coordinator's Prometheus metrics. They follow from builds' summaries, so the two agree."""

from prometheus_client import CollectorRegistry, Counter, start_http_server

from orchestrator.errors import ClusterError
from orchestrator.observe.accounts import ACTION_CACHE, SCCACHE
from orchestrator.wire.messages import STAGES, Build, Counts
from orchestrator.wire.trust import split_address


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "orch", registry=registry)

        self._builds = counter("builds", "Builds that have ended.", "state")
        self._steps = counter("steps", "Steps of the builds that have ended.", "stage", "outcome")
        self._hits = counter("cache_hits", "Steps that a cache served.", "stage", "tier")
        self._misses = counter("cache_misses", "Compiles and links that ran.", "stage")
        self._saved = counter("cache_saved_seconds", "What the hits would have taken.")
        for state in ("succeeded", "failed", "cancelled"):  # A rate needs a zero to start from.
            self._builds.labels(state)
        self._count_steps(Build("", "", "", "", "", 0))

    def serve(self, address: str) -> None:
        host, port = split_address(address)
        try:
            start_http_server(port, host, self._registry)
        except OSError as error:
            raise ClusterError(
                f"cannot serve metrics on {address}: {error.strerror}", "Choose another port or address."
            ) from None

    def count(self, build: Build) -> None:
        self._builds.labels(build.state).inc()
        self._count_steps(build)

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
