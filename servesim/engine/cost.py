"""What the engine asks of a step cost. All times are integer picoseconds.

A decode's *context* is the tokens it attends to: its prompt and its output so far. Under
speculation it grows by the acceptance length each step, unrounded, so sums are exact multiples
of 1/64. Without speculation they are integers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, Protocol

PS_PER_S: Final = 10**12
PS_PER_MS: Final = 10**9
PS_PER_US: Final = 10**6
FOREVER: Final = 2**30 - 1
"""No limit on steps or tokens. CPython compares larger integers more slowly."""


@dataclass(frozen=True, slots=True)
class Span:
    """An attention span, for which the decodes have a further sum:

    of min(context, tokens), or of context modulo tokens.
    """

    kind: Literal["capped", "chunked"]
    tokens: int


@dataclass(slots=True)
class Batch:
    """One attention-DP rank's share of a step. The engine reuses it: read it, do not keep it.

    An idle rank has no decodes and no chunks. `decodes + prefills_done` requests sample.
    """

    decodes: int = 0
    context: float = 0.0
    """Summed over the decodes. It grows by decodes × acceptance length each step."""
    span_context: Sequence[float] = ()
    """One sum for each of the cost's `spans`."""
    span_growth: Sequence[float] = ()
    """What each of those sums gains per step. The engine asks again before this changes."""
    chunks: list[tuple[int, int]] = field(default_factory=list)
    """For each prefill: (new tokens, tokens already cached or computed)."""
    prefills_done: int = 0
    """How many of the chunks end their prompt, and so sample a token."""
    encodes: list[tuple[int, int]] = field(default_factory=list)
    """For each prompt that starts and needs an encoder first: (items, the tokens they become)."""
    adapters: int = 0
    """How many LoRA adapters its requests use."""
    adapter_tokens: int = 0
    """The new tokens of those requests, drafts included."""


class StepCost(Protocol):
    """The time of one replica's step, drafting and verifying included. Always positive.

    Each method is given one batch per attention-DP rank, of which at least one has work. Answers
    depend on the batches alone. A pool without pipeline stages calls `step_ps` and `decode_line`;
    one with stages calls only `stage_lines`.
    """

    @property
    def spans(self) -> Sequence[Span]:
        """The sums needed besides the full context. Usually none."""

    def step_ps(self, batches: Sequence[Batch], /) -> int:
        """A step in which some rank has a prefill chunk."""

    def decode_line(self, batches: Sequence[Batch], /) -> tuple[int, int, int]:
        """Steps of decodes only: (first step's ps, growth in ps per step, steps).

        Step i takes first + i × growth for every i below `steps`, which is at least 1 and may be
        `FOREVER`. Asking again at step i must give that same time. Growth may be negative.
        """

    def stage_lines(self, batches: Sequence[Batch], /) -> tuple[Sequence[int], Sequence[int], int]:
        """Any batch in a pipeline: as `decode_line`, with a time and a growth for each stage.

        A stage's time includes sending to the next. With a prefill chunk, only the times are read.
        """
