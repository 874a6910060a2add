"""One reply to one prompt, as the engine sees it and as its client does."""

from array import array
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from servesim.engine import Cluster, RequestState
from servesim.server.tokenizer import Word


class PromptImages(NamedTuple):
    """As a row of a workload's `Images`."""

    count_: int = 0
    width: int = 0
    height: int = 0
    views: int = 0
    tokens: int = 0


class Prompt(NamedTuple):
    ids: list[int]
    images: PromptImages = PromptImages()

    @property
    def tokens(self) -> int:
        return len(self.ids) + self.images.tokens


class Generation:
    """Its text goes round and round `words`. In a chat, the first has no space before it."""

    def __init__(
        self, request: RequestState, prompt: Prompt, words: list[Word], opens_message: bool
    ) -> None:
        self.request, self.images = request, prompt.images
        self.length = request.final_tokens - request.prompt
        self.words, self._opens_message = words, opens_message
        self.max_tokens = self.length
        """What its client allowed."""
        self.choices = 1
        """For the first reply to a prompt, how many were asked for. For the others, 0."""
        self.tokens = 0
        """How many the simulation has generated so far."""
        self.preemptions = 0
        """Those that the metrics have counted."""
        self.ended = False
        self.finish_ps: int | None = None
        """Set if it has ended whole."""
        self.on_progress: Callable[[Generation], None] = lambda _: None

    @property
    def finish_reason(self) -> str:
        return "length" if self.length == self.max_tokens else "stop"

    def text(self, start: int, stop: int) -> str:
        words, count = self.words, len(self.words)
        text = "".join([words[at % count].text for at in range(start, stop)])
        return text.lstrip() if self._opens_message and not start else text

    def ids(self) -> list[int]:
        """Of the whole reply."""
        ids = [word.id for word in self.words] * (self.length // len(self.words) + 1)
        if self._opens_message:
            ids[0] = self.words[0].opening_id
        return ids[: self.length]


def tokens_per_id(cluster: Cluster) -> int:
    """At least a KV block, as an id that takes no block would never be evicted."""
    return max(16, cluster.pools[0].settings.block_size)


def prefix_ids(token_ids: list[int], id_tokens: int, salt: str | None) -> list[int]:
    """A hash of each whole block and all before it. It is keyed anew in each process."""
    data, size = array("q", token_ids).tobytes(), 8 * id_tokens
    blocks = (data[end - size : end] for end in range(size, len(data) + 1, size))
    hashes = accumulate(blocks, lambda before, block: hash((before, block)), initial=hash(salt))
    return [each & (2**62 - 1) for each in hashes][1:]
