"""Measures the kernels that a deployment needs, on the local device."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from math import sqrt
from pathlib import Path

from servesim.cost.memory import plan_memory
from servesim.cost.stage import OpCall, Stage, stages_of
from servesim.deployment.expansion import unmodelled_note
from servesim.deployment.spec import DeploymentSpec, resolve
from servesim.engine import Role
from servesim.errors import InputError
from servesim.files.cache import cache_root
from servesim.frameworks.base import PoolSpec
from servesim.hardware.gpu import Gpu, load_gpu
from servesim.kernels.importers.flashinfer_cases import read_testlist
from servesim.measure.plan import LoadRange
from servesim.measure.profiler import Profiler
from servesim.measure.records import Device
from servesim.measure.sweep import KernelSweep, SweepOutcome
from servesim.model.block import AttentionWindow
from servesim.ops import EncoderAttention, IndexScores, Op
from servesim.options.measuring import Measuring
from servesim.units import Progress
from servesim.workload.requests import Workload

DRY_RUN_GPU = "b200"
"""It has every number format, so it can stand in for a GPU that was not named."""
LONGEST_NEEDED_CALL_S = 10.0

_log = logging.getLogger(__name__)


def measure(options: Measuring, progress: Progress | None = None) -> SweepOutcome:
    """Time what `options` name and `options.output` lacks, saving there as it goes."""
    if options.dry_run or options.output is None:
        raise InputError("Measuring needs an output folder. For a dry run, call 'planned'.")
    cases = _cases(options.testlist) if options.testlist else []
    with Profiler(_device_kind(options.gpu, options.device), options.kernel_timeout_s) as profiler:
        gpu = profiler.gpu(options.gpu)
        ranges = cases or _ranges(resolve(options.server(options.gpu or gpu.name)), profiler)
        sweep = KernelSweep(profiler, gpu, options.output, retry_failed=options.retry_failed)
        return sweep.run(ranges, options.time_budget_s, progress)


def planned(options: Measuring) -> tuple[Gpu, list[LoadRange]]:
    """The shapes that `measure` would time, found without a device."""
    on_cpu = _device_kind(options.gpu, options.device) == "cpu"
    name = options.gpu or ("cpu" if on_cpu else DRY_RUN_GPU)
    ranges = (
        _cases(options.testlist) if options.testlist else _ranges(resolve(options.server(name)))
    )
    return load_gpu(name), ranges


def measured(
    spec: DeploymentSpec, workload: Workload, progress: Progress | None = None
) -> DeploymentSpec:
    """`spec` with this device's own timings, of the loads that `workload` can reach."""
    gpu = spec.pools[-1].gpu_source
    with Profiler(_device_kind(gpu)) as profiler:
        sweep = KernelSweep(
            profiler, profiler.gpu(gpu), cache_folder(profiler.device), LONGEST_NEEDED_CALL_S
        )
        outcome = sweep.run(_ranges(spec, profiler, workload), progress=progress)
    failed = [row for row in outcome.shapes.to_dict("records") if row["failures"]]
    for row in failed:
        if outcome.gpu.is_cpu and not row["loads"]:
            raise InputError(
                f"Cannot time {row['shape']} on the CPU ({row['failures'][0]}), and it has no "
                "bundled timings. Choose another --quant, layout or model."
            )
        _log.warning("Not timed for %s: %s.", row["shape"], "; ".join(row["failures"]))
    if failed:
        _log.warning("Using other kernels or bundled timings. To retry, delete %s.", outcome.folder)
    tables = (*spec.options.tables, outcome.folder)
    return replace(spec, options=replace(spec.options, tables=tables))


def cache_folder(device: Device) -> Path:
    """Another device or library release has other kernels, and so a folder of its own."""
    name = re.sub(r"[^\w.]+", "-", f"{device.name} {device.libraries}".lower())
    return cache_root() / "tables" / name


def _device_kind(gpu: str | None, device: str | None = None) -> str:
    if gpu is None:
        return device or "cuda"
    kind = "cpu" if load_gpu(gpu).is_cpu else "cuda"
    if device not in (None, kind):
        raise InputError(f"--device {device} cannot measure --gpu {gpu}. Leave one of them out.")
    return kind


