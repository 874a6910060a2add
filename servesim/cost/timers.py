"""The timings that a deployment uses: bundled, corrected to a real server, then the user's."""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from servesim import ops
from servesim.cost.constants import Constants
from servesim.hardware.gpu import Gpu
from servesim.kernels.library import Library
from servesim.kernels.roofline import LAUNCH_S, roofline
from servesim.kernels.store import table_files, version_of
from servesim.kernels.timing import Source, Timer, Timing, weakest
from servesim.model.expert_parallel import SKEW_LEFT_BY_EPLB
from servesim.ops import Op, Quant, Routing

US = 1e-6
_CACHED_OPS = 2**16
_TILE = 128
_STREAMING_KERNELS: dict[type[Op], int] = {ops.Gemm: 1, ops.DecodeAttention: 1, ops.Moe: 4}
"""How many kernels each takes at least. Experts are chosen, multiplied twice and summed."""
_BEST_BANDWIDTH_SHARE = 0.92


def timer_for(
    gpu: Gpu,
    engine: str,
    constants: Constants,
    tables: tuple[Path, ...] = (),
    other_gpus: tuple[Gpu, ...] = (),
    only_marlin: bool = False,
) -> Timer:
    """The same arguments give the same timer, so that costs compiled with it are reused."""
    file_versions = tuple((file, version_of(file)) for file in table_files(tables))
    return _timer(gpu, engine, constants, tables, other_gpus, only_marlin, file_versions)


@lru_cache(maxsize=64)
def _timer(
    gpu: Gpu,
    engine: str,
    constants: Constants,
    tables: tuple[Path, ...],
    other_gpus: tuple[Gpu, ...],
    only_marlin: bool,
    _file_versions: object,
) -> Timer:
    # A CPU's tables and the user's need pandas, which is slow to load.
    if gpu.is_cpu:
        from servesim.kernels.cpu_timer import CpuTimer
        from servesim.kernels.overlay import user_tables
        from servesim.measure.result_store import check_cpu_tables

        check_cpu_tables(gpu, tables)
        return lru_cache(_CACHED_OPS)(CpuTimer(gpu, user_tables(gpu, tables, other_gpus)))
    timer: Timer = partial(_corrected_to_server, _library(gpu, engine, only_marlin), gpu, constants)
    if tables:
        from servesim.kernels.overlay import with_user_tables

        timer = with_user_tables(timer, gpu, tables, other_gpus)
    return lru_cache(_CACHED_OPS)(timer)


@lru_cache(maxsize=32)
def _library(gpu: Gpu, engine: str, only_marlin: bool) -> Timer:
    return lru_cache(_CACHED_OPS)(Library(gpu, engine, only_marlin=only_marlin))


def _corrected_to_server(library: Timer, gpu: Gpu, constants: Constants, op: Op) -> Timing:
    """Undo the ways in which timing a kernel alone differs from running it in a model."""
    seconds, source, kernel = library(_as_tabled(op))
    match op:
        case ops.PrefillAttention() | ops.EncoderAttention():
            seconds = max(seconds / 2, seconds - constants.attention_launch_us * US)
        case ops.SparseDecode() | ops.CompressedDecode() | ops.BlockSparseDecode():
            seconds *= constants.decode_attention_scale  # Their converter dealt with launches.
        case ops.DecodeAttention() | ops.MlaDecode():
            seconds = max(seconds / 2, seconds - constants.attention_launch_us * US)
            seconds *= constants.decode_attention_scale
        case ops.IndexScores(queries=queries) if queries:
            seconds *= constants.decode_attention_scale
        case ops.Quantize(quant=quant) if quant != Quant.FP8:
            seconds = seconds * constants.quantize_scale + constants.block_scale_us * US
        case ops.Quantize() | ops.ComputeScale():
            seconds *= constants.quantize_scale
        case ops.SampleSorted():
            # A sort is limited by the cores, which newer GPUs have hardly more of.
            sorting_s = op.tokens * op.width * constants.sort_logit_ps * 1e-12
            seconds = max(seconds, sorting_s) + constants.sort_us * US
        case ops.Pointwise():
            seconds += constants.small_kernel_us * US - LAUNCH_S
        case ops.Collective() if gpu.link_among(op.ranks).topology == "pcie":
            seconds = seconds * constants.pcie_scale + constants.pcie_latency_us * US
        case ops.ExpertAllToAll():
            seconds *= constants.all_to_all_scale
        case ops.Collective():
            seconds *= constants.collective_scale
        case ops.Moe():
            if op.ep > 1:
                # The tables send more tokens to the timed rank than trained routers do.
                uneven = 1 - constants.expert_evenness
                uneven *= SKEW_LEFT_BY_EPLB if op.routing is Routing.REBALANCED else 1
                seconds *= (_evenly_loaded_s(library, op) / seconds) ** (1 - uneven)
                source = weakest(source, Source.INTERPOLATED)
            routed_s = 4 * op.tokens * op.top_k / op.ep * op.hidden / (gpu.memory_gb_s * 1e9)
            seconds = seconds * constants.moe_scale + routed_s * constants.moe_scatter_passes
    limits = roofline(op, gpu)
    return Timing(max(seconds, _streaming_s(op, limits.memory), *limits), source, kernel)


def _streaming_s(op: Op, memory_s: float) -> float:
    """A kernel timed in a loop may find its weights or KV in the L2 cache. In a model it cannot."""
    if not (kernels := _STREAMING_KERNELS.get(type(op))):
        return 0
    return kernels * LAUNCH_S + memory_s / _BEST_BANDWIDTH_SHARE


def _as_tabled(op: Op) -> Op:
    """No table times experts behind a balancer."""
    if isinstance(op, ops.Moe) and op.routing is Routing.REBALANCED:
        return replace(op, routing=Routing.POWER_LAW)
    return op


def _evenly_loaded_s(library: Timer, op: ops.Moe) -> float:
    """With each expert split over the ranks instead, or with round-robin routing.

    Round robin reads every expert, so it is the guide only where a split is under a tile wide, or
    where a balancer does spread the tokens.
    """
    width, guides = op.width // op.ep, []
    if width >= _TILE:
        guides.append(replace(op, ep=1, width=width))
    if not guides or op.routing is Routing.REBALANCED:
        guides.append(replace(op, routing=Routing.BALANCED))
    if op.routing is Routing.REBALANCED:
        guides.append(op)  # A balancer never makes the busiest rank busier.
    return min(library(_as_tabled(guide)).seconds for guide in guides)
