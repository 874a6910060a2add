"""How long a rank takes to bring cached KV from CPU memory, disk and the shared tier."""

from servesim.engine.blocks import BlockRule
from servesim.engine.request import Stored
from servesim.engine.settings import Offload, Settings


class Fetcher:
    """Disk and the shared tier each serve a rank's reads in order, while its steps go on."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._rule = settings, BlockRule(settings)
        self._free_ps = [0, 0]

    def copy_ps(self, tokens: int, tier: Offload) -> int:
        """For so many tokens of a prefix, and the recurrent state at their end."""
        rule = self._rule
        state_blocks = (self._settings.state_pool or rule).state_blocks
        size = rule.stored_tokens(tokens) + state_blocks * rule.size / rule.groups
        return tier.latency_ps + round(size * tier.token_ps)

    def read(self, stored: Stored, start: int, asked_ps: int) -> int:
        """Read what is unread from token `start` on. Returns when that ends, or 0 if none is."""
        end_ps, unread = 0, stored.read_from
        stored.read_from = min(start, unread)
        tiers = (self._settings.disk, stored.disk), (self._settings.shared, stored.shared)
        for port, (tier, tokens) in enumerate(tiers):
            if tier and (end := min(tokens, unread)) > start:
                begin_ps = max(self._free_ps[port], asked_ps)
                self._free_ps[port] = begin_ps + self.copy_ps(end - start, tier)
                end_ps, start = max(end_ps, self._free_ps[port]), end
        return end_ps
