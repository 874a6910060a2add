"""A whole model, as its file in `model_specs/` gives it."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from servesim.files.documents import SpecFile
from servesim.model.attention import Gqa, Indexer, Mla
from servesim.model.block import MAX_LAYERS, Block
from servesim.model.ends import DraftInput, Embedding, Head
from servesim.model.feedforward import Mlp, RoutedExperts, SharedExpert
from servesim.model.recurrent import Recurrent
from servesim.model.shard import Linear, Shard
from servesim.ops import Quant

AnyBlock = Annotated[
    Gqa | Mla | Indexer | Recurrent | Mlp | RoutedExperts | SharedExpert,
    Field(discriminator="type"),
]


class ModelSpec(SpecFile):
    """The order of layers does not change their cost, so like blocks are listed once."""

    name: str
    hub_ids: tuple[str, ...] = ()
    """The checkpoints on the Hugging Face hub that have these shapes, in the format `quant`."""
    layers: int = Field(ge=1, le=MAX_LAYERS)
    hidden: PositiveInt
    vocabulary: PositiveInt
    context: PositiveInt
    tied: bool = False
    """Whether the output head reuses the embedding's weights."""
    quant: Quant = Quant.BF16
    """The format of the released checkpoint."""
    kv: Literal["bf16", "fp8"] = "bf16"
    """The KV cache format that this checkpoint declares."""
    dynamic_scales: bool = False
    """Whether `fp8` layers find their input scales as they run."""
    bf16_draft: tuple[Quant, ...] = ()
    """The formats whose checkpoints leave the draft layer in bf16."""
    blocks: tuple[AnyBlock, ...] = Field(min_length=1, max_length=4 * MAX_LAYERS)

    def __hash__(self) -> int:
        return hash((self.name, self.layers, self.hidden))

    @property
    def embedding(self) -> Embedding:
        return Embedding(vocabulary=self.vocabulary)

    @property
    def head(self) -> Head:
        return Head(vocabulary=self.vocabulary)

    @property
    def has_experts(self) -> bool:
        return any(isinstance(block, RoutedExperts) for block in self.blocks)

    @property
    def has_state(self) -> bool:
        """Whether it is a hybrid, with recurrent layers."""
        return any(isinstance(block, Recurrent) for block in self.blocks)

    @property
    def draft_blocks(self) -> tuple[Block, ...]:
        """One more layer of the model's full attention and feed-forward, as in MTP and EAGLE."""
        unused = {"gated_delta", "mamba2", "mlp" if self.has_experts else "moe"}
        full_attention_last = sorted(self.blocks, key=lambda block: block.kv_window == 0)
        last = {block.type: block for block in full_attention_last if block.type not in unused}
        return DraftInput(), *(block.model_copy(update={"count": 1}) for block in last.values())

    def without_tied(self, ends: list[Block]) -> list[Block]:
        """Of the ends that one GPU has, those with weights of their own."""
        return ends[-1:] if self.tied else ends

    def weights(self, shard: Shard) -> Iterable[tuple[int, Linear]]:
        """A rank's matrices, and how many of each. Norms and biases are left out."""
        for block in (*self.without_tied([self.embedding, self.head]), *self.blocks):
            yield from ((block.count, matrix) for matrix in block.weights(shard))

    @property
    def parameters(self) -> int:
        whole = Shard(self.hidden, Quant.BF16)
        return sum(count * matrix.parameters for count, matrix in self.weights(whole))

    @property
    def active_parameters(self) -> int:
        """Those that one token uses."""
        idle = (
            block.count * (block.experts - block.top_k) * (2 + block.gated) * block.width
            for block in self.blocks
            if isinstance(block, RoutedExperts)
        )
        return self.parameters - self.hidden * sum(idle)

    @property
    def kv_bytes_per_token(self) -> int:
        """In bf16 on one GPU, counting windowed layers as if they kept every token."""
        whole = Shard(self.hidden, Quant.BF16)
        return round(sum(block.count * block.kv_bytes(whole) for block in self.blocks))
