"""The blocks at the two ends of a model. They stay in bf16 in every checkpoint."""

from collections.abc import Iterator

from servesim.model.block import Block
from servesim.model.rank import Linear, Rank
from servesim.ops import AllGather, Copy, Norm, Op, Sample


class _Vocabulary(Block):
    count: int = 1
    vocabulary: int

    def weights(self, rank: Rank) -> tuple[Linear]:
        # Engines pad the vocabulary until it splits.
        return (Linear(rank.hidden, -(-self.vocabulary // rank.tp)),)


class Embedding(_Vocabulary):
    type: str = "embedding"

    def ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        yield Copy(tokens, rank.hidden)
        yield from rank.all_reduce(tokens)


class Head(_Vocabulary):
    """It sees only the tokens that are sampled from."""

    type: str = "head"

    def ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        (logits,) = self.weights(rank)
        yield Norm(tokens, rank.hidden)
        yield from logits.ops(tokens, rank)
        if rank.tp > 1:
            yield AllGather(2 * tokens * self.vocabulary, rank.tp)
        yield Sample(tokens, self.vocabulary)


class DraftInput(Block):
    """Joins the last hidden state to the next token's embedding, for a draft layer."""

    type: str = "draft_input"
    count: int = 1

    def weights(self, rank: Rank) -> tuple[Linear]:
        return (Linear(2 * rank.hidden, rank.hidden),)

    def ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        yield Norm(tokens, rank.hidden)
        yield Norm(tokens, rank.hidden)
        yield from self.weights(rank)[0].ops(tokens, rank)
