"""A whole model, as its file in `model_specs/` gives it."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from servesim.errors import InputError
from servesim.files.documents import SpecFile
from servesim.model.attention import BlockSparse, Gqa
from servesim.model.block import MAX_LAYERS, Block
from servesim.model.compressed import Compressed
from servesim.model.ends import DraftInput, Embedding, Head
from servesim.model.feedforward import Mlp, RoutedExperts, SharedExpert
from servesim.model.latent import Indexer, Mla
from servesim.model.recurrent import Recurrent, ShortConv, Stateful
from servesim.model.residual import HyperConnections, LayerInput, ResidualMix, Streams
from servesim.model.rotary import RopeScaling, RotaryTable
from servesim.model.shard import Shard
from servesim.model.vision import Views, VisionTower
from servesim.ops import Quant

_Attention = Gqa | BlockSparse | Mla | Compressed | Indexer | Recurrent | ShortConv
_FeedForward = Mlp | RoutedExperts | SharedExpert
_Residual = HyperConnections | ResidualMix | LayerInput
AnyBlock = Annotated[_Attention | _FeedForward | _Residual, Field(discriminator="type")]

_LEFT_OUT_OF_DRAFT = {"moe": "mlp", "block_sparse": "gqa"}
"""A draft layer that has the first block does without the second."""


class ModelSpec(SpecFile):
    """The order of layers does not change their cost, so like blocks are listed once."""

    name: str
    hub_ids: tuple[str, ...] = ()
    """The checkpoints on the Hugging Face hub that have these shapes, in the format `quant`."""
    layers: int = Field(ge=1, le=MAX_LAYERS)
    hidden: PositiveInt
    vocabulary: PositiveInt
    context: PositiveInt
    """Before any `rope_scaling`."""
    rope_scaling: RopeScaling | None = None
    rotary: tuple[RotaryTable, ...] | None = None
    """Read `rotary_tables`, which has a default."""
    tied: bool = False
    """Whether the output head reuses the embedding's weights."""
    quant: Quant = Quant.BF16
    """The format of the released checkpoint."""
    kv: Literal["bf16", "fp8"] = "bf16"
    """The KV cache format that this checkpoint declares."""
    head_quant: Quant = Quant.BF16
    """The format of this checkpoint's output head."""
    dynamic_scales: bool = False
    """Whether `fp8` layers find their input scales as they run."""
    mtp: bool = False
    """Whether the checkpoint has a layer for multi-token prediction that engines can load."""
    bf16_draft: tuple[Quant, ...] = ()
    """The formats whose checkpoints leave the draft layer in bf16."""
    blocks: tuple[AnyBlock, ...] = Field(min_length=1, max_length=8 * MAX_LAYERS)
    vision: VisionTower | None = None
    audio_parameters: NonNegativeInt = 0
    """Of an audio encoder, which every rank loads and no simulated request runs."""

    def __hash__(self) -> int:
        return hash((self.name, self.layers, self.hidden))

    @property
    def embedding(self) -> Embedding:
        return Embedding(vocabulary=self.vocabulary)

    @property
    def head(self) -> Head:
        return Head(vocabulary=self.vocabulary, formats={self.quant: {"table": self.head_quant}})

    @property
    def has_experts(self) -> bool:
        return any(isinstance(block, RoutedExperts) for block in self.blocks)

    @property
    def has_state(self) -> bool:
        """Whether it is a hybrid, with recurrent layers."""
        return any(isinstance(block, Stateful) for block in self.blocks)

    @property
    def has_dense_mlps(self) -> bool:
        return any(isinstance(block, Mlp) for block in self.blocks)

    @property
    def has_mla(self) -> bool:
        return any(isinstance(block, Mla) for block in self.blocks)

    @property
    def has_indexer(self) -> bool:
        """Whether its latent attention is sparse."""
        return any(isinstance(block, Indexer) for block in self.blocks)

    @property
    def has_compressed_kv(self) -> bool:
        return any(isinstance(block, Compressed) for block in self.blocks)

    @property
    def streams(self) -> int:
        """How many residuals, each of `hidden`, pass from one layer to the next."""
        return max((b.streams for b in self.blocks if isinstance(b, Streams)), default=1)

    @property
    def rotary_tables(self) -> tuple[RotaryTable, ...]:
        """If the spec lists none: one for each width of head, as long as the context."""
        if self.rotary is not None:
            return self.rotary
        widths = sorted({block.rotary_width for block in self.blocks} - {0})
        return tuple(RotaryTable(positions=self.context, width=width) for width in widths)

    @property
    def draft_blocks(self) -> tuple[Block, ...]:
        """One more layer of the model's widest attention and feed-forward, as in MTP and EAGLE."""
        full_attention_last = sorted(self.blocks, key=lambda block: block.kv_window == 0)
        last = {block.type: draft for block in full_attention_last if (draft := block.as_draft())}
        unused = {_LEFT_OUT_OF_DRAFT.get(kind) for kind in last}
        return DraftInput(), *(block for kind, block in last.items() if kind not in unused)

    def without_tied(self, ends: list[Block]) -> list[Block]:
        """Of the ends that one GPU has, those with weights of their own."""
        return ends[-1:] if self.tied else ends

    def views(self, width: int, height: int) -> Views:
        """What it makes of an image of so many pixels."""
        if self.vision is None:
            raise InputError(
                f"The load has images, but {self.name} has no vision tower. "
                "Choose a model that has one, or a load of text."
            )
        return self.vision.views(width, height)

    def encoder_parameters(self, shard: Shard) -> int:
        """One GPU's share of the vision tower and the audio encoder, all in bf16."""
        return (self.vision.parameters(shard) if self.vision else 0) + self.audio_parameters

    @property
    def parameters(self) -> int:
        return self.text_parameters + self.encoder_parameters(self._whole)

    @property
    def text_parameters(self) -> int:
        blocks = (*self.without_tied([self.embedding, self.head]), *self.blocks)
        return sum(block.count * block.parameters(self._whole) for block in blocks)

    @property
    def active_parameters(self) -> int:
        """Those that one token of text uses."""
        experts = (block for block in self.blocks if isinstance(block, RoutedExperts))
        return self.text_parameters - sum(b.count * b.idle_parameters(self._whole) for b in experts)

    @property
    def kv_bytes_per_token(self) -> int:
        """In bf16 on one GPU, counting windowed layers as if they kept every token."""
        return round(sum(block.count * block.kv_bytes(self._whole) for block in self.blocks))

    @property
    def _whole(self) -> Shard:
        return Shard(self.hidden, Quant.BF16)
