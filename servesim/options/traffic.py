"""The load on a deployment: a trace, or generated requests."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any, Literal, Self

from servesim.errors import InputError
from servesim.options.base import MAX_REQUESTS as MAX_REQUESTS
from servesim.options.base import MAX_TOKENS, Options, flag, option, options
from servesim.options.classes import MAX_CLASSES, MIN_TIMEOUT_S, TrafficClass
from servesim.options.trace_files import files_of, find_trace, with_files_moved
from servesim.units import DAY_S

DEFAULT_REQUESTS = 1_000
MAX_TURNS = 10_000
MAX_ADAPTERS = 100_000
MAX_IMAGES = 10_000
MAX_IMAGE_SIDE = 65_536
IMAGE_SIZE = r"^(\d{1,9})(?:\s*[xX×*]\s*(\d{1,9}))?$"
MAX_SPAN_S = 100 * DAY_S  # The engine counts picoseconds in 64 bits, which hold 106 days.

_LOAD, _GENERATED, _FILES = "Load", "Generated load", "Trace files"

GENERATED_ONLY = (
    *("input_len", "output_len", "length_distribution", "lengths", "input_mean", "output_mean"),
    *("output_sd", "prefix_len", "num_prefixes", "distinct_prompts", "turns", "think_time_s"),
)
TRACE_ONLY = (
    *("start_s", "end_s", "head", "repeat", "time_column", "input_column", "output_column"),
    *("time_unit", "day_first", "tokens_per_id"),
)
_SOURCES_OF_RATE = {"trace", "metrics", "duration_s"}


@options
class Traffic(Options):
    """Which requests are sent, and when.

    Give `trace`, `metrics`, `classes`, or `input_len` and `output_len`.
    """

    trace: str | Path | None = option(
        None,
        panel=_LOAD,
        help="A trace file, a folder of agent sessions, a detailed benchmark result, or a bundled "
        "trace such as chat.",
    )
    metrics: tuple[Path, Path] | None = option(
        None,
        panel=_LOAD,
        help="Two saved scrapes of vLLM's or SGLang's /metrics, BEFORE and AFTER. Generates "
        "requests with their rate, lengths and cache hit rate.",
    )
    scrape_interval_s: float | None = option(
        None,
        panel=_LOAD,
        help="Seconds between the two scrapes, where they have no timestamps.",
        gt=0,
        le=MAX_SPAN_S,
    )
    classes: tuple[TrafficClass, ...] = option(
        (),
        panel=_LOAD,
        also=("--class",),
        help="A class of traffic with its own load, priority and limits, such as "
        "'{name: chat, request-rate: 2, priority: 0, ttft-ms: 500}'. In --config, a list.",
        max_length=MAX_CLASSES,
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
    duration_s: float | None = option(
        None,
        panel=_LOAD,
        help="Seconds for which requests arrive. It sets their number, or else their rate. A trace "
        "is repeated or cut to it.",
        gt=0,
        le=MAX_SPAN_S,
    )
    peak_to_trough: float | None = option(
        None,
        panel=_LOAD,
        help="Daily traffic, whose highest rate is this many times its lowest. It lasts a day "
        "unless set otherwise, and a shorter load is a whole day squeezed.",
        ge=1,
        le=1e6,
    )
    peak_hour: float = option(
        12.0,
        panel=_LOAD,
        help="When daily traffic is highest. The load starts at hour 0.",
        ge=0,
        le=24,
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
        help="Clients, each with one request or session in flight.",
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
    timeout_s: float | None = option(
        None,
        panel=_LOAD,
        help="A client gives up on a request that has not ended this long after it was sent.",
        ge=MIN_TIMEOUT_S,
    )
    adapters: tuple[str, ...] = option(
        (),
        panel=_LOAD,
        help="LoRA adapters, of which each request or session draws one: their number, or names.",
    )
    adapter_skew: float = option(
        0.0,
        panel=_LOAD,
        help="Zipf exponent of the adapters' shares. At 0 they are equal, and at 1 the second has "
        "half as many requests as the first.",
        ge=0,
        le=20,
    )
    max_pause_s: float | None = option(
        None, panel=_LOAD, help="Cut a session's longer pauses to this many seconds.", ge=0
    )
    warm_start: bool = option(
        False,
        panel=_LOAD,
        help="Start with sessions under way, and their earlier prompts in the caches.",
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
        le=DAY_S,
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

    @classmethod
    def _prepared(cls, values: dict[str, Any]) -> dict[str, Any]:
        entries = values.get("classes") or ()
        entries = entries if isinstance(entries, list | tuple) else [entries]
        keys = Traffic.__dataclass_fields__.keys() - {"classes", "steady_state", "ramp_s"}
        classes = tuple(TrafficClass.of(entry, keys) for entry in entries)
        for name, count in Counter(member.name for member in classes).items():
            if count > 1:
                raise InputError(f"Two classes are named {name}. Give each its own name.")
        return values | {"classes": classes}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.concurrency is None:
            self.refuse("steady_state", because="without --concurrency")
        if self.warm_cache:
            self.refuse("warm_start", because="with --warm-cache, which sends every prompt first")
        if self.duration_s and self.num_requests and self.request_rate:
            raise InputError("Give two of --duration-s, --num-requests and --request-rate.")
        if self.request_rate == inf:
            self.refuse("duration_s", "peak_to_trough", because="to --request-rate inf")
        if not self.is_mix:  # Otherwise the rest are the classes' defaults, and checked with them.
            self._check_load()

    def _check_load(self) -> None:
        if self.trace is not None:
            self.refuse(
                *GENERATED_ONLY, "metrics", because="to a trace, which brings its own requests"
            )
            for member in self.classes:
                if own := sorted(member.own_load.keys() - {"concurrency", "timeout_s"}):
                    raise InputError(
                        f"Class {member.name} sets {flag(own[0])}, but with --trace its requests "
                        "are those that the trace puts in it. To mix a trace with other loads, "
                        "make it the trace of a class."
                    )
        elif self.metrics:
            images = ("images_per_request", "image_size")  # Scraped prompts already count them.
            self.refuse(*GENERATED_ONLY, *TRACE_ONLY, *images, because="with --metrics")
        else:
            self._check_generated()
        if self.metrics is None:
            self.refuse("scrape_interval_s", because="without --metrics")
        is_timed = self.is_paced or self.duration_s or self.peak_to_trough or self.metrics
        if self.request_rate == inf or not is_timed:
            self.refuse("burstiness", because="without a finite --request-rate")
        if self.duration_s:
            self.refuse("repeat", because="with --duration-s, which repeats a trace as needed")
        if self.peak_to_trough is None:
            self.refuse("peak_hour", because="without --peak-to-trough")
        if len(self.adapter_names) < 2:
            self.refuse("adapter_skew", because="without several --adapters")
        if self.prefix_len is None:
            self.refuse("num_prefixes", because="without --prefix-len")
        if self.turns is None:
            self.refuse("think_time_s", because="without --turns")
        if self.image_size is not None:
            self.image_sides()
        if self.end_s is not None and self.end_s <= (self.start_s or 0):
            raise InputError("--end-s must be later than --start-s.")

    def _check_generated(self) -> None:
        if self.input_len is None or self.output_len is None:
            raise InputError(
                "Give the load: --trace, --metrics, or both --input-len and --output-len."
            )
        self.refuse(*TRACE_ONLY, because="without --trace")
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
    def is_mix(self) -> bool:
        """Whether each class has a load. With `trace`, classes are those that it names."""
        return bool(self.classes) and self.trace is None

    @property
    def adapter_names(self) -> tuple[str, ...]:
        names = [name.strip() for given in self.adapters for name in given.split(",")]
        if len(names) == 1 and re.fullmatch(r"-?[\d.]{1,18}", names[0]):
            if not (names[0].isdecimal() and 1 <= int(names[0]) <= MAX_ADAPTERS):
                raise InputError(f"--adapters is {names[0]}: give names, or 1 to {MAX_ADAPTERS:,}.")
            return tuple(f"adapter-{number}" for number in range(int(names[0])))
        if not all(names):
            raise InputError("--adapters has an empty name. Give their number, or their names.")
        return tuple(dict.fromkeys(names))

    def size(self, own_rate: float | None = None) -> tuple[int | None, float | None]:
        """The number of requests and the rate, either of which a duration may set.

        `own_rate` is that of the trace or the scrapes. None leaves a load its own number or rate.
        """
        count, rate, duration_s = self.num_requests, self.request_rate, self.duration_s
        is_sized = (count or self.repeat > 1) and (rate or own_rate)
        if self.peak_to_trough and not is_sized:
            duration_s = duration_s or DAY_S
        if duration_s is None:
            return count, rate
        if count:
            return count, count / duration_s
        if (pace := rate or own_rate) is None:
            needs = "--duration-s" if self.duration_s else "--peak-to-trough"
            raise InputError(f"{needs} needs --request-rate or --num-requests.")
        return requests_in(duration_s, pace), rate

    @property
    def stated_rate(self) -> float | None:
        """The requests per second that the options ask for, over all classes.

        None where they leave it open, or to a file.
        """
        if self.duration_s and self.num_requests:
            return self.num_requests / self.duration_s
        if self.request_rate or not self.is_mix:
            return self.request_rate
        for member in self.classes:
            if not member.request_rate and _SOURCES_OF_RATE & member.own_load.keys():
                return None
        rates = (member.request_rate or inf for member in self.classes)
        return sum(rate for rate in rates if rate < inf) or None

    def at(self, rate: float, requests: int | None = None) -> "Traffic":
        """The same load at another rate. `requests` replaces its number, or its duration."""
        values = vars(self) | {"request_rate": rate}
        if requests or self.num_requests:
            values |= {"num_requests": requests or self.num_requests, "duration_s": None}
            if self.duration_s and self.trace is not None:
                values["repeat"] = MAX_REQUESTS
        return Traffic.taken_from(values)

    @property
    def trace_path(self) -> Path | None:
        """The file or folder behind `trace` or `lengths`."""
        name = self.lengths if self.trace is None else self.trace
        return None if name is None else find_trace(name)

    @property
    def files(self) -> tuple[Path, ...]:
        """All that the load is read from, with its classes'. A folder is followed by its traces."""
        loads = (self.given(), *(dict(member.load) for member in self.classes))
        return tuple(dict.fromkeys(path for load in loads for path in files_of(load)))

    def relocated(self, locate: Callable[[Any], Any]) -> Self:
        """With each name of a file or folder replaced by what `locate` makes of it."""
        classes = [
            replace(member, load=tuple(with_files_moved(dict(member.load), locate).items()))
            for member in self.classes
        ]
        return replace(self, **with_files_moved(self.given() | {"classes": classes}, locate))


def requests_in(duration_s: float, rate: float) -> int:
    if duration_s * rate > MAX_REQUESTS:
        raise InputError(
            f"{duration_s:,.6g} s at {rate:,.6g} requests per second is over the limit of "
            f"{MAX_REQUESTS:,} requests. Lower --duration-s or --request-rate."
        )
    return max(1, round(duration_s * rate))
