"""How SGLang admits a request whose output length is forced: it runs every decode to its end."""

from servesim.engine.views import Rank, Request


class Projection:
    """A rank's KV memory as SGLang sees it while it fills one step, in tokens of the full layers.

    With overlap it has not seen the last step's tokens, so those requests have one more to go.
    """

    def __init__(self, rank: Rank, last_sampled: set[int] | None) -> None:
        """`last_sampled` holds the requests with a token unseen. None stands for every decode."""
        self._rank, self._last_sampled = rank, last_sampled
        kv = rank.kv
        self._page, self._block_tokens = kv.block_size, kv.block_size / max(kv.rule.full_groups, 1)
        self.free = (kv.free + rank.blocks_for_decodes()) * self._block_tokens
        self._decodes = len(rank.decoding()) + len(rank.finishing())
        unseen = len(rank.decoding()) if last_sampled is None else len(last_sampled)
        self._output_left = rank.output_left_beyond(0) + min(unseen, len(rank.decoding()))
        self._output_left += len(rank.finishing())
        self.unplanned = self.free - self._output_left
        """What would be free if every decode had its whole output now."""
        self._admitted: list[Request] = []
        self._prompts_left, self._free_blocks = 0, kv.free

    def charge(self, request: Request, tokens: int) -> None:
        """Count a chunk that this step runs."""
        blocks, self._free_blocks = self._free_blocks - self._rank.kv.free, self._rank.kv.free
        # A hit on blocks that nobody held takes those too.
        taken = max(self._paged(tokens), blocks * self._block_tokens) + self._page
        rest = request.tokens - request.computed
        self.free -= taken
        self.unplanned -= taken + (0 if rest else request.max_tokens)
        self._prompts_left += self._paged(rest)
        self._admitted.append(request)

    def forget(self, victims: list[Request]) -> None:
        """Count decodes that have been preempted."""
        blocks, self._free_blocks = self._rank.kv.free - self._free_blocks, self._rank.kv.free
        output_left = sum([_left(victim) for victim in victims])
        self._decodes -= len(victims)
        self._output_left -= output_left
        self.free += blocks * self._block_tokens
        self.unplanned += blocks * self._block_tokens + output_left

    def fits(self, candidate: Request, tokens: int, blocks: int) -> bool:
        """Whether there is a token to spare for each decode just before any of them ends."""
        room = self.free - self._prompts_left - self._page
        room -= max(self._paged(tokens), blocks * self._block_tokens)
        ends = [(_left(request), request) for request in (*self._admitted, candidate)]
        count = self._decodes + len(ends)
        output_left = self._output_left + sum([left for left, _ in ends])
        if output_left + count < room:
            return True
        ends += [(1.0, request) for request in self._rank.finishing()]
        ends += self._decodes_ending_first(output_left + count - room)
        ends.sort(key=_first)
        released: dict[int, int] = {}
        for left, request in ends:
            if (left + 1) * count >= room:
                return False
            held = int(request.prompt + request.max_tokens - left)
            room += self._rank.kv.tokens_freed(request, held, released)
            output_left, count = output_left - left, count - 1
            if output_left + count < room:
                break
        return True

    def _decodes_ending_first(self, tokens: float) -> list[tuple[float, Request]]:
        rank, sampled = self._rank, self._last_sampled
        shares = rank.kv.caches or not rank.kv.rule.is_plain
        # Requests that share a prefix free less than they hold, so more of them may be needed.
        found = rank.first_to_finish(float("inf") if shares else tokens + self._decodes)
        starting = {request.index for request in (*self._admitted, *rank.prefilling)}
        return [
            (left + (sampled is None or request.index in sampled), request)
            for left, request in found
            if request.index not in starting
        ]

    def _paged(self, tokens: int) -> int:
        return tokens + -tokens % self._page


def _left(request: Request) -> float:
    return float(request.prompt + request.max_tokens - request.tokens)


def _first(end: tuple[float, Request]) -> float:
    return end[0]
