"""The blocks at the two ends of a model."""

from collections.abc import Iterator

from servesim.model.block import Block
from servesim.model.shard import Linear, Shard
from servesim.ops import AllGather, Copy, Norm, Op, Quant


class _Vocabulary(Block):
    parts = ("table",)

    count: int = 1
    vocabulary: int

    def format_of(self, part: str, shard: Shard) -> Quant:
        """bf16, unless a checkpoint says otherwise."""
        return super().format_of(part, shard) if shard.quant in self.formats else Quant.BF16

    def weights(self, shard: Shard) -> tuple[Linear]:
        # Engines pad the vocabulary until it splits.
        rows = -(-self.vocabulary // shard.as_seen_by(self.type).tp)
        return (Linear(shard.hidden, rows, self.format_of("table", shard)),)


class Embedding(_Vocabulary):
    type: str = "embedding"

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield Copy(tokens, shard.hidden)
        yield from shard.all_reduce(tokens)


class Head(_Vocabulary):
    """It sees only the tokens that are sampled from."""

    type: str = "head"

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        (logits,) = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        gathered = yield from shard.gather_for(self.type, tokens)
        yield from logits.ops(gathered, shard)
        if (ranks := shard.as_seen_by(self.type).tp) > 1:
            yield AllGather(2 * gathered * self.vocabulary, ranks)
        yield shard.sampler(tokens, self.vocabulary)


class DraftInput(Block):
    """Joins the last hidden state to the next token's embedding, for a draft layer."""

    type: str = "draft_input"
    count: int = 1

    def weights(self, shard: Shard) -> tuple[Linear]:
        return (Linear(2 * shard.hidden, shard.hidden),)

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield Norm(tokens, shard.hidden)
        yield Norm(tokens, shard.hidden)
        yield from self.weights(shard)[0].ops(tokens, shard)
