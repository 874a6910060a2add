"""Feed-forward blocks: a dense MLP, routed experts and shared experts."""

from collections.abc import Iterator
from math import ceil
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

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
    parts = ("mlp", "down")

    width: PositiveInt
    gated: bool = True

    def weights(self, shard: Shard) -> tuple[Linear, Linear]:
        width = shard.split("The MLP width", self.width)
        up = Linear(shard.hidden, width * (1 + self.gated), self.format_of("mlp", shard))
        return up, Linear(width, shard.hidden, self.format_of("down", shard))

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

    def small_parameters(self, shard: Shard) -> int:
        return 0

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield from super().ops(tokens, shard)
        yield Copy(tokens, shard.hidden)  # Adding to the routed experts' output.


class RoutedExperts(Block):
    """They are split `ep` ways, and then by width over the rest of the stage."""

    parts = ("experts", "latent")

    type: Literal["moe"] = "moe"
    experts: PositiveInt
    top_k: PositiveInt
    width: PositiveInt
    gated: bool = True
    routing: Routing = Routing.POWER_LAW
    latent: NonNegativeInt = 0
    """If not 0, the hidden size is narrowed to this for the experts, and widened again after."""
    zero_experts: NonNegativeInt = 0
    """Further choices of the router that return their input, and so do no work."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.top_k > self.experts + self.zero_experts:
            raise ValueError("top_k cannot exceed experts.")
        return self

    def weights(self, shard: Shard) -> Iterator[Linear]:
        yield Linear(shard.hidden, self.experts + self.zero_experts)
        if self.latent:
            yield Linear(shard.hidden, self.latent, self.format_of("latent", shard))
            yield Linear(self.latent, shard.hidden, self.format_of("latent", shard))
        local = divide("The experts", self._slots(shard), shard.ep, "--ep")
        columns = local * (2 + self.gated) * self.shard_width(shard)
        yield Linear(self._inputs(shard), columns, self.format_of("experts", shard))

    def idle_parameters(self, shard: Shard) -> int:
        """Of the experts that a token does not use, over all ranks."""
        idle = self.experts - self._working_k
        return idle * (2 + self.gated) * self._inputs(shard) * self.width

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        *router_and_latent, _ = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        for projection in router_and_latent:
            yield from projection.ops(tokens, shard)
        if shard.attention_dp == 1 and not shard.experts.all_to_all:
            yield from shard.all_reduce(tokens)

    def expert_ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        quant = self.format_of("experts", shard)
        hidden, top_k = self._inputs(shard), self._working_k
        shape = (hidden, self.shard_width(shard), self._slots(shard), top_k, shard.ep)
        rebalanced = shard.experts.eplb and self.routing is not Routing.BALANCED
        routing = Routing.REBALANCED if rebalanced else self.routing
        experts = ops.Moe(tokens, *shape, quant, routing, 2 + self.gated)
        values, ranks = tokens * hidden, shard.stage_gpus
        if all_to_all := shard.experts.all_to_all:
            yield from shard.experts.exchanged_ops(experts, all_to_all.prefill)
        elif shard.attention_dp == 1:
            yield experts
        else:
            yield AllGather(round(values * quant.input_bytes), ranks)
            yield experts
            yield ReduceScatter(2 * values, ranks)

    def working_values(self, shard: Shard) -> float:
        copies = self._working_k * shard.attention_dp / shard.ep
        return copies * (self._inputs(shard) + 3 * self.shard_width(shard))

    def padding_bytes(self, shard: Shard) -> float:
        """Kernels for MXFP4 round the hidden size up to 256, and the width up to 128."""
        if self.format_of("experts", shard) != Quant.MXFP4:
            return 0
        width, (*_, experts) = self.shard_width(shard), self.weights(shard)
        padded = ceil(experts.inputs / 256) * 256 * ceil(width / 128) * 128
        share = padded / (experts.inputs * width) - 1
        return share * experts.parameters * Quant.MXFP4.weight_bytes

    def _slots(self, shard: Shard) -> int:
        return self.experts + shard.experts.redundant_experts

    def shard_width(self, shard: Shard) -> int:
        ways = shard.stage_gpus // shard.ep
        return divide("The expert width", self.width, ways, "--tp × --attention-dp / --ep")

    def _inputs(self, shard: Shard) -> int:
        return self.latent or shard.hidden

    @property
    def _working_k(self) -> int:
        """How many of a token's choices are real experts, on average."""
        return max(1, round(self.top_k * self.experts / (self.experts + self.zero_experts)))
