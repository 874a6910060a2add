"""The load on a deployment: a trace, or generated requests."""

import re
from math import inf
from pathlib import Path
from typing import Literal

from servesim.errors import InputError
from servesim.files.bundled import TRACES, bundled
from servesim.options.base import MAX_TOKENS, Options, flag, option, options

DEFAULT_REQUESTS = 1_000
MAX_REQUESTS = 50_000_000
MAX_TURNS = 10_000
MAX_IMAGES = 10_000
MAX_IMAGE_SIDE = 65_536
IMAGE_SIZE = r"^(\d{1,9})(?:\s*[xX×*]\s*(\d{1,9}))?$"
MAX_SPAN_S = 100 * 86_400  # The engine counts picoseconds in 64 bits, which hold 106 days.

_LOAD, _GENERATED, _FILES = "Load", "Generated load", "Trace files"

_GENERATED_ONLY = (
    *("input_len", "output_len", "length_distribution", "lengths", "input_mean", "output_mean"),
    *("output_sd", "prefix_len", "distinct_prompts", "turns"),
)
_TRACE_ONLY = (
    *("start_s", "end_s", "head", "repeat", "time_column", "input_column", "output_column"),
    *("time_unit", "day_first", "tokens_per_id"),
)


@options
class Traffic(Options):
    """Which requests are sent, and when. Give `trace`, or `input_len` and `output_len`."""

    trace: str | Path | None = option(
        None,
        panel=_LOAD,
        help="A trace file, a detailed benchmark result, or a bundled trace such as chat.",
    )
    input_len: str | None = option(
        None, panel=_LOAD, help="Tokens in each generated prompt: N or LOW:HIGH."
    )
    output_len: str | None = option(
        None, panel=_LOAD, help="Tokens in each generated reply: N or LOW:HIGH."
    )
    num_requests: int | None = option(
        None,
        panel=_LOAD,
        help=f"Requests to generate ({DEFAULT_REQUESTS:,} unless given), or to keep of a trace.",
        ge=1,
        le=MAX_REQUESTS,
    )
    request_rate: float | None = option(
        None,
        panel=_LOAD,
        help="Mean requests per second, or inf for all at once. A trace is stretched or squeezed "
        "to it.",
        gt=0,
        allow_inf_nan=True,
    )
    burstiness: float = option(
        1.0,
        panel=_LOAD,
        help="Shape of the gamma gaps between arrivals: 1 is Poisson, less is burstier.",
        ge=0.01,
        le=1e9,
    )
    concurrency: int | None = option(
        None,
        panel=_LOAD,
        help="Clients, each with one request or chat in flight.",
        ge=1,
        le=MAX_REQUESTS,
    )
    ramp_s: float | None = option(
        None,
        panel=_LOAD,
        help="Seconds over which the clients start, evenly. Default: all at once.",
        ge=0,
        le=MAX_SPAN_S,
    )
    seed: int = option(
        0, panel=_LOAD, help="Seed of generated lengths and arrivals.", ge=0, lt=2**32
    )
    images_per_request: int | None = option(
        None,
        panel=_LOAD,
        help="Images in each prompt. The model encodes them, and their tokens follow the text.",
        ge=1,
        le=MAX_IMAGES,
    )
    image_size: str | None = option(
        None, panel=_LOAD, help="Pixels of each image: WIDTHxHEIGHT, or N for a square."
    )
    warm_cache: bool = option(
        False,
        panel=_LOAD,
        help="Send each prompt once beforehand, unmeasured, and keep what the caches hold.",
    )
    steady_state: bool = option(
        False,
        panel=_LOAD,
        help="Measure throughput only from when every client has a first token until the last "
        "request is sent.",
    )

    length_distribution: Literal["uniform", "lognormal"] = option(
        "uniform",
        panel=_GENERATED,
        help="How lengths spread over LOW:HIGH. lognormal has real traffic's long tail.",
    )
    lengths: str | Path | None = option(
        None,
        panel=_GENERATED,
        help="Draw pairs of lengths from this trace, and clip them to LOW:HIGH.",
    )
    input_mean: float | None = option(
        None, panel=_GENERATED, help="Scale prompts, within LOW:HIGH, to this mean.", ge=1
    )
    output_mean: float | None = option(
        None, panel=_GENERATED, help="Scale replies, within LOW:HIGH, to this mean.", ge=1
    )
    output_sd: float | None = option(
        None,
        panel=_GENERATED,
        help="Draw replies from a gamma distribution with --output-mean and this deviation, as "
        "when the model decides where to stop.",
        gt=0,
        le=MAX_TOKENS,
    )
    prefix_len: int | None = option(
        None,
        panel=_GENERATED,
        help="Tokens of a shared prefix, put before each prompt.",
        ge=16,
        le=MAX_TOKENS,
    )
    num_prefixes: int = option(
        1,
        panel=_GENERATED,
        help="Distinct prefixes, of which each request or chat draws one.",
        ge=1,
        le=MAX_REQUESTS,
    )
    distinct_prompts: int | None = option(
        None,
        panel=_GENERATED,
        help="Send this many prompts round and round, spread evenly over the prefixes.",
        ge=1,
        le=MAX_REQUESTS,
    )
    turns: str | None = option(
        None,
        panel=_GENERATED,
        help="Turns in each chat: N or LOW:HIGH. A turn's prompt repeats the chat so far.",
    )
    think_time_s: float = option(
        0.0,
        panel=_GENERATED,
        help="Mean seconds between a reply's end and the next turn.",
        ge=0,
        le=86_400,
    )

    start_s: float | None = option(
        None,
        panel=_FILES,
        help="Drop requests sent earlier than this many seconds into the trace.",
        ge=0,
    )
    end_s: float | None = option(
        None,
        panel=_FILES,
        help="Drop requests sent this many seconds into the trace, or later.",
        gt=0,
    )
    head: int | None = option(
        None,
        panel=_FILES,
        help="Keep only the trace's first so many requests, before --repeat.",
        ge=1,
        le=MAX_REQUESTS,
    )
    repeat: int = option(
        1,
        panel=_FILES,
        help="Times to play the trace.",
        ge=1,
        le=MAX_REQUESTS,
    )
    time_column: str | None = option(
        None, panel=_FILES, help="The column of arrival times, or none to use the lengths alone."
    )
    input_column: str | None = option(None, panel=_FILES, help="The column of prompt lengths.")
    output_column: str | None = option(None, panel=_FILES, help="The column of reply lengths.")
    time_unit: Literal["s", "ms", "us", "ns", "days"] | None = option(
        None, panel=_FILES, help="The unit of arrival times that are plain numbers."
    )
    day_first: bool | None = option(
        None, panel=_FILES, help="Whether 01/02/2024 is the first of February."
    )
    tokens_per_id: int | None = option(
        None,
        panel=_FILES,
        help="Tokens that each of the trace's hash ids stands for.",
        ge=1,
        le=MAX_TOKENS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trace is None:
            self._check_generated()
        else:
            self.refuse(*_GENERATED_ONLY, because="to a trace, which brings its own requests")
        if not self.is_paced:
            self.refuse("burstiness", because="without a finite --request-rate")
        if self.prefix_len is None:
            self.refuse("num_prefixes", because="without --prefix-len")
        if self.concurrency is None:
            self.refuse("steady_state", because="without --concurrency")
        if self.turns is None:
            self.refuse("think_time_s", because="without --turns")
        if self.image_size is not None:
            self.image_sides()
        if self.end_s is not None and self.end_s <= (self.start_s or 0):
            raise InputError("--end-s must be later than --start-s.")

    def _check_generated(self) -> None:
        if self.input_len is None or self.output_len is None:
            raise InputError("Give the load: --trace, or both --input-len and --output-len.")
        self.refuse(*_TRACE_ONLY, because="without --trace")
        ranges = self.bounds("input_len"), self.bounds("output_len")
        if all(low == high for low, high in ranges):
            self.refuse("length_distribution", because="to fixed lengths; give LOW:HIGH")
        for name, (low, high) in zip(("input_mean", "output_mean"), ranges, strict=True):
            if not low <= (getattr(self, name) or low) <= high:
                raise InputError(f"{flag(name)} must lie within {low}:{high}.")
        if self.output_mean is None:
            self.refuse("output_sd", because="without --output-mean")
        if self.lengths is not None:
            self.refuse("length_distribution", "output_sd", because="with --lengths")
        if self.turns is not None:
            self.refuse("distinct_prompts", because="to chats")
        if self.turns is not None and self.bounds("turns")[1] == 1:
            self.refuse("think_time_s", because="to chats of one turn")

    def bounds(self, name: Literal["input_len", "output_len", "turns"]) -> tuple[int, int]:
        """The least and the greatest value of a field given as N or LOW:HIGH."""
        text, limit = getattr(self, name), MAX_TURNS if name == "turns" else MAX_TOKENS
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?::\s*(\d{1,18})\s*)?", text)
        low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= low <= high <= limit:
            raise InputError(
                f"{flag(name)} is {text}: give N or LOW:HIGH, in whole numbers from 1 to {limit:,}."
            )
        return low, high

    def image_sides(self) -> tuple[int, int]:
        """Width and height."""
        if self.image_size is None:
            raise InputError("--images-per-request needs --image-size, such as 1024x768.")
        match = re.fullmatch(IMAGE_SIZE, self.image_size.strip())
        sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= min(sides) <= max(sides) <= MAX_IMAGE_SIDE:
            raise InputError(
                f"--image-size is {self.image_size}: give WIDTHxHEIGHT or N, in pixels from 1 to "
                f"{MAX_IMAGE_SIDE:,}."
            )
        return sides

    @property
    def is_paced(self) -> bool:
        return self.request_rate not in (None, inf)

    @property
    def trace_path(self) -> Path | None:
        """The file behind `trace` or `lengths`. The user's beats a bundled trace of its name."""
        if (name := self.trace or self.lengths) is None:
            return None
        path = Path(name).expanduser()
        if path.exists() and not path.is_dir():
            return path
        traces = bundled(TRACES)
        if str(name).lower() not in traces:
            raise InputError(
                f"There is no trace file {name}. "
                f"Give a path, or a bundled trace: {', '.join(traces)}."
            )
        return traces[str(name).lower()]
