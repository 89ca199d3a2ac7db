"""Collect Prometheus metrics from the events and the statistics of any back end."""

import time
from collections.abc import Iterator

import psutil
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from makeway.protocol.backend import Backend, Forwarding, Sink, Stats
from makeway.protocol.events import Done, Event
from makeway.protocol.request import LANES, Request

_LABELS = ["model", "lane"]
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_FROM_ANSWERS = {
    "tokens": ("generated_tokens", "Tokens written."),
    "prompt_tokens": ("prompt_tokens", "Tokens of prompts."),
    "cached_tokens": ("cached_tokens", "Tokens of prompts that the prefix cache had."),
    "preemptions": ("pauses", "Times that a request made way."),
}
"""For each counted field of an answer's metrics, the name and help text of its counter."""
_FROM_STATS = {
    "waiting": (GaugeMetricFamily, "queue_depth", "Requests that wait or are parked."),
    "running": (GaugeMetricFamily, "running_requests", "Requests in the pool."),
    "busy_seconds": (CounterMetricFamily, "busy_seconds", "Time spent in steps."),
    "kv_tokens": (GaugeMetricFamily, "kv_pool_tokens", "Size of the KV pool."),
    "kv_in_use": (GaugeMetricFamily, "kv_in_use_tokens", "The part that requests hold."),
    "parked_bytes": (GaugeMetricFamily, "parked_bytes", "State saved in host memory."),
    "memory_bytes": (GaugeMetricFamily, "model_memory_bytes", "Resident in the model's process."),
    "restarts": (CounterMetricFamily, "restarts", "Times that the model's process was lost."),
}
"""For each field of a back end's `Stats`, the type, name and help text of its metric."""


class PrometheusMetrics(Collector):
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._backends: dict[str, Backend] = {}
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        self.first_token, self.gap = (
            Histogram(name, text, _LABELS, "makeway", buckets=_SECONDS, registry=registry)
            for name, text in (
                ("time_to_first_token_seconds", "From a request's arrival."),
                ("token_gap_seconds", "Between the pieces of a stream."),
            )
        )
        self.requests = Counter(
            "requests", "Answers ended.", [*_LABELS, "finish_reason"], "makeway", registry=registry
        )
        self.counted = {
            field: Counter(name, text, _LABELS, "makeway", registry=registry)
            for field, (name, text) in _FROM_ANSWERS.items()
        }

    def observed(self, backend: Backend) -> Backend:
        """Return a wrapper of the back end that records the metrics of each request."""
        if not backend.info.base:  # An adapter's statistics are those of its base model.
            self._backends[backend.info.name] = backend
        for lane in LANES:  # Create every series now, so that it exists before any request.
            for metric in (self.first_token, self.gap, *self.counted.values()):
                metric.labels(backend.info.name, lane)
        return _Observed(backend, self)

    def collect(self) -> Iterator[Metric]:
        models = {name: backend.stats() for name, backend in list(self._backends.items())}
        for field, (family, name, text) in _FROM_STATS.items():
            by_lane = isinstance(getattr(Stats(), field), dict)
            metric = family(f"makeway_{name}", text, labels=_LABELS if by_lane else ["model"])
            for model, stats in models.items():
                value = getattr(stats, field)
                if by_lane:
                    for lane in LANES:
                        metric.add_metric([model, lane], value[lane])
                else:
                    metric.add_metric([model], value)
            yield metric
        rss = psutil.Process().memory_info().rss
        yield GaugeMetricFamily("makeway_server_memory_bytes", "Resident in the server.", rss)


class _Observed(Forwarding):
    def __init__(self, inner: Backend, metrics: PrometheusMetrics) -> None:
        super().__init__(inner)
        self._metrics = metrics

    def generate(self, request: Request, sink: Sink) -> None:
        metrics, labels = self._metrics, (self.info.name, request.lane)
        # The first event is timed as the first token, and the later ones of a stream as gaps.
        histogram, gaps = metrics.first_token.labels(*labels), metrics.gap.labels(*labels)
        since = time.perf_counter()

        def observe(event: Event) -> None:
            nonlocal since, histogram
            if isinstance(event, Done):
                metrics.requests.labels(*labels, event.finish_reason).inc()
                for field, counter in metrics.counted.items():
                    counter.labels(*labels).inc(getattr(event.metrics, field))
            elif histogram is not gaps or request.streamed:
                now = time.perf_counter()
                histogram.observe(now - since)
                since, histogram = now, gaps
            sink(event)

        self._inner.generate(request, observe)
