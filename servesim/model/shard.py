"""What a block needs to know of the GPU that it runs on."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

from servesim.errors import InputError
from servesim.model.context_parallel import ContextParallel
from servesim.model.expert_parallel import ExpertParallel
from servesim.ops import AllGather, AllReduce, ComputeScale, Gemm, Op, Quant, Quantize, Sample


@dataclass(frozen=True)
class Shard:
    """One GPU of a pipeline stage, which has `tp × attention_dp` of them."""

    hidden: int
    quant: Quant
    kv: Quant = Quant.BF16
    dynamic_scales: bool = False
    tp: int = 1
    attention_dp: int = 1
    ep: int = 1
    widened: frozenset[Quant] = frozenset()
    """The formats that the GPU serves weight-only."""
    experts: ExpertParallel = ExpertParallel()
    context: ContextParallel = ContextParallel()
    """Its prefill groups count in `attention_dp` and not in `tp`, as each has its own tokens."""
    sampler: type[Sample] = Sample

    @property
    def stage_gpus(self) -> int:
        return self.tp * self.attention_dp

    def split(self, what: str, size: int) -> int:
        return divide(what, size, self.tp, "--tp")

    def split_or_copy(self, what: str, size: int) -> int:
        """Heads split down to one on each rank, and are then replicated."""
        return 1 if self.tp % size == 0 else self.split(what, size)

    def as_seen_by(self, block_type: str) -> "Shard":
        """To a block that is split over attention-DP ranks too, they are all TP ranks."""
        if block_type not in self.experts.split_over_dp:
            return self
        return replace(self, tp=self.stage_gpus, attention_dp=1)

    def gather_for(self, block_type: str, tokens: int) -> Generator[Op, None, int]:
        """Brings a block its input, and returns how many tokens it then has."""
        if block_type in self.experts.split_over_dp:
            tokens *= self.attention_dp
            yield AllGather(2 * tokens * self.hidden, self.stage_gpus)
        return tokens

    def all_reduce(self, tokens: int) -> Iterator[Op]:
        if self.tp > 1:
            yield AllReduce(2 * tokens * self.hidden, self.tp)


@dataclass(frozen=True)
class Linear:
    """One rank's part of a weight matrix."""

    inputs: int
    outputs: int
    quant: Quant = Quant.BF16

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        if self.quant == Quant.FP8 and shard.dynamic_scales:
            yield ComputeScale(tokens, self.inputs)
        if self.quant.quantizes_input:
            yield Quantize(tokens, self.inputs, self.quant)
        yield Gemm(m=tokens, n=self.outputs, k=self.inputs, quant=self.quant)


def divide(what: str, size: int, ways: int, flag: str) -> int:
    if size % ways:
        fits = ", ".join(str(n) for n in (1, 2, 4, 8, 16, 32, 64) if size % n == 0)
        raise InputError(f"{what} ({size}) cannot be split {ways} ways. For {flag} use {fits}.")
    return size // ways
