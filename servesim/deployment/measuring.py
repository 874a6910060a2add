"""Measures the kernels that a deployment needs, on the local device."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from math import sqrt
from pathlib import Path

from servesim.deployment.deployment import Deployment
from servesim.deployment.pool import PoolModel
from servesim.errors import InputError
from servesim.files.cache import cache_root
from servesim.hardware.gpu import Gpu, load_gpu
from servesim.kernels.importers.flashinfer_cases import read_testlist
from servesim.kernels.library import Library
from servesim.measure.campaign import Campaign, Outcome, Progress
from servesim.measure.lab import Lab
from servesim.measure.plan import Span
from servesim.measure.records import Device
from servesim.ops import IndexScores, Op, PrefillAttention, SparsePrefill
from servesim.options.measuring import Measuring
from servesim.options.server import Server
from servesim.workload.requests import Workload

DRY_RUN_GPU = "b200"
"""It has every number format, so it can stand in for a GPU that was not named."""
LONGEST_NEEDED_CALL_S = 10.0

_log = logging.getLogger(__name__)


def measure(options: Measuring, progress: Progress | None = None) -> Outcome:
    """Time what `options` name and `options.output` lacks, saving there as it goes."""
    if options.dry_run or options.output is None:
        raise InputError("Measuring needs an output folder. For a dry run, call 'planned'.")
    cases = _cases(options.testlist) if options.testlist else []
    with Lab(_device_kind(options.gpu, options.device), options.kernel_timeout_s) as lab:
        gpu = lab.gpu(options.gpu)
        spans = cases or _spans(options.server(options.gpu or gpu.name), lab)
        campaign = Campaign(lab, gpu, options.output, retry_failed=options.retry_failed)
        return campaign.run(spans, options.time_budget_s, progress)


def planned(options: Measuring) -> tuple[Gpu, list[Span]]:
    """The shapes that `measure` would time, found without a device."""
    on_cpu = _device_kind(options.gpu, options.device) == "cpu"
    name = options.gpu or ("cpu" if on_cpu else DRY_RUN_GPU)
    spans = _cases(options.testlist) if options.testlist else _spans(options.server(name))
    return load_gpu(name), spans


def measured(server: Server, workload: Workload, progress: Progress | None = None) -> Server:
    """`server` with this device's own timings, of the loads that `workload` can reach."""
    with Lab(_device_kind(server.gpu)) as lab:
        campaign = Campaign(
            lab, lab.gpu(server.gpu), cache_folder(lab.device), LONGEST_NEEDED_CALL_S
        )
        outcome = campaign.run(_spans(server, lab, workload), progress=progress)
    failed = [row for row in outcome.shapes.to_dict("records") if row["failures"]]
    for row in failed:
        if not (row["loads"] or outcome.gpu.sm):
            raise InputError(
                f"Cannot time {row['shape']} on the CPU ({row['failures'][0]}), and it has no "
                "bundled timings. Choose another --quant, layout or model."
            )
        _log.warning("Not timed for %s: %s.", row["shape"], "; ".join(row["failures"]))
    if failed:
        _log.warning("Other kernels or bundled timings serve. To retry, delete %s.", outcome.folder)
    return replace(server, tables=(*server.tables, outcome.folder))


def cache_folder(device: Device) -> Path:
    """Another device or library release has other kernels, and so a folder of its own."""
    name = re.sub(r"[^\w.]+", "-", f"{device.name} {device.libraries}".lower())
    return cache_root() / "tables" / name


def _device_kind(gpu: str | None, device: str | None = None) -> str:
    if gpu is None:
        return device or "cuda"
    kind = "cuda" if load_gpu(gpu).sm else "cpu"
    if device not in (None, kind):
        raise InputError(f"--device {device} cannot measure --gpu {gpu}. Leave one of them out.")
    return kind


def _cases(testlist: Path) -> list[Span]:
    cases, skipped = read_testlist(testlist)
    for reason in skipped:
        _log.warning("Skipped in %s, %s.", testlist, reason)
    return [Span(case.op, case.op, routine=case.routine) for case in cases]


def _spans(server: Server, lab: Lab | None = None, workload: Workload | None = None) -> list[Span]:
    pools = Deployment(server).pools
    if lab and server.prefill_gpu:
        lab.gpu(server.prefill_gpu)
    if workload is not None:
        pools = [_narrowed(pool, workload) for pool in pools]
    return list(dict.fromkeys(span for pool in pools for span in _pool_spans(pool)))


def _narrowed(pool: PoolModel, workload: Workload) -> PoolModel:
    """The pool with its limits lowered to what `workload` can reach."""
    longest = int((workload.input_tokens + workload.output_tokens).max(initial=2))
    # Some engines divide these limits among data-parallel ranks.
    requests = min(len(workload), workload.concurrency or len(workload)) * pool.server.attention_dp
    reach = {
        "max_model_len": longest,
        "max_num_seqs": requests,
        "max_num_batched_tokens": requests * (longest + pool.drafts),
    }
    limits = {name: max(2, min(pool.resolved()[name], most)) for name, most in reach.items()}
    server = Server.from_mapping(vars(pool.server) | limits)
    return PoolModel(server, pool.model, pool.gpu, pool.constants, Library(pool.gpu))


def _pool_spans(pool: PoolModel) -> Iterator[Span]:
    memory, budget = pool.memory(), pool.rules.token_budget
    # A chunk late in a long prompt is costed as a whole prompt with as many query-key pairs.
    prefill_tokens = max(budget, sqrt(budget * pool.max_model_len))
    for low, high in pool.shapes().items():
        most_tokens = prefill_tokens if _is_prefill(low) else memory.blocks * memory.block_size
        yield Span(low, high, most_tokens)


def _is_prefill(op: Op) -> bool:
    in_prompts = isinstance(op, IndexScores) and not op.queries
    return in_prompts or isinstance(op, PrefillAttention | SparsePrefill)
