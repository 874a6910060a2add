"""The bundled timings of every op on any GPU."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from servesim.files.bundled import GPU_SPECS, KERNEL_TABLES, bundled
from servesim.hardware.gpu import Gpu, Link, load_gpu
from servesim.kernels.arrays import TableArrays
from servesim.kernels.borrowing import (
    as_efficient_as,
    gemm_share,
    has_cut_tensor_cores,
    nearest_in_kernels,
    nearest_in_link,
    scaled_to,
    with_cut_tensor_cores,
)
from servesim.kernels.lookup import Lookup
from servesim.kernels.roofline import LAUNCH_S, roofline
from servesim.kernels.table import read_arrays, table_path
from servesim.kernels.timing import Source, Timing
from servesim.kernels.weight_only import gemm_from_bf16, is_weight_only, moe_from_int4
from servesim.ops import (
    Collective,
    CompressedDecode,
    CompressedPrefill,
    ExpertAllToAll,
    Gemm,
    MlaDecode,
    Moe,
    Op,
    Quant,
    Quantize,
)

# What an op reaches when no GPU has a table for it: of the best GEMM's rate, and of a bandwidth.
FORMULA_COMPUTE_SHARE = 0.625
FORMULA_BANDWIDTH_SHARE = 0.8

_NETWORKED_GPU = "h100"
"""The one on which the experts' all-to-all was timed between nodes."""

_MARLIN_ROWS = ("vllm", "sglang")
"""vLLM's rows of INT4 experts are Marlin's. Where it has none, so are SGLang's."""

UNSERVED_KERNELS = (
    # Timed without the autotuning that vLLM runs at start-up, these are up to five times slower.
    "vllm_modeloptfp8moe_flashinfer_cutlass",
    "vllm_unquantizedfusedmoe_flashinfer_cutlass",
    # This is the time of bf16 experts. SGLang serves MXFP4 with the kernels that vLLM has.
    "sglang_fused_moe_triton w4a16_mxfp4",
    "sglang_fused_moe_triton_situ_as_silu w4a16_mxfp4",
)
"""How the names start of bundled kernels whose rows are not what a server would get."""

UNSERVED_TABLES: dict[str, tuple[type[Op], ...]] = {
    # Its one kernel does not split a long context, and takes ten times as long as Triton's.
    "a100": (MlaDecode,),
    # On this host all-reduce falls to 2 GB/s on 8 GPUs, where another L40S server keeps 21.
    "l40s": (Collective,),
    # These rows take hundreds of times their roofline, where every other GPU's take about ten.
    "rtx-pro-6000": (CompressedDecode, CompressedPrefill),
}
"""The same for whole tables of a GPU, which then borrows another's."""


class _TableSource(NamedTuple):
    path: Path
    measured: Gpu
    """The GPU that the table is of."""
    timed_as: Gpu
    """The simulated GPU, with the peaks at which the table's efficiency holds for it."""
    is_own: bool


