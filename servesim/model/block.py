"""The part of a layer that the rest of servesim sees."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from servesim.files.documents import Spec
from servesim.model.shard import Linear, Shard
from servesim.ops import Op, Quant

MAX_LAYERS = 1024


class AttentionWindow(NamedTuple):
    """How far back a token looks: `tokens` at most, or with `chunked` to the start of its chunk.

    0 tokens is the whole context.
    """

    tokens: int = 0
    chunked: bool = False


class Block(Spec):
    """One mechanism, which `count` layers have. Its ops are grouped by what their time follows."""

    parts: ClassVar[tuple[str, ...]] = ()
    """The names of the weights whose format `formats` can set."""
    side_stream: ClassVar[bool] = False
    """Whether engines run it on a second CUDA stream, overlapped with the block that it serves."""

    type: str
    count: int = Field(ge=1, le=MAX_LAYERS)
    formats: dict[Quant, dict[str, Quant]] = Field(default_factory=dict)
    """For a checkpoint of each format, the parts that it keeps in another."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        for part in {part for parts in self.formats.values() for part in parts} - {*self.parts}:
            raise ValueError(f"formats names '{part}', but the parts are {', '.join(self.parts)}.")
        return self

    def format_of(self, part: str, shard: Shard) -> Quant:
        quant = self.formats.get(shard.quant, {}).get(part, shard.quant)
        return quant.weight_only if quant in shard.widened else quant

    def weights(self, shard: Shard) -> Iterable[Linear]:
        raise NotImplementedError

    def ops(self, tokens: int, shard: Shard) -> Iterable[Op]:
        """The ops that follow the number of tokens on this rank."""
        raise NotImplementedError

    def expert_ops(self, tokens: int, shard: Shard) -> Iterable[Op]:
        """The ops that follow the number of tokens on all data-parallel ranks."""
        return ()

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterable[Op]:
        """For `batch` requests, each with `queries` new tokens and `length` in its window."""
        return ()

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterable[Op]:
        """For `batch` whole prompts of `length` tokens."""
        return ()

    @property
    def attention_window(self) -> AttentionWindow | None:
        """None for a block whose time does not follow the context."""
        return None

    def kv_bytes(self, shard: Shard) -> float:
        """Per token and layer, for as long as the token is within `kv_window`."""
        return 0

    @property
    def kv_window(self) -> int:
        """How many tokens of a request the cache must keep. 0 is all."""
        return 0

    def working_values(self, shard: Shard) -> float:
        """The activations that it holds at its peak, per token."""
        return 1.5 * max(matrix.outputs for matrix in self.weights(shard))

    def state_bytes(self, shard: Shard) -> float:
        """Per request and layer."""
        return 0
