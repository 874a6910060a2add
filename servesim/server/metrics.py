"""What /metrics shows: each engine's figures, and how well the host keeps up."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from servesim.engine import PS_PER_S, Batch, Cluster, RequestState, Role
from servesim.engine.live import LiveSimulator
from servesim.engine.views import NOT_YET
from servesim.server.histogram import Histogram
from servesim.server.names import BASE_MODEL, ModelNames
from servesim.server.vllm_metrics import COUNTERS, HISTOGRAMS, SPECULATION_COUNTERS, EngineMetrics

_LATENESS_S = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.05, 0.1, 0.25, 1, 10)
_LABELS = ["model_name", "engine"]


class Metrics:
    def __init__(self, cluster: Cluster, names: ModelNames) -> None:
        self._first, self._last = cluster.pools[0], cluster.pools[-1]
        self._names, self._model = names, names.served[0]
        self.engines: defaultdict[int, EngineMetrics] = defaultdict(
            lambda: EngineMetrics(self._first.settings, self._last.settings)
        )
        self._process = ProcessCollector(registry=None)
        self._shed = {"max_num_queued_reqs": 0, "max_num_queued_tokens": 0}
        self.lateness = Histogram(_LATENESS_S)
        self.late_tokens = self.cancelled = 0
        self.lag_s = 0.0

    def steps(self, engine: int, batch: Batch, steps: int, first_ps: int, growth_ps: int) -> None:
        self.engines[engine].count_steps(batch, steps, first_ps, growth_ps)

    def odd_gap(self, engine: int, gap_ps: int, count: int) -> None:
        self.engines[engine].gaps.observe(gap_ps / PS_PER_S, count)

    def count_shed(self, for_tokens: bool) -> None:
        self._shed["max_num_queued_tokens" if for_tokens else "max_num_queued_reqs"] += 1

    def families(self, live: LiveSimulator, requests: Iterable[RequestState]) -> Iterator[Metric]:
        """`requests` are those in flight."""
        yield from self._gauges(live)
        yield from self._counters()
        for name, (_, text) in HISTOGRAMS.items():
            family = HistogramMetricFamily(f"vllm:{name}", text, labels=_LABELS)
            for index, engine in self.engines.items():
                histogram = engine.histograms[name]
                family.add_metric([self._model, str(index)], histogram.buckets(), histogram.sum)
            yield family
        if adapters := self._last.settings.adapters:
            yield self._adapters(adapters.slots, requests)
        yield from self._own(live)
        yield from self._process.collect()

    def _gauges(self, live: LiveSimulator) -> Iterator[Metric]:
        running, waiting, usage = gauges = [
            GaugeMetricFamily(f"vllm:{name}", text, labels=_LABELS)
            for name, text in (
                ("num_requests_running", "Requests that hold a slot."),
                ("num_requests_waiting", "Requests that wait for one."),
                ("kv_cache_usage_perc", "The share of KV blocks that requests hold, from 0 to 1."),
            )
        ]
        cache = GaugeMetricFamily("vllm:cache_config_info", "The KV pool's settings.")
        for pool, number, rank in live.engines():
            settings, engine = pool.settings, str(number)
            if pool.role is Role.PREFILL:
                engine = f"prefill-{number}"
            else:
                self.engines[number]  # An engine that has done nothing shows zeros.
            labels = [self._model, engine]
            running.add_metric(labels, rank.running)
            waiting.add_metric(labels, rank.placed - rank.running)
            usage.add_metric(labels, 1 - rank.kv.free / settings.num_blocks)
            config = {
                "block_size": settings.block_size,
                "enable_prefix_caching": settings.prefix_caching,
                "engine": engine,
                "num_gpu_blocks": settings.num_blocks,
            }
            cache.add_sample(cache.name, {name: str(v) for name, v in config.items()}, 1)
        yield from (*gauges, cache)

    def _counters(self) -> Iterator[Metric]:
        counters = COUNTERS | (SPECULATION_COUNTERS if self._last.settings.draft_tokens else {})
        for name, text in counters.items():
            family = CounterMetricFamily(f"vllm:{name}", text, labels=_LABELS)
            for index, engine in self.engines.items():
                family.add_metric([self._model, str(index)], int(engine.counters[name]))
            yield family
        labels = [*_LABELS, "finished_reason"]
        family = CounterMetricFamily("vllm:request_success", "Finished requests.", labels=labels)
        for index, engine in self.engines.items():
            for reason, count in engine.successes.items():
                family.add_metric([self._model, str(index), reason], count)
        yield family
        text, labels = "Requests that a queue limit refused.", ["model_name", "reason"]
        family = CounterMetricFamily("vllm:admission_rejections", text, labels=labels)
        for reason, count in self._shed.items():
            family.add_metric([self._model, reason], count)
        yield family

    def _adapters(self, slots: int, requests: Iterable[RequestState]) -> Metric:
        """Routers read its labels, and take the series whose value is the latest time."""
        running, waiting = set[str](), set[str]()
        for request in requests:
            if request.adapter != BASE_MODEL:
                names = waiting if request.scheduled_ps == NOT_YET else running
                names.add(self._names.name_of(request.adapter))
        labels = {
            "max_lora": str(slots),
            "running_lora_adapters": ",".join(sorted(running)),
            "waiting_lora_adapters": ",".join(sorted(waiting)),
        }
        family = GaugeMetricFamily("vllm:lora_requests_info", "The adapters that requests use.")
        family.add_sample(family.name, labels, time.time())
        return family

    def _own(self, live: LiveSimulator) -> Iterator[Metric]:
        family = GaugeMetricFamily("servesim:replicas", "Replicas.", labels=["pool", "state"])
        for replicas in live.simulator.pools:
            for state in ("starting", "serving", "draining"):
                family.add_metric([replicas.setup.pool.role, state], len(getattr(replicas, state)))
        yield family
        yield CounterMetricFamily(
            "servesim:simulated_seconds",
            "The simulated clock, which starts with the first request.",
            live.now_ps / PS_PER_S,
        )
        yield GaugeMetricFamily(
            "servesim:clock_lag_seconds",
            "Simulated time by which the latest tokens left late.",
            self.lag_s,
        )
        yield CounterMetricFamily(
            "servesim:late_tokens",
            "Tokens that left while the host was behind the simulated clock.",
            self.late_tokens,
        )
        yield HistogramMetricFamily(
            "servesim:token_lateness_seconds",
            "Real time from when a token was due until it left.",
            self.lateness.buckets(),
            self.lateness.sum,
        )
        yield CounterMetricFamily(
            "servesim:cancelled_requests", "Requests whose client left.", self.cancelled
        )
