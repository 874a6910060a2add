"""How a simulated deployment is put behind a socket."""

from functools import partial
from pathlib import Path

from servesim.errors import InputError
from servesim.options.base import Options, flag, option, options
from servesim.options.traffic import Traffic

DEFAULT_OUTPUT_TOKENS = 256

_serving = partial(option, panel="Serving")


@options
class Serving(Options):
    """Where the server listens, what it answers to, and how fast its clock runs."""

    host: str = _serving("127.0.0.1", help="The address to listen on. 0.0.0.0 is every one.")
    port: int = _serving(8000, help="The port to listen on. 0 picks a free one.", ge=0, le=65535)
    api_key: str | None = _serving(None, help="Require this bearer token for paths under /v1.")
    tokenizer: str | Path | None = _serving(
        None,
        help="A Hugging Face id or a folder. Default: the model's if it is at hand, and else an "
        "estimate from words.",
    )
    speedup: float = _serving(
        1.0, help="Simulated seconds to a real second. Below 1 slows it down.", ge=1e-3, le=1e6
    )
    record: Path | None = _serving(
        None,
        help="On stopping, save the requests' times, lengths and prefix ids as a trace: .csv, "
        ".csv.gz or .parquet.",
    )
    output_len: str | None = _serving(
        None,
        help="Tokens after which a reply stops, unless it sets ignore_eos: N or LOW:HIGH. "
        f"Default: its max_tokens, or {DEFAULT_OUTPUT_TOKENS} if it has none.",
    )
    served_model_name: tuple[str, ...] = _serving(
        (), help="The name that requests give as their model. Default: --model."
    )
    lora_modules: tuple[str, ...] = _serving(
        (), help="A LoRA adapter's name, which a request picks as its model."
    )

    def __post_init__(self) -> None:
        # An empty host would mean every address, and an empty key none. Both come of a variable
        # that was not set.
        for name in ("host", "api_key", "tokenizer", "served_model_name", "lora_modules"):
            value = getattr(self, name)
            if "" in (value if isinstance(value, tuple) else (value,)):
                raise InputError(f"{flag(name)} is empty. Give it a value, or leave it out.")
        self.output_bounds()

    def output_bounds(self) -> tuple[int, int] | None:
        if self.output_len is None:
            return None
        return Traffic(input_len="1", output_len=self.output_len).bounds("output_len")
