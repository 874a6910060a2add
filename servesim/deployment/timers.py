"""The timings that a deployment uses: bundled, corrected to a real server, then the user's."""

from functools import lru_cache
from pathlib import Path

from servesim.deployment.constants import Constants
from servesim.hardware.gpu import Gpu
from servesim.kernels.library import Library
from servesim.kernels.overlay import with_user_tables
from servesim.kernels.roofline import LAUNCH_S, roofline
from servesim.kernels.timing import Timer, Timing
from servesim.ops import DecodeAttention, Kind, MlaDecode, Op, PrefillAttention

_REMEMBERED_OPS = 2**16


def timer_for(
    gpu: Gpu,
    engine: str,
    constants: Constants,
    tables: tuple[Path, ...] = (),
    beside: tuple[Gpu, ...] = (),
) -> Timer:
    """The same arguments give the same timer, so that costs compiled with it are reused."""
    files = (file for folder in tables for file in sorted(folder.glob("*/*.parquet")))
    edition = tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)
    return _timer(gpu, engine, constants, tables, beside, edition)


@lru_cache(maxsize=64)
def _timer(
    gpu: Gpu,
    engine: str,
    constants: Constants,
    tables: tuple[Path, ...],
    beside: tuple[Gpu, ...],
    _edition: object,
) -> Timer:
    library = _library(gpu, engine)

    def corrected(op: Op) -> Timing:
        seconds, source, kernel = library(op)
        return Timing(max(_in_a_server(op, seconds, constants), *roofline(op, gpu)), source, kernel)

    timer = with_user_tables(corrected, gpu, tables, beside)
    return lru_cache(_REMEMBERED_OPS)(timer)


@lru_cache(maxsize=32)
def _library(gpu: Gpu, engine: str) -> Timer:
    return lru_cache(_REMEMBERED_OPS)(Library(gpu, engine))


def _in_a_server(op: Op, seconds: float, constants: Constants) -> float:
    """Undo the ways in which timing a kernel alone differs from running it in a model."""
    if isinstance(op, DecodeAttention | MlaDecode | PrefillAttention):
        return max(seconds / 2, seconds - constants.attention_launch_us * 1e-6)
    match op.kind:
        case Kind.OTHER:
            return seconds - LAUNCH_S + constants.small_kernel_us * 1e-6
        case Kind.QUANT:
            return seconds * constants.quantize_share
        case Kind.MOE:
            return seconds * constants.moe_scale
    return seconds
