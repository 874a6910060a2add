"""How many KV blocks a request takes."""

from servesim.engine.settings import Settings


class BlockRule:
    """A block holds `size` tokens for one group of layers.

    Most models have one group. With windowed layers there are several, and a windowed group holds
    no more than its window. Recurrent layers hold a fixed number of blocks.
    """

    def __init__(self, settings: Settings) -> None:
        self.size = size = settings.block_size
        self.padding = size - 1 + settings.draft_tokens
        self.full_groups, self.state_blocks = settings.full_groups, settings.state_blocks
        self.windows = [(-(-window.tokens // size), window.groups) for window in settings.windows]
        """(the most blocks in a group, groups)"""
        self.groups = self.full_groups + sum(groups for _, groups in self.windows)
        self.has_state = bool(self.state_blocks or settings.state_pool)
        self.is_plain = not (self.windows or self.has_state)
        self._shares = [
            (most * size, window.share or groups / self.groups)
            for window, (most, groups) in zip(settings.windows, self.windows, strict=True)
        ]

    def blocks(self, tokens: int) -> int:
        """What a running request holds at this context, with room for its drafts."""
        blocks = (tokens + self.padding) // self.size
        return blocks if self.is_plain else self.in_all_groups(blocks)

    def in_all_groups(self, blocks: int) -> int:
        """What it takes to hold so many blocks' worth of tokens, and a state."""
        total = self.state_blocks + self.full_groups * blocks
        for most, groups in self.windows:
            total += groups * (blocks if blocks < most else most)
        return total

    def stored_tokens(self, tokens: int) -> float:
        """The tokens that a context stores, as a mean over the layers."""
        # Without the annotation, mypyc takes the difference for an integer.
        dropped: float = sum([share * max(0, tokens - most) for most, share in self._shares])
        return tokens - dropped
