"""Feed-forward blocks: a dense MLP, routed experts and shared experts."""

from collections.abc import Iterator
from math import ceil
from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from servesim import ops
from servesim.model.block import Block
from servesim.model.shard import Linear, Shard, divide
from servesim.ops import (
    Activation,
    AllGather,
    AllToAll,
    Copy,
    Norm,
    Op,
    Quant,
    ReduceScatter,
    Routing,
)


class _TwoMatrices(Block):
    parts = ("mlp",)

    width: PositiveInt
    gated: bool = True

    def weights(self, shard: Shard) -> tuple[Linear, Linear]:
        width, quant = shard.split("The MLP width", self.width), self.format_of("mlp", shard)
        up = Linear(shard.hidden, width * (1 + self.gated), quant)
        return up, Linear(width, shard.hidden, quant)

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        up, down = self.weights(shard)
        yield from up.ops(tokens, shard)
        yield (Activation if self.gated else Copy)(tokens, down.inputs)
        yield from down.ops(tokens, shard)


class Mlp(_TwoMatrices):
    type: Literal["mlp"] = "mlp"

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield Norm(tokens, shard.hidden)
        yield from super().ops(tokens, shard)
        yield from shard.all_reduce(tokens)


class SharedExpert(_TwoMatrices):
    """It shares the norm and the all-reduce of its `RoutedExperts`."""

    side_stream = True

    type: Literal["shared_expert"] = "shared_expert"

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield from super().ops(tokens, shard)
        yield Copy(tokens, shard.hidden)  # Adding to the routed experts' output.


class RoutedExperts(Block):
    """They are split `ep` ways, and then by width over the rest of the stage."""

    parts = ("experts",)

    type: Literal["moe"] = "moe"
    experts: PositiveInt
    top_k: PositiveInt
    width: PositiveInt
    gated: bool = True
    routing: Routing = Routing.POWER_LAW

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.top_k > self.experts:
            raise ValueError("top_k cannot exceed experts.")
        return self

    def weights(self, shard: Shard) -> tuple[Linear, Linear]:
        local = divide("The experts", self.experts, shard.ep, "--ep")
        columns = local * (2 + self.gated) * self.shard_width(shard)
        experts = Linear(shard.hidden, columns, self.format_of("experts", shard))
        return Linear(shard.hidden, self.experts), experts

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        router, _ = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        yield from router.ops(tokens, shard)
        if shard.attention_dp == 1:
            yield from shard.all_reduce(tokens)

    def expert_ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        quant = self.format_of("experts", shard)
        shape = (shard.hidden, self.shard_width(shard), self.experts, self.top_k, shard.ep)
        experts = ops.Moe(tokens, *shape, quant, self.routing, 2 + self.gated)
        values, ranks = tokens * shard.hidden, shard.stage_gpus
        if shard.attention_dp == 1:
            yield experts
        elif shard.ep == ranks > self.top_k:
            # A token needs fewer ranks than there are, so all-to-all beats a broadcast.
            copies = values * self.top_k // ranks
            yield AllToAll(round(copies * quant.input_bytes), ranks)
            yield experts
            yield AllToAll(2 * copies, ranks)
        else:
            yield AllGather(round(values * quant.input_bytes), ranks)
            yield experts
            yield ReduceScatter(2 * values, ranks)

    def working_values(self, shard: Shard) -> float:
        copies = self.top_k * shard.attention_dp / shard.ep
        return copies * (shard.hidden + 3 * self.shard_width(shard))

    def padding_bytes(self, shard: Shard) -> float:
        """Kernels for MXFP4 round the hidden size up to 256, and the width up to 128."""
        if self.format_of("experts", shard) != Quant.MXFP4:
            return 0
        width, (_, experts) = self.shard_width(shard), self.weights(shard)
        padded = ceil(shard.hidden / 256) * 256 * ceil(width / 128) * 128
        return (padded / (shard.hidden * width) - 1) * experts.parameters * Quant.MXFP4.weight_bytes

    def shard_width(self, shard: Shard) -> int:
        ways = shard.stage_gpus // shard.ep
        return divide("The expert width", self.width, ways, "--tp × --attention-dp / --ep")
