"""The interface of a runner, and the registry of all of them.

A *problem* gives an op type its random bf16 inputs and its answer in plain torch. A *runner* lays
those inputs out for one kernel, and returns the call to time. Both register themselves, from any
module in `torch_runners` or `flashinfer_runners`.
"""

import pkgutil
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

import torch
from torch import Tensor

from servesim.kernels.timing import UPPER_BOUND
from servesim.measure.records import Arch
from servesim.ops import Op, Quant

# Sets of architectures.
CPU = (0,)
CUDA = range(80, 1000)
FP8_CUDA = range(89, 1000)
HOPPER = (90,)
SM100 = range(100, 110)
SM120 = range(120, 130)
BLACKWELL = range(100, 130)
FP8_ROCM = ("gfx942", "gfx950")
ROCM = (*FP8_ROCM, "gfx")
"""The last stands for all of AMD's others."""
GPU = (*CUDA, *ROCM)
ANY_DEVICE = (*CPU, *GPU)

Function = TypeVar("Function", bound=Callable[..., Any])
Run = Callable[[], Any]
Inputs = Callable[[Any, torch.device], Sequence[Tensor]]


@dataclass(frozen=True)
class Call:
    run: Run
    """What is timed. On CUDA it must not wait for the device, since a graph captures it."""
    decode: Callable[[Any], Tensor] = lambda output: output
    """Turns what `run` returns into the values of the reference, in the same order."""
    baseline: Run | None = None
    """For an op that is a difference of two times, the call to subtract."""

    def after(self, first: Run) -> "Call":
        """The same call, timed together with `first`."""

        def both() -> Any:
            first()
            return self.run()

        return replace(self, run=both)


@dataclass(frozen=True)
class Problem:
    inputs: Inputs
    reference: Callable[..., Tensor]
    before: Callable[..., Run] | None
    """From the op and its inputs, work that the op includes whichever kernel runs."""


@dataclass(frozen=True)
class Runner:
    kernel: str
    prepare: Callable[..., Call]
    formats: Container[Quant]
    on: Container[Arch]
    when: Callable[[Any], object]
    needs: str
    bound: bool

    def accepts(self, op: Op, arch: Arch) -> bool:
        return arch in self.on and format_of(op) in self.formats and bool(self.when(op))

    def name_on(self, arch: Arch) -> str:
        return self.kernel + UPPER_BOUND if self.bound and arch not in CPU else self.kernel


PROBLEMS: dict[type[Op], Problem] = {}
RUNNERS: dict[type[Op], list[Runner]] = {}


def problem(
    *op_types: type[Op], inputs: Inputs, before: Callable[..., Run] | None = None
) -> Callable[[Function], Function]:
    """Register `reference(op, *inputs)`, which computes in fp32."""

    def register(reference: Function) -> Function:
        PROBLEMS.update(dict.fromkeys(op_types, Problem(inputs, reference, before)))
        return reference

    return register


def runner(
    op_type: type[Op],
    kernel: str,
    formats: Container[Quant] = (Quant.BF16,),
    on: Container[Arch] = ANY_DEVICE,
    when: Callable[[Any], object] = lambda _op: True,
    needs: str = "torch",
    bound: bool = False,
    **variant: object,
) -> Callable[[Function], Function]:
    """Register `prepare(op, *inputs, **variant)`. Stack it to register several back ends.

    `when` tests the op's shape, and `needs` names a package that the kernel cannot do without.
    `bound` marks a kernel that no engine would run on a GPU, where its time is an upper bound.
    """

    def register(prepare: Function) -> Function:
        entry = Runner(kernel, partial(prepare, **variant), formats, on, when, needs, bound)
        RUNNERS.setdefault(op_type, []).append(entry)
        return prepare

    return register


def load_runners(*libraries: str) -> None:
    for library in libraries:
        package = import_module(f"servesim.measure.{library}_runners")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)


def runners_for(op: Op, arch: Arch) -> dict[str, Runner]:
    """By kernel name, those that can run `op` on a device of this architecture."""
    suited = (each for each in RUNNERS.get(type(op), ()) if each.accepts(op, arch))
    return {each.name_on(arch): each for each in suited if find_spec(each.needs)}


def format_of(op: Op) -> Quant:
    """That of its weights, or of its KV cache."""
    return next((value for value in op.shape if isinstance(value, Quant)), Quant.BF16)
