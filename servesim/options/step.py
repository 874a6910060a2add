"""The batch of one engine step."""

from functools import partial

from servesim.errors import InputError
from servesim.options.base import MAX_TOKENS, Options, option, options

DEFAULT_DECODES = 32
DEFAULT_CONTEXT_LEN = 1024

_step = partial(option, panel="Step", le=MAX_TOKENS)


@options
class Step(Options):
    """Decodes, prompts or both, on one replica. Attention-DP ranks share them evenly."""

    decodes: int | None = _step(
        None,
        help=f"Requests that decode. Default: {DEFAULT_DECODES}, or none with --prompt-len.",
        ge=1,
    )
    context_len: int | None = _step(
        None, help=f"Tokens that each decode attends to. Default: {DEFAULT_CONTEXT_LEN}.", ge=1
    )
    prompt_len: int | None = _step(
        None, help="Prefill a prompt of this many tokens, the cached ones included.", ge=1
    )
    cached_len: int = _step(0, help="Tokens of the prompt that are cached or already run.", ge=0)
    prompts: int = _step(1, help="How many such prompts.", ge=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prompt_len is None:
            self.refuse("cached_len", "prompts", because="without --prompt-len")
        elif self.cached_len >= self.prompt_len:
            raise InputError("--cached-len must be less than --prompt-len, which includes it.")
        if not self.decode_count:
            self.refuse("context_len", because="to a prompt; add --decodes, or use --cached-len")

    @property
    def decode_count(self) -> int:
        return self.decodes or (0 if self.prompt_len else DEFAULT_DECODES)

    @property
    def context_tokens(self) -> int:
        return self.context_len or DEFAULT_CONTEXT_LEN

    @property
    def title(self) -> str:
        parts = []
        if count := self.decode_count:
            parts.append(f"{_some(count, 'decode')} at a context of {self.context_tokens:,}")
        if self.prompt_len:
            cached = f" ({self.cached_len:,} cached)" if self.cached_len else ""
            parts.append(f"{_some(self.prompts, 'prompt')} of {self.prompt_len:,} tokens{cached}")
        return " and ".join(parts)


def _some(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
