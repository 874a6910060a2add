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

    def weights(self, shard: Shard) -> tuple[Linear, Linear]:
        return super().weights(shard.as_seen_by(self.type))

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield Norm(tokens, shard.hidden)
        tokens = yield from shard.gather_for(self.type, tokens)
        yield from super().ops(tokens, shard)
        yield from shard.as_seen_by(self.type).all_reduce(tokens)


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
        local = divide("The experts", self._slots(shard), shard.ep, "--ep")
        columns = local * (2 + self.gated) * self.shard_width(shard)
        experts = Linear(shard.hidden, columns, self.format_of("experts", shard))
        return Linear(shard.hidden, self.experts), experts

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        router, _ = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        yield from router.ops(tokens, shard)
        if shard.attention_dp == 1 and not shard.experts.all_to_all:
            yield from shard.all_reduce(tokens)

    def expert_ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        quant = self.format_of("experts", shard)
        shape = (shard.hidden, self.shard_width(shard), self._slots(shard), self.top_k, shard.ep)
        rebalanced = shard.experts.eplb and self.routing is not Routing.BALANCED
        routing = Routing.REBALANCED if rebalanced else self.routing
        experts = ops.Moe(tokens, *shape, quant, routing, 2 + self.gated)
        values, ranks = tokens * shard.hidden, shard.stage_gpus
        if all_to_all := shard.experts.all_to_all:
            yield from shard.experts.exchanged_ops(experts, all_to_all.prefill)
        elif shard.attention_dp == 1:
            yield experts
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

    def _slots(self, shard: Shard) -> int:
        return self.experts + shard.experts.redundant_experts

    def shard_width(self, shard: Shard) -> int:
        ways = shard.stage_gpus // shard.ep
        return divide("The expert width", self.width, ways, "--tp × --attention-dp / --ep")
