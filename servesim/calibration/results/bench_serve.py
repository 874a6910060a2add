"""Results of `vllm bench serve` and of SGLang's `bench_serving`, which share most keys."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from servesim.calibration.results.result import BenchRun, Lengths, check_served, of_trace, rebuilt
from servesim.errors import InputError
from servesim.files.documents import Excerpt, validated
from servesim.frameworks.sglang.bench import ServerInfo, engine_of_backend
from servesim.workload.benchmarks import read_vllm_result

UNKNOWN_SPREAD = 0.2
_SHAREGPT_VARIATION = 1.0

_Ms = NonNegativeFloat | None
_Tokens = Annotated[int, Field(ge=0, le=2**53)]


class _Latencies(Excerpt):
    mean_ttft_ms: _Ms = None
    median_ttft_ms: _Ms = None
    mean_tpot_ms: _Ms = None
    median_tpot_ms: _Ms = None
    mean_e2el_ms: _Ms = Field(
        None, validation_alias=AliasChoices("mean_e2el_ms", "mean_e2e_latency_ms")
    )


class _Summary(Excerpt):
    completed: NonNegativeInt
    num_prompts: NonNegativeInt = 0
    total_input_tokens: _Tokens
    total_output_tokens: _Tokens
    request_rate: float = Field(gt=0, allow_inf_nan=True)
    burstiness: float = Field(1, ge=0.01, allow_inf_nan=True)
    ramp_up_strategy: str | None = None
    max_concurrency: PositiveInt | None = None
    dataset_name: str | None = None
    random_range_ratio: float = Field(0, ge=0, le=1)


def is_vllm_summary(record: Mapping[str, Any]) -> bool:
    return "total_input_tokens" in record and not ("input_lens" in record or _is_sglang(record))


def read_bench_serve(name: str, record: Mapping[str, Any], spread: float | None) -> BenchRun:
    if "input_lens" in record:
        result = of_trace(name, read_vllm_result(Path(name), record))
    else:
        result = _of_summary(name, record, spread)
    settings, likely = {"concurrency": result.workload.concurrency}, {}
    model = record.get("model_id")
    # vLLM's backend names only the protocol. SGLang's names the server that was meant.
    if _is_sglang(record):
        engine, is_certain = engine_of_backend(record)
        likely = {"engine": engine}
        if is_certain:
            settings |= likely  # type: ignore[arg-type]
    if isinstance(server := record.get("server_info"), dict) and "tp_size" in server:
        stated = validated(ServerInfo, server, f"{name}: server_info.")
        settings, model = settings | stated.settings(), server.get("model_path")
    return replace(result, settings=settings, likely=likely, served_model=model and str(model))


def _is_sglang(record: Mapping[str, Any]) -> bool:
    return "total_output_tokens_retokenized" in record


def _of_summary(name: str, record: Mapping[str, Any], spread: float | None) -> BenchRun:
    summary = validated(_Summary, record, f"{name}: ")
    latencies = validated(_Latencies, record, f"{name}: ")
    count = summary.completed
    served = count if summary.total_output_tokens else 0
    notes = check_served(name, served, max(count, summary.num_prompts))
    if summary.ramp_up_strategy:
        raise InputError(f"{name} ramps its rate up. Run it with --save-detailed, or at one rate.")
    totals = summary.total_input_tokens, summary.total_output_tokens
    if not _is_sglang(record):
        if spread is None and totals[1] % count:
            spread = UNKNOWN_SPREAD
            notes += (f"lengths varied, and are taken as mean ±{spread:.0%} (--length-spread)",)
        inputs, outputs = (Lengths.within(total, spread or 0) for total in totals)
    elif summary.dataset_name in ("random", "random-ids"):
        # SGLang draws each length between this share of its limit and the limit.
        ratio = summary.random_range_ratio
        inputs, outputs = (Lengths.within(total, (1 - ratio) / (1 + ratio)) for total in totals)
    elif summary.dataset_name == "sharegpt":
        inputs, outputs = (Lengths(total, _SHAREGPT_VARIATION) for total in totals)
        notes += ("ShareGPT's lengths are taken to be exponential, with the file's means",)
    else:
        raise InputError(
            f"{name}: the requests of the dataset {summary.dataset_name} cannot be rebuilt from a "
            "summary. Benchmark with the dataset random, or with --output-details."
        )
    pace = summary.max_concurrency, summary.request_rate, summary.burstiness
    workload = rebuilt(count, inputs, outputs, *pace)
    return BenchRun(name, workload, vars(latencies), notes=notes)
