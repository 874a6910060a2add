"""The encoder that turns an image into tokens of the prompt."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, floor, sqrt
from typing import NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from servesim.files.documents import Spec
from servesim.model.block import MAX_LAYERS
from servesim.model.shard import Linear, Shard
from servesim.ops import Activation, Copy, EncoderAttention, Norm, Op, Quant, Rope


class Views(NamedTuple):
    """What one image becomes: `count` pictures that are encoded apart, and their summed tokens."""

    count_: int
    tokens: int


class Projection(Spec):
    """A matrix between the encoder and the language model."""

    inputs: PositiveInt
    outputs: PositiveInt
    rows: PositiveInt = 1
    """How many rows it multiplies for each token of the prompt."""


class Tiling(Spec):
    """An image is scaled to one square `view`. A larger one is also cut into squares of `tile`."""

    view: PositiveInt
    tile: NonNegativeInt = 0
    max_tiles: NonNegativeInt = 0
    slack: float = Field(0, ge=0, lt=1)
    """The share of a tile by which a side may be shrunk to save a row of them."""


class VisionTower(Spec):
    """A transformer over an image's patches, in bf16. It keeps no cache, and sizes are pixels."""

    layers: int = Field(ge=1, le=MAX_LAYERS)
    hidden: PositiveInt
    heads: PositiveInt
    head_dim: PositiveInt
    kv_heads: PositiveInt | None = None
    width: PositiveInt
    """Of its MLP."""
    gated: bool = False
    patch: PositiveInt
    frames: PositiveInt = 1
    """How many video frames a patch spans. An image is repeated that often."""
    merge: PositiveInt = 1
    """A square of `merge` × `merge` patches becomes one token."""
    window: NonNegativeInt = 0
    """The side of the squares within which `windowed_layers` attend."""
    windowed_layers: NonNegativeInt = 0
    projector: tuple[Projection, ...] = ()
    other_parameters: NonNegativeInt = 0
    """Position tables, and whatever else is loaded with it and never multiplied."""
    tiling: Tiling | None = None
    """Without it, an image keeps its shape, and is scaled only to meet the limits below."""
    min_tokens: PositiveInt = 1
    max_tokens: PositiveInt = 16384
    max_side: PositiveInt | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.windowed_layers > self.layers or (self.windowed_layers and not self.window):
            raise ValueError("windowed_layers needs a window, and cannot exceed layers.")
        return self

    def views(self, width: int, height: int) -> Views:
        side = self.patch * self.merge
        if tiling := self.tiling:
            tiles = 0
            if tiling.tile and max(width, height) > tiling.view:
                across, down = (ceil(size / tiling.tile - tiling.slack) for size in (width, height))
                tiles = min(max(1, across) * max(1, down), tiling.max_tiles)
            tokens = (tiling.view // side) ** 2 + tiles * (tiling.tile // side) ** 2
            return Views(1 + tiles, max(1 + tiles, tokens))
        scale = min(1, self.max_side / max(width, height)) if self.max_side else 1
        tokens = max(1, round(scale * width / side)) * max(1, round(scale * height / side))
        if not self.min_tokens <= tokens <= self.max_tokens:
            target = min(max(tokens, self.min_tokens), self.max_tokens)
            whole = floor if target == self.max_tokens else ceil
            across, down = (
                whole(sqrt(target * ratio)) for ratio in (width / height, height / width)
            )
            tokens = min(max(1, across) * max(1, down), self.max_tokens)
        return Views(1, tokens)

    def parameters(self, shard: Shard) -> int:
        """On one GPU. TP splits the layers, and every rank holds the rest."""
        layer = sum(matrix.parameters for matrix in self._layer(self._own(shard)))
        projector = sum(matrix.inputs * matrix.outputs for matrix in self.projector)
        # Two norms and a bias on each matrix, which nearly all towers have.
        small = 8 * self.hidden + self.width
        ends = self._patch_embedding.parameters + projector + self.other_parameters
        return self.layers * (layer + small) + ends

    def ops(self, tokens: int, shard: Shard) -> Iterator[tuple[Op, int]]:
        """All but attention, for images of `tokens` in all: each op, and how often it runs."""
        own, patches = self._own(shard), tokens * self.merge**2
        yield from ((op, 1) for op in self._patch_embedding.ops(patches, own))
        yield from ((op, self.layers) for op in self._layer_ops(patches, own))
        for matrix in self.projector:
            product = Linear(matrix.inputs, matrix.outputs).ops(tokens * matrix.rows, own)
            yield from ((op, 1) for op in product)

    def attention_ops(self, views: int, tokens: int, shard: Shard) -> Iterator[tuple[Op, int]]:
        """The rest, for views of `tokens` each."""
        heads, patches = self.heads // self._own(shard).tp, tokens * self.merge**2
        if full_layers := self.layers - self.windowed_layers:
            yield EncoderAttention(views, patches, heads, self.head_dim), full_layers
        if self.windowed_layers:
            length = min(patches, max(1, self.window // self.patch) ** 2)
            windows = views * ceil(patches / length)
            yield EncoderAttention(windows, length, heads, self.head_dim), self.windowed_layers

    def _layer_ops(self, patches: int, own: Shard) -> Iterator[Op]:
        qkv, output, up, down = self._layer(own)
        yield Norm(patches, self.hidden)
        yield from qkv.ops(patches, own)
        yield Rope(patches, 2 * output.inputs)
        yield from output.ops(patches, own)
        yield from own.all_reduce(patches)
        yield Norm(patches, self.hidden)
        yield from up.ops(patches, own)
        yield (Activation if self.gated else Copy)(patches, down.inputs)
        yield from down.ops(patches, own)
        yield from own.all_reduce(patches)

    def _layer(self, own: Shard) -> tuple[Linear, Linear, Linear, Linear]:
        heads, width = self.heads // own.tp, ceil(self.width / own.tp)
        kv_heads = ceil((self.kv_heads or self.heads) / own.tp)
        return (
            Linear(self.hidden, (heads + 2 * kv_heads) * self.head_dim),
            Linear(heads * self.head_dim, self.hidden),
            Linear(self.hidden, width * (1 + self.gated)),
            Linear(width, self.hidden),
        )

    @property
    def _patch_embedding(self) -> Linear:
        return Linear(3 * self.frames * self.patch**2, self.hidden)

    def _own(self, shard: Shard) -> Shard:
        """As in vLLM, a tower whose heads do not split is whole on every rank."""
        tp = 1 if self.heads % shard.tp else shard.tp
        return replace(shard, hidden=self.hidden, quant=Quant.BF16, tp=tp)
