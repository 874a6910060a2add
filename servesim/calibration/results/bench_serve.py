"""Results of `vllm bench serve` and of SGLang's `bench_serving`, which share most keys."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from servesim.calibration.results.result import BenchRun, Lengths, check_served, of_trace, rebuilt
from servesim.errors import InputError
from servesim.files.documents import Excerpt, found_at, validated
from servesim.frameworks.sglang.bench import ServerInfo, engine_of_backend, read_server_info
from servesim.options.base import flag
from servesim.options.server import RELEASE
from servesim.workload.benchmarks import read_vllm_result, refuse_unrecorded_times

UNKNOWN_SPREAD = 0.2
_SHAREGPT_VARIATION = 1.0
# vLLM saves `--metadata version=0.36.0 tp=2`, and a sweep's server arguments, among its own keys.
_OPTION_OF_LABEL = {
    **dict.fromkeys(("version", "vllm_version", "engine_version"), "engine_version"),
    **dict.fromkeys(("tp", "tensor_parallel_size"), "tp"),
    **dict.fromkeys(("pp", "pipeline_parallel_size"), "pp"),
    **{name: name for name in ("max_num_seqs", "max_num_batched_tokens", "max_model_len")},
    **{name: name for name in ("block_size", "gpu_memory_utilization")},
}
_NUMBER = re.compile(r"(\d+|0\.\d+)$")

_Ms = NonNegativeFloat | None
_Tokens = Annotated[int, Field(ge=0, le=2**53)]


class _Latencies(Excerpt):
    mean_ttft_ms: _Ms = None
    median_ttft_ms: _Ms = None
    p99_ttft_ms: _Ms = None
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


class _Speculation(Excerpt):
    acceptance_length: NonNegativeFloat | None = found_at(
        "spec_decode_acceptance_length", "accept_length"
    )
    spec_decode_per_position_acceptance_rates: list[float] = []


def is_bench_serve(record: Mapping[str, Any]) -> bool:
    return "total_input_tokens" in record or "input_lens" in record


def read_bench_serve(name: str, record: Mapping[str, Any], spread: float | None) -> BenchRun:
    refuse_unrecorded_times(name, record)
    if "input_lens" in record:
        result = of_trace(name, read_vllm_result(Path(name), record))
    else:
        result = _of_summary(name, record, spread)
    speculation = validated(_Speculation, record, f"{name}: ")
    settings: dict[str, Any] = {"concurrency": result.workload.concurrency}
    if drafts := len(speculation.spec_decode_per_position_acceptance_rates):
        settings["draft_tokens"] = drafts
    # With or without its requests, a result has these figures.
    figures = tuple(str(record.get(key)) for key in ("duration", "mean_ttft_ms", "completed"))
    result = replace(
        result,
        settings=settings,
        served_model=str(record.get("model_id") or "") or None,
        acceptance_length=speculation.acceptance_length,
        ids=frozenset([figures] if "duration" in record and "mean_ttft_ms" in record else []),
    )
    if servers := read_server_info(name, record):
        return _with_server_info(result, servers)
    # vLLM's backend names only the protocol. SGLang's names the server that was meant.
    if not _is_sglang(record):
        return _with_labels(result, record)
    engine, is_certain = engine_of_backend(record)
    if is_certain:
        return replace(result, settings=settings | {"engine": engine})
    return replace(result, likely={"engine": engine})


def _with_server_info(result: BenchRun, servers: ServerInfo) -> BenchRun:
    first, observed, notes = servers.workers[0], {}, result.notes
    if servers.decode and first.blocks:
        observed["num_gpu_blocks_override"] = first.blocks, f"{first.blocks}"
    if unused := dict.fromkeys(name for worker in servers.workers for name in worker.unused()):
        notes += (f"its server ran with {', '.join(unused)}, which the fit does not follow",)
    return replace(
        result,
        settings={**result.settings, **servers.settings()},
        observed=observed,
        required=servers.required(),
        served_model=first.model_path,
        formats=first.formats,
        notes=notes,
    )


def _with_labels(result: BenchRun, record: Mapping[str, Any]) -> BenchRun:
    """People choose these keys and values, so the report says what they were taken for."""
    labels = {}
    for key, value in record.items():
        name = _OPTION_OF_LABEL.get(key.lstrip("-").replace("-", "_").lower())
        if name and (RELEASE if name == "engine_version" else _NUMBER).match(str(value)):
            labels[name] = str(value)
    if not labels:
        return result
    if "vllm_version" in record:
        labels["engine"] = "vllm"
    flags = " ".join(f"{flag(name)} {value}" for name, value in labels.items())
    notes = (*result.notes, f"its metadata is read as {flags}")
    return replace(result, settings={**result.settings, **labels}, notes=notes)


def _is_sglang(record: Mapping[str, Any]) -> bool:
    return "total_output_tokens_retokenized" in record


def _of_summary(name: str, record: Mapping[str, Any], spread: float | None) -> BenchRun:
    summary = validated(_Summary, record, f"{name}: ")
    latencies = validated(_Latencies, record, f"{name}: ")
    count = summary.completed
    served = count if summary.total_output_tokens else 0
    notes = check_served(name, served, max(count, summary.num_prompts))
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
    run = BenchRun(
        name, workload, vars(latencies), uses_length_spread=not _is_sglang(record), notes=notes
    )
    if summary.ramp_up_strategy:
        return replace(
            run, unusable="ramps its rate up. Run it with --save-detailed, or at one rate"
        )
    return run
