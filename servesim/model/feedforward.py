"""Feed-forward blocks: dense, routed through experts, and shared beside those."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from servesim import ops
from servesim.model.block import Block
from servesim.model.rank import Linear, Rank, divide
from servesim.ops import Activation, AllGather, AllToAll, Copy, Norm, Op, ReduceScatter, Routing


class _TwoMatrices(Block):
    parts = ("mlp",)

    width: PositiveInt
    gated: bool = True

    def weights(self, rank: Rank) -> tuple[Linear, Linear]:
        width, quant = rank.split("The MLP width", self.width), self.format_of("mlp", rank)
        return Linear(rank.hidden, width * (1 + self.gated), quant), Linear(
            width, rank.hidden, quant
        )

    def ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        up, down = self.weights(rank)
        yield from up.ops(tokens, rank)
        yield (Activation if self.gated else Copy)(tokens, down.inputs)
        yield from down.ops(tokens, rank)


class Mlp(_TwoMatrices):
    type: Literal["mlp"] = "mlp"

    def ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        yield Norm(tokens, rank.hidden)
        yield from super().ops(tokens, rank)
        yield from rank.all_reduce(tokens)


class SharedExpert(_TwoMatrices):
    """It shares the norm and the all-reduce of its `Moe`."""

    beside = True

    type: Literal["shared_expert"] = "shared_expert"

    def ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        yield from super().ops(tokens, rank)
        yield Copy(tokens, rank.hidden)  # Adding to the routed experts' output.


class Moe(Block):
    """Routed experts. They are split `ep` ways, and then by width over the rest of the stage."""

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

    def weights(self, rank: Rank) -> tuple[Linear, Linear]:
        local = divide("The experts", self.experts, rank.ep, "--ep")
        columns = local * (2 + self.gated) * self._width(rank)
        experts = Linear(rank.hidden, columns, self.format_of("experts", rank))
        return Linear(rank.hidden, self.experts), experts

    def ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        router, _ = self.weights(rank)
        yield Norm(tokens, rank.hidden)
        yield from router.ops(tokens, rank)
        if rank.attention_dp == 1:
            yield from rank.all_reduce(tokens)

    def expert_ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        quant = self.format_of("experts", rank)
        shape = (rank.hidden, self._width(rank), self.experts, self.top_k, rank.ep)
        experts = ops.Moe(tokens, *shape, quant, self.routing, 2 + self.gated)
        values, ranks = tokens * rank.hidden, rank.stage_gpus
        if rank.attention_dp == 1:
            yield experts
        elif rank.ep == ranks > self.top_k:
            # A token needs fewer ranks than there are, so dealing it out beats a broadcast.
            copies = values * self.top_k // ranks
            yield AllToAll(round(copies * quant.input_bytes), ranks)
            yield experts
            yield AllToAll(2 * copies, ranks)
        else:
            yield AllGather(round(values * quant.input_bytes), ranks)
            yield experts
            yield ReduceScatter(2 * values, ranks)

    def working_values(self, rank: Rank) -> float:
        copies = self.top_k * rank.attention_dp / rank.ep
        return copies * (rank.hidden + 3 * self._width(rank))

    def _width(self, rank: Rank) -> int:
        ways = rank.stage_gpus // rank.ep
        return divide("The expert width", self.width, ways, "--tp × --attention-dp / --ep")
