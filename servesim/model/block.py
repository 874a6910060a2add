"""The part of a layer that the rest of servesim sees."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, model_validator

from servesim.files.documents import Spec
from servesim.model.shard import Linear, Shard
from servesim.ops import Op, Quant

MAX_LAYERS = 1024

FOLLOWS = {"down": "mlp", "q_up": "qkv", "kv_up": "qkv"}
"""The parts that have another part's format unless `formats` names them."""
GROUPED_FORMATS = (Quant.INT4, Quant.INT4_FP8, Quant.INT8_A16)
"""Those in which each checkpoint chooses how many weights share a scale."""
USUAL_SCALE_BYTES = 2.5 / 128
"""AWQ and GPTQ give each 128 weights a 16-bit scale and a 4-bit zero point, unless told not to."""


class AttentionWindow(NamedTuple):
    """How far back a token looks: `tokens` at most, or with `chunked` to the start of its chunk.

    0 tokens is the whole context. With `skims`, a token does little for each key that it passes,
    so much of its work is the same at any position.
    """

    tokens: int = 0
    chunked: bool = False
    skims: bool = False


class Block(Spec):
    """One mechanism, which `count` layers have. Its ops are grouped by what their time follows."""

    parts: ClassVar[tuple[str, ...]] = ()
    """The names of the weights whose format `formats` can set."""
    side_stream: ClassVar[bool] = False
    """Whether engines run it on a second CUDA stream, overlapped with the block that it serves."""

    type: str
    count: int = Field(ge=1, le=2 * MAX_LAYERS)
    formats: dict[Quant, dict[str, Quant]] = Field(default_factory=dict)
    """For a checkpoint of each format, the parts that it keeps in another."""
    scale_bytes: NonNegativeFloat | None = None
    """Of scales and zero points for each weight that is in one of the `GROUPED_FORMATS`."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        for part in {part for parts in self.formats.values() for part in parts} - {*self.parts}:
            raise ValueError(f"formats names '{part}', but the parts are {', '.join(self.parts)}.")
        return self

    def format_of(self, part: str, shard: Shard) -> Quant:
        stated = self.formats.get(shard.quant, {})
        quant = stated.get(part) or stated.get(FOLLOWS.get(part, part), shard.quant)
        return quant.weight_only if quant in shard.widened else quant

    def weights(self, shard: Shard) -> Iterable[Linear]:
        raise NotImplementedError

    def small_parameters(self, shard: Shard) -> int:
        """Those outside `weights`, in bf16: its norm, and any convolution or position table."""
        return shard.hidden

    def parameters(self, shard: Shard) -> int:
        matrices = sum(matrix.parameters for matrix in self.weights(shard))
        return matrices + self.small_parameters(shard)

    def weight_bytes(self, shard: Shard) -> float:
        def per_value(quant: Quant) -> float:
            if self.scale_bytes is None or quant not in GROUPED_FORMATS:
                return quant.weight_bytes
            return quant.bits / 8 + self.scale_bytes

        matrices = sum(m.parameters * per_value(m.quant) for m in self.weights(shard))
        return matrices + 2 * self.small_parameters(shard)

    def ops(self, tokens: int, shard: Shard) -> Iterable[Op]:
        """The ops that follow the number of tokens on this rank."""
        raise NotImplementedError

    def projection_ops(self, tokens: int, shard: Shard) -> Iterable[Op]:
        """The products with all of `weights`, in order."""
        for projection in self.weights(shard):
            yield from projection.ops(tokens, shard)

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

    @property
    def rotary_width(self) -> int:
        """How many values of a head are rotated by position, if the spec does not say."""
        return 0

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

    def as_draft(self) -> Self | None:
        """Its counterpart in a draft layer, if that has one."""
        return self.model_copy(update={"count": 1})
