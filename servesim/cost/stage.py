"""The GPU work of one pipeline stage, in parts that each follow one measure of the batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from servesim.frameworks.base import PoolSpec
from servesim.model.block import USUAL_SCALE_BYTES, AttentionWindow, Block
from servesim.model.shard import Shard
from servesim.model.spec import ModelSpec
from servesim.model.vision import VisionTower
from servesim.ops import AllGather, Kind, Op, Quant, Send


class OpCall(NamedTuple):
    """An op, and how many times a step runs it."""

    block: str
    op: Op
    times: float
    side_stream: bool = False


class Layers(NamedTuple):
    """The layers of a stage that have one block."""

    name: str
    block: Block
    shard: Shard
    count_: float

    def expert_ops(self, tokens: int, decodes_only: bool) -> Iterable[Op]:
        experts = self.shard.experts.for_decodes if decodes_only else self.shard.experts
        return self.block.expert_ops(tokens, replace(self.shard, experts=experts))

    def calls(self, ops: Iterable[Op], passes: int = 1) -> Iterator[OpCall]:
        if passes:
            yield from (
                OpCall(self.name, op, self.count_ * passes, self.block.side_stream) for op in ops
            )


@dataclass(frozen=True)
class Stage:
    """Stage `index` of `stages`. The last also samples and drafts.

    Drafting takes one pass of the draft layer over all of the step's tokens, and then a pass over
    one token of each request for every further draft.
    """

    model: ModelSpec
    shard: Shard
    draft_tokens: int = 0
    index: int = 0
    stages: int = 1
    lora_rank: int = 0

    @cached_property
    def drafter(self) -> list[Layers]:
        if not (self.draft_tokens and self._is_last):
            return []
        in_bf16 = self.shard.quant in self.model.bf16_draft
        shard = replace(self.shard, quant=Quant.BF16) if in_bf16 else self.shard
        return [Layers(f"draft {b.type}", b, shard, b.count) for b in self.model.draft_blocks]

    @cached_property
    def body(self) -> list[Layers]:
        """Its share of every block, with the first draft pass."""
        layers = self.model.layers
        share = len(range(self.index, layers, self.stages)) / layers
        own = [Layers(b.type, b, self.shard, b.count * share) for b in self.model.blocks]
        return own + self.drafter

    @cached_property
    def ends(self) -> list[Layers]:
        has: list[Block] = [self.model.embedding] if self.index == 0 else []
        has += [self.model.head] if self._is_last else []
        return [Layers(block.type, block, self.shard, 1) for block in has]

    @cached_property
    def weight_bytes(self) -> float:
        """Of the parameters on one GPU. The first stage also holds the encoders."""
        stored = self.model.without_tied([layers.block for layers in self.ends])
        held = [layers for layers in self.ends if layers.block in stored] + self.body
        encoders = 2 * self.model.encoder_parameters(self.shard) if self.index == 0 else 0
        is_released = self.shard.quant == self.model.quant
        groups = {} if is_released else {"scale_bytes": USUAL_SCALE_BYTES}
        return encoders + sum(
            count * block.model_copy(update=groups).weight_bytes(shard)
            for _, block, shard, count in held
        )

    def token_calls(self, tokens: int, decodes_only: bool = False) -> Iterator[OpCall]:
        # Context-parallel groups share out prompts, but each of them runs every decode.
        groups = 1 if decodes_only else self.shard.context.prefill
        tokens = -(-tokens // groups)
        for layers in self.ends[: self.index == 0] + self.body:
            yield from layers.calls(layers.block.ops(tokens, layers.shard))
            if groups > 1 and (kv_bytes := layers.block.kv_bytes(layers.shard)):
                yield from layers.calls([AllGather(round(groups * tokens * kv_bytes), groups)])
        if not self._is_last:
            # Each TP rank sends its slice of the hidden state and the residual, or of all streams.
            values = tokens * self.shard.hidden * max(2, self.model.streams)
            size_bytes = 2 * values // self.shard.tp
            yield OpCall("pipeline", Send(size_bytes, self.shard.stage_gpus * self.stages), 1)

    def expert_calls(self, tokens: int, decodes_only: bool = False) -> Iterator[OpCall]:
        for layers in self.body:
            yield from layers.calls(layers.expert_ops(tokens, decodes_only))

    def sampling_calls(self, requests: int) -> Iterator[OpCall]:
        if not self._is_last:
            return
        head, drafts = self.ends[-1], self.draft_tokens
        yield from head.calls(head.block.ops(requests * (1 + drafts), self.shard))
        yield from head._replace(name="draft head").calls(
            head.block.ops(requests, self.shard), drafts
        )
        for layers in self.drafter:
            block, shard = layers.block, layers.shard
            yield from layers.calls(block.ops(requests, shard), drafts - 1)
            experts = layers.expert_ops(requests * shard.attention_dp, decodes_only=True)
            yield from layers.calls(experts, drafts - 1)

    def decode_calls(
        self, window: AttentionWindow | None, batch: int, length: int
    ) -> Iterator[OpCall]:
        first = [(layers, 1 + self.draft_tokens, 1) for layers in self.body]
        further = [(layers, 1, self.draft_tokens - 1) for layers in self.drafter]
        for layers, queries, passes in first + further:
            # What does not follow the context is costed along with what follows all of it.
            own = layers.block.attention_window
            if (own if own and own.tokens else AttentionWindow()) == window:
                ops = layers.block.decode_ops(batch, length, queries, layers.shard)
                yield from layers.calls(self.shard.context.decode_ops(ops), passes)

    def prefill_calls(
        self, window: AttentionWindow | None, batch: int, length: int
    ) -> Iterator[OpCall]:
        for layers in self.body:
            if layers.block.attention_window == window:
                for call in layers.calls(layers.block.prefill_ops(batch, length, layers.shard)):
                    # Each group takes early and late queries alike, and so as many of the pairs.
                    groups = self.shard.context.prefill if call.op.kind is Kind.ATTENTION else 1
                    yield call._replace(times=call.times / groups)

    @property
    def tower(self) -> VisionTower | None:
        return self.model.vision if self.index == 0 else None

    def encoder_calls(self, tokens: int) -> Iterator[OpCall]:
        ops = self.tower.ops(tokens, self.shard) if self.tower else ()
        return (OpCall("vision", op, times) for op, times in ops)

    def encoder_attention_calls(self, views: int, tokens: int) -> Iterator[OpCall]:
        ops = self.tower.attention_ops(views, tokens, self.shard) if self.tower else ()
        return (OpCall("vision", op, times) for op, times in ops)

    @property
    def _is_last(self) -> bool:
        return self.index == self.stages - 1


def stages_of(pool: PoolSpec) -> tuple[Stage, ...]:
    shard, stages = pool.shard, pool.layout.pp
    drafts, rank = pool.draft_tokens, pool.lora.max_lora_rank if pool.lora else 0
    return tuple(Stage(pool.model, shard, drafts, at, stages, rank) for at in range(stages))