class Library:
    """Times an op from this GPU's table, or else from the most similar GPU's, or by formula."""

    def __init__(
        self,
        gpu: Gpu,
        engine: str = "",
        folder: Path = KERNEL_TABLES,
        cap: float | None = None,
        only_marlin: bool = False,
    ) -> None:
        """`cap` replaces `engine_cap`. With `only_marlin`, no other kernel widens weights."""
        self._only_marlin = only_marlin
        self._gpu, self._engine, self._folder, self._cap = gpu, engine, folder, cap
        self._sources: dict[tuple[type[Op], Link | None, bool], _TableSource | None] = {}

    def __call__(self, op: Op) -> Timing:
        if isinstance(op, Gemm | Moe) and is_weight_only(op, self._gpu):
            return self._weight_only(op)
        if isinstance(op, Gemm) and op.quant == Quant.MXFP4:
            # It runs as NVFP4 does, but its op includes quantising the input.
            parts = Quantize(op.m, op.k, Quant.NVFP4), replace(op, quant=Quant.NVFP4)
            seconds = sum(self(part).seconds for part in parts)
            return Timing(max(seconds, *roofline(op, self._gpu)), Source.ESTIMATED, "as nvfp4")
        if not (source := self._source(op)):
            return self._by_formula(op)
        cap = self._cap or engine_cap(source.measured, type(op))
        timing = self._look_up(_lookup(source.path, self._engine, cap), source, op)
        if isinstance(op, Moe) and op.quant == Quant.FP8:
            # The kernels for block scales also take one scale, with less work. An estimate of
            # theirs is no reason to doubt a measurement.
            blocked = self(replace(op, quant=Quant.FP8_BLOCK))
            if blocked.source != Source.ESTIMATED or timing.source == Source.ESTIMATED:
                return min(timing, blocked)
        return timing

    def _weight_only(self, op: Gemm | Moe) -> Timing:
        """Only the engine's own rows count: another's faster kernel needs another checkpoint."""
        if not (source := self._source(op)):
            return self._by_formula(op)
        if own := _own_lookup(source.path, self._engine, op.quant):
            return self._look_up(own, source, op)
        if isinstance(op, Gemm):
            return gemm_from_bf16(op, self._gpu, self._only_marlin, self)
        for engine in _MARLIN_ROWS:
            if marlin := _own_lookup(source.path, engine, Quant.INT4):
                return moe_from_int4(op, self._gpu, partial(self._look_up, marlin, source))
        return self._by_formula(op)

    def _look_up(self, lookup: Lookup, source: _TableSource, op: Op) -> Timing:
        gpu, other = self._gpu, source.measured
        timing = lookup.time(op)
        if source.is_own:
            return timing
        seconds = scaled_to(source.timed_as, op, other, lambda op: lookup.time(op).seconds)
        if op.flops and has_cut_tensor_cores(gpu, other):
            seconds = min(seconds, with_cut_tensor_cores(op, timing.seconds, gpu, other))
        return Timing(max(seconds, *roofline(op, gpu)), Source.ESTIMATED, timing.kernel)

    def _source(self, op: Op) -> _TableSource | None:
        link = self._gpu.link_among(op.ranks) if isinstance(op, Collective) else None
        key = type(op), link, bool(link and isinstance(op, ExpertAllToAll) and op.ranks > link.gpus)
        if key not in self._sources:
            self._sources[key] = self._find_source(*key)
        return self._sources[key]

    def _find_source(
        self, op: type[Op], link: Link | None, between_nodes: bool
    ) -> _TableSource | None:
        """This GPU's table of `op`, or else that of the most similar GPU that has one."""
        gpu = self._gpu
        paths = {name: table_path(self._folder, name, op) for name in bundled(GPU_SPECS)}
        names = [name for name, path in paths.items() if path.is_file()]
        names = [name for name in names if not issubclass(op, UNSERVED_TABLES.get(name, ()))]
        if between_nodes and _NETWORKED_GPU in names:
            names = [_NETWORKED_GPU]
        if gpu.name in names and load_gpu(gpu.name).runs_like(gpu):
            return _TableSource(paths[gpu.name], gpu, gpu, is_own=True)
        if not names:
            return None
        others = map(load_gpu, names)
        other = nearest_in_link(gpu, link, others) if link else nearest_in_kernels(gpu, others)
        return _TableSource(paths[other.name], other, as_efficient_as(gpu, other), is_own=False)

    def _by_formula(self, op: Op) -> Timing:
        limits = roofline(op, self._gpu)
        compute_s = limits.compute / (FORMULA_COMPUTE_SHARE * gemm_share(self._gpu))
        transfer_s = max(limits.memory, limits.network) / FORMULA_BANDWIDTH_SHARE
        return Timing(LAUNCH_S + max(compute_s, transfer_s), Source.ESTIMATED, "roofline")


def engine_cap(gpu: Gpu, op: type[Op]) -> float:
    """How many times the fastest engine's row an engine's own row may be."""
    if issubclass(op, Collective):
        return 1.2
    # Before Blackwell each engine has its own kernels. On it they share libraries, of which
    # servers pick the fastest.
    return 1 if gpu.is_blackwell else 2


@cache
def _read_once(path: Path) -> TableArrays:
    return read_arrays(path).where("kernel", lambda name: not name.startswith(UNSERVED_KERNELS))


@cache
def _lookup(path: Path, engine: str, cap: float) -> Lookup:
    table = _read_once(path)
    return Lookup(table, load_gpu(table.gpu), engine, cap)


@cache
def _own_lookup(path: Path, engine: str, quant: Quant) -> Lookup | None:
    """Over the rows of one format and one engine, or of all engines if none is named."""
    of_format = _read_once(path).where("quant", lambda name: name == quant)
    own = of_format.where("engine", lambda name: name == engine or not engine)
    return Lookup(own, load_gpu(own.gpu)) if len(own) else None
