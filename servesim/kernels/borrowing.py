"""Whose tables a GPU uses when it has none of its own, and how its peaks then compare."""

from collections.abc import Callable, Iterable
from math import log

from servesim.hardware.gpu import Gpu, Link, Tflops
from servesim.kernels.roofline import roofline
from servesim.ops import Op

USUAL_GEMM_SHARE = 0.8
"""Of its peak, what the best GEMMs reach on a GPU whose spec does not say."""

_LARGE_OP_SHARE = 0.85
"""Of the roofline, about what an op reaches once its fixed time is taken out."""


def nearest_in_kernels(gpu: Gpu, measured: Iterable[Gpu]) -> Gpu:
    """Architecture counts most, since it decides which kernels run."""

    def distance(other: Gpu) -> float:
        ratios = gpu.memory_gb_s / other.memory_gb_s, gpu.tflops.bf16 / other.tflops.bf16
        return _architecture_gap(gpu, other) + sum(abs(log(ratio)) for ratio in ratios)

    return min(measured, key=distance)


def nearest_in_link(gpu: Gpu, link: Link, measured: Iterable[Gpu]) -> Gpu:
    """The kind of link counts most. A mesh and a bridge are like a switch that does not reduce."""

    def distance(other: Gpu) -> tuple[bool, bool, float]:
        theirs = other.link_among(other.link_domain)
        rate_gap = abs(log(min(link.gb_s, gpu.memory_gb_s) / theirs.gb_s))
        return (
            (link.topology == "pcie") != (theirs.topology == "pcie"),
            link.reduces != theirs.reduces,
            _architecture_gap(gpu, other) + rate_gap,
        )

    return min(measured, key=distance)


def gemm_share(gpu: Gpu, default: float = USUAL_GEMM_SHARE) -> float:
    """The share of its peak that its best GEMMs reach. Power limits and libraries set it."""
    return min(1.0, gpu.best_gemm_tflops / gpu.tflops.bf16) if gpu.best_gemm_tflops else default


def as_efficient_as(gpu: Gpu, other: Gpu) -> Gpu:
    """`gpu` with the peaks at which `other`'s efficiency gives its own best GEMM rate."""
    scale = gemm_share(gpu, gemm_share(other)) / gemm_share(other)
    if scale == 1:
        return gpu
    peaks = {name: peak and peak * scale for name, peak in gpu.tflops}
    return gpu.model_copy(update={"tflops": Tflops(**peaks)})


def scaled_to(gpu: Gpu, op: Op, other: Gpu, others_s: Callable[[Op], float]) -> float:
    """Launches and reductions take what they do on `other`. The rest follows the roofline."""
    smallest, whole_s = op.at(*(min(1, load) for load in op.point)), others_s(op)
    fixed_s = others_s(smallest) - max(roofline(smallest, other)) / _LARGE_OP_SHARE
    fixed_s = min(max(0.0, fixed_s), whole_s)
    own, others = (max(roofline(op, each)) for each in (gpu, other))
    return fixed_s + (whole_s - fixed_s) * (own / others if others else 1)


def has_cut_tensor_cores(gpu: Gpu, other: Gpu) -> bool:
    """Whether it is `other`'s chip with a fraction of the arithmetic, as H20 is H200's."""
    per_byte, others = (each.tflops.bf16 / each.memory_gb_s for each in (gpu, other))
    return gpu.sm == other.sm and per_byte < others / 3


def with_cut_tensor_cores(op: Op, other_s: float, gpu: Gpu, other: Gpu) -> float:
    """Only the time in the tensor cores grows. Softmax, scaling and loads take what they did."""
    own, others = (roofline(op, each).compute / gemm_share(each) for each in (gpu, other))
    return own + max(0.0, other_s - others) * other.memory_gb_s / gpu.memory_gb_s


def _architecture_gap(gpu: Gpu, other: Gpu) -> float:
    """In the units of ln(ratio of rates)."""
    unlike_formats = gpu.supports("fp8") != other.supports("fp8")
    return 4 * (gpu.family != other.family) + 3 * (gpu.sm != other.sm) + 3 * unlike_formats
