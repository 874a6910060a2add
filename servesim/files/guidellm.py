"""GuideLLM's report, `benchmarks.json`, which holds a benchmark for each load."""

from collections.abc import Mapping
from math import inf
from typing import Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from servesim.files.documents import Excerpt, found_at, validated

_CLOSED_LOOPS = ("synchronous", "concurrent", "throughput")
_PACED = ("constant", "poisson")


class Strategy(Excerpt):
    type_: str
    streams: PositiveInt | None = None
    max_concurrency: PositiveInt | None = None
    rate: PositiveFloat | None = None
    rampup_duration: NonNegativeFloat = 0

    @property
    def clients(self) -> int | None:
        return 1 if self.type_ == "synchronous" else self.streams or self.max_concurrency

    @property
    def is_steady(self) -> bool:
        """Whether `clients` and `rate` say all that there is to say about the load."""
        return self.type_ in (*_CLOSED_LOOPS, *_PACED) and not self.rampup_duration


class Totals(Excerpt):
    successful: NonNegativeInt
    errored: NonNegativeInt
    incomplete: NonNegativeInt
    """Still running when the time was up."""


class Distribution(Excerpt):
    mean: NonNegativeFloat = found_at("successful.mean", default=0)
    std_dev: NonNegativeFloat = found_at("successful.std_dev", default=0)
    p99: NonNegativeFloat = found_at("successful.percentiles.p99", default=0)


class Metrics(Excerpt):
    prompt_token_count: Distribution
    output_token_count: Distribution
    time_to_first_token_ms: Distribution
    inter_token_latency_ms: Distribution
    """What vLLM calls TPOT. GuideLLM's own TPOT includes the wait for the first token."""
    request_latency: Distribution
    """In seconds."""


class _Request(Excerpt):
    start_s: float | None = found_at("request_start_time", "start_time")
    request_latency: NonNegativeFloat | None = None
    prompt_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    time_to_first_token_ms: NonNegativeFloat | None = None
    inter_token_latency_ms: NonNegativeFloat | None = None
    error: str | None = found_at("info.error", "error")

    @property
    def ttft_s(self) -> float | None:
        return self.time_to_first_token_ms and self.time_to_first_token_ms / 1e3

    @property
    def last_token_s(self) -> float | None:
        """`request_latency` runs on until the response is closed."""
        gaps = (self.output_tokens or 1) - 1
        if self.ttft_s is None or (gaps and self.inter_token_latency_ms is None):
            return self.request_latency
        return self.ttft_s + gaps * (self.inter_token_latency_ms or 0) / 1e3


class Benchmark(Excerpt):
    """Where a field has two places, the second is that of GuideLLM 0.3."""

    id_: str | None = found_at("config.id_", "id_")
    strategy: Strategy = found_at("config.strategy", "args.strategy", default=...)
    model: str | None = found_at("config.backend.model", "worker.backend_model")
    backend: str = found_at("config.backend.kind", default="")
    start_time: float
    end_time: float
    """The measured time, without warm-up and cool-down."""
    totals: Totals = found_at("metrics.request_totals", "request_totals", default=...)
    metrics: Metrics
    successful: list[_Request] = found_at("requests.successful", default=[])
    errored: list[_Request] = found_at("requests.errored", default=[])
    incomplete: list[_Request] = found_at("requests.incomplete", default=[])

    @property
    def is_sampled(self) -> bool:
        """Whether the report keeps only some of the requests."""
        return sum(map(self._is_measured, self.successful)) < max(self.totals.successful, 1)

    def as_vllm_result(self, with_failures: bool) -> dict[str, Any]:
        """Under the keys of `vllm bench serve --save-detailed`."""
        outcomes = [(request, "") for request in self.successful]
        if with_failures:
            outcomes += [(request, request.error or "an error") for request in self.errored]
            outcomes += [(request, "cut off by the run's end") for request in self.incomplete]
        outcomes = [(request, error) for request, error in outcomes if self._is_measured(request)]
        # They are listed as they ended, and a closed loop must send them as they started.
        outcomes.sort(key=lambda outcome: outcome[0].start_s or 0)
        requests, strategy = [request for request, _ in outcomes], self.strategy
        return {
            "saved_by": "GuideLLM",
            "input_lens": [request.prompt_tokens or 0 for request in requests],
            "output_lens": [request.output_tokens or 0 for request in requests],
            "start_times": [request.start_s for request in requests],
            "ttfts": [request.ttft_s for request in requests],
            "latencies": [request.last_token_s for request in requests],
            "itls": [[] for _ in requests],
            "errors": [error for _, error in outcomes],
            "request_rate": strategy.rate or inf,
            "max_concurrency": strategy.clients,
            "ramp_up_strategy": None if strategy.is_steady else strategy.type_,
        }

    def _is_measured(self, request: _Request) -> bool:
        """GuideLLM counts each request that overlaps the measured time."""
        if request.start_s is None:
            return False
        end_s = request.start_s + (request.request_latency or 0)
        return end_s >= self.start_time and request.start_s <= self.end_time


class _Report(Excerpt):
    benchmarks: list[Benchmark] = Field(min_length=1)


def is_report(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("benchmarks"), list)


def read_benchmarks(name: str, record: Mapping[str, Any]) -> list[Benchmark]:
    return validated(_Report, record, f"{name}: ").benchmarks