def _cases(testlist: Path) -> list[LoadRange]:
    cases, skipped = read_testlist(testlist)
    for reason in skipped:
        _log.warning("Skipped in %s, %s.", testlist, reason)
    return [LoadRange(case.op, case.op, routine=case.routine) for case in cases]


def _ranges(
    spec: DeploymentSpec, profiler: Profiler | None = None, workload: Workload | None = None
) -> list[LoadRange]:
    ranges: list[LoadRange] = []
    if workload is None:  # A run's own report says this.
        for note in unmodelled_note(spec.unmodelled):
            _log.warning(note)
    for pool in spec.pools:
        pool.check()
        if profiler and pool.role is Role.PREFILL:
            profiler.gpu(pool.gpu_source)
        reached = pool if workload is None else _narrowed(pool, workload)
        ranges += _pool_ranges(reached, images=workload is None or workload.images is not None)
    return list(dict.fromkeys(ranges))


def _narrowed(pool: PoolSpec, workload: Workload) -> PoolSpec:
    """The pool with its limits lowered to what `workload` can reach."""
    longest = int((workload.input_tokens + workload.output_tokens).max(initial=2))
    requests = min(len(workload), workload.concurrency or len(workload)) * pool.limit_shares
    most = {
        "max_model_len": longest,
        "max_num_seqs": requests,
        "max_num_batched_tokens": requests * (longest + pool.draft_tokens),
    }
    return pool.tuned(**{name: max(2, min(pool.resolved()[name], most[name])) for name in most})


def _pool_ranges(pool: PoolSpec, images: bool) -> Iterator[LoadRange]:
    """Each shape of op that a step can run, from its smallest load to its largest."""
    stages = stages_of(pool)
    kv_tokens = plan_memory(stages, pool).blocks * pool.block_size
    # A chunk late in a long prompt is costed as a whole prompt with as many query-key pairs.
    prefill_tokens = max(pool.token_budget, sqrt(pool.token_budget * pool.max_model_len))
    shapes: dict[tuple[object, ...], list[Op]] = {}
    for stage in stages:
        calls = [*_extreme_calls(pool, stage, min(pool.max_model_len, kv_tokens))]
        for _, op, *_ in [*calls, *(_extreme_encoder_calls(pool, stage) if images else ())]:
            shapes.setdefault((type(op), op.shape), []).append(op)
    for ops in shapes.values():
        axes = list(zip(*(op.point for op in ops), strict=True))
        low, high = ops[0].at(*map(min, axes)), ops[0].at(*map(max, axes))
        yield LoadRange(low, high, prefill_tokens if _is_prefill(low) else kv_tokens)


def _extreme_calls(pool: PoolSpec, stage: Stage, longest: int) -> Iterator[OpCall]:
    budget = pool.token_budget
    windows = [AttentionWindow(), *(layers.block.attention_window for layers in stage.body)]
    for tokens, requests, length in ((1, 1, 1), (budget, min(pool.max_seqs, budget), longest)):
        yield from stage.token_calls(tokens)
        yield from stage.expert_calls(tokens * pool.layout.attention_dp)
        yield from stage.sampling_calls(requests)
        for window in dict.fromkeys(windows):
            within = min(length, window.tokens) if window and window.tokens else length
            yield from stage.decode_calls(window, requests, within)
            # A sparse layer changes kernel just past its window.
            for prompt in (within, min(within + 1, length), length):
                yield from stage.prefill_calls(window, 1, prompt)
            yield from stage.prefill_calls(window, requests, tokens // requests)


def _extreme_encoder_calls(pool: PoolSpec, stage: Stage) -> Iterator[OpCall]:
    budget = pool.token_budget
    for tokens, views in ((1, 1), (budget, 1), (budget, min(pool.max_seqs, budget))):
        yield from stage.encoder_calls(tokens)
        yield from stage.encoder_attention_calls(views, tokens // views)


def _is_prefill(op: Op) -> bool:
    in_prompts = isinstance(op, EncoderAttention) or (
        isinstance(op, IndexScores) and not op.queries
    )
    return in_prompts or (op.axes == 2 and "prefill" in op.table)
