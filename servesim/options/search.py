"""What `compare` is asked: the limits, what may vary, and where the work runs."""

from dataclasses import fields
from functools import partial
from math import inf
from typing import Any

from servesim.errors import InputError, unknown
from servesim.options.base import MAX_TOKENS, Options, flag, option, options
from servesim.options.server import (
    PP_FLAGS,
    TP_FLAGS,
    CommandOptions,
    LayoutOptions,
    PrefillOptions,
    QuantName,
    Subject,
    Tuning,
)
from servesim.options.traffic import MAX_REQUESTS, Traffic

MAX_GPUS = 4096
MIN_REQUESTS = 2_000
LAYOUT_FIELDS = tuple(
    spec.name for group in (LayoutOptions, PrefillOptions) for spec in fields(group)
)

_runs = partial(option, panel="What runs")
_asks = partial(option, panel="Question")
_layout = partial(option, (), panel="Layout (searched unless given; repeat to offer several)")
_prefill = partial(option, panel="Prefill pool (any of these requires one)")


@options
class _Question(Options):
    model: str = _runs("", help=fields(Subject)[0].metadata["help"])
    gpu: tuple[str, ...] = _runs(help="A bundled name (see 'servesim list gpus') or a spec.")
    quant: tuple[QuantName, ...] = _runs(
        (), help="The weights' format. Default: as released.", also=("--quantization",)
    )
    engine: tuple[str, ...] = _runs((), help="vllm (the default), sglang or trtllm.")

    gpus: int | None = _asks(
        None, help="The GPUs that you have. Finds the most load.", ge=1, le=MAX_GPUS
    )
    ttft_ms: float | None = _asks(None, help="The limit on time to first token.", gt=0)
    tpot_ms: float | None = _asks(None, help="The limit on time per output token.", gt=0)
    percentile: float = _asks(
        90.0, help="The share of requests, in %, that must meet each limit.", ge=50, le=100
    )
    price: tuple[str, ...] = _asks(
        (), help="Per GPU-hour: 3.5, or h200=3.5 for each kind of GPU. Adds the cost per token."
    )

    tp: tuple[int, ...] = _layout(help="Tensor-parallel size.", also=TP_FLAGS)
    ep: tuple[int, ...] = _layout(help="How many ways experts are split.")
    attention_dp: tuple[int, ...] = _layout(help="Ranks with their own queue that share experts.")
    pp: tuple[int, ...] = _layout(help="Pipeline stages.", also=PP_FLAGS)
    replicas: tuple[int, ...] = _layout(help="Copies of the server, or of the decode pool's.")
    layout: tuple[str, ...] = _layout(
        help="A whole layout in simulate's flags, as in tp=4,ep=4 or tp=4,prefill-tp=2. "
        "Only the layouts so named are compared."
    )
    disaggregate: bool | None = _asks(
        None, help="Always, or never, use a separate prefill pool. Default: try both."
    )

    prefill_replicas: tuple[int, ...] = _prefill((), help="Default: searched.")
    prefill_tp: tuple[int, ...] = _prefill((), help="Default: the choices for --tp.")
    prefill_ep: tuple[int, ...] = _prefill((), help="Default: the choices for --ep.")
    prefill_attention_dp: tuple[int, ...] = _prefill((), help="Default: those for --attention-dp.")
    prefill_pp: tuple[int, ...] = _prefill((), help="Default: the choices for --pp.")
    prefill_gpu: str | None = _prefill(None, help="Default: --gpu.")
    prefill_all2all_backend: str | None = _prefill(None, help="Default: --all2all-backend.")
    prefill_max_num_batched_tokens: int | None = _prefill(
        None, help="Default: searched.", ge=1, le=MAX_TOKENS
    )

    exhaustive: bool = option(
        False, panel="Search", help="Prune nothing. This is slow unless much is pinned."
    )


@options
class Search(CommandOptions, Tuning, _Question):
    """The deployments to choose from, and the limits that they must meet.

    A field that holds several values also takes a single one. Engine settings that are given
    hold for each candidate to which they apply.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.gpu:
            raise InputError("--gpu is required.")
        if self.layout:
            self.refuse(*LAYOUT_FIELDS, "disaggregate", because="with --layout; put it in there")
        if self.disaggregate is False:
            prefill = (spec.name for spec in fields(PrefillOptions))
            self.refuse(*prefill, because="with --no-disaggregate")
        if len(self.engine) > 1:
            self.refuse("engine_version", because="to several engines")
        self.pins()

    def pins(self) -> list[dict[str, tuple[Any, ...]]]:
        """The values that fields may take: for each named layout, or else for the one search."""
        if self.layout:
            return [_named_layout(text) for text in self.layout]
        given = {name: value for name, value in self.given().items() if name in LAYOUT_FIELDS}
        pins = {name: v if isinstance(v, tuple) else (v,) for name, v in given.items()}
        for name, values in pins.items():
            for value in values:
                _Pools(**{name: value})
        return [pins]

    def all_gpus(self) -> tuple[str, ...]:
        """Those of prefill pools too."""
        return *self.gpu, *(gpu for pins in self.pins() for gpu in pins.get("prefill_gpu", ()))

    def prices(self) -> dict[str, float]:
        """Per GPU-hour, by the GPU's name as it was typed. Empty if no price is given."""
        gpus = {gpu.lower(): gpu for gpu in self.all_gpus()}
        prices: dict[str, float] = {}
        for text in self.price:
            name, _, amount = (part.strip().lower() for part in text.rpartition("="))
            if not name and len(gpus) > 1:
                raise InputError(f"--price {text} names no GPU. Write it as {self.gpu[0]}={text}.")
            name = name or next(iter(gpus))
            if name not in gpus:
                raise unknown("GPU in --price:", name, gpus)
            if name in prices:
                raise InputError(f"--price is given twice for {gpus[name]}. Keep one.")
            prices[name] = _amount(text, amount)
        if prices and (missing := sorted(gpus.keys() - prices.keys())):
            raise InputError(f"There is no --price for {gpus[missing[0]]}. Price every GPU.")
        return {gpu: prices[gpu.lower()] for gpu in self.all_gpus()} if prices else {}


@options
class Demand(Traffic):
    """Traffic whose rate may be left for `compare` to find."""

    num_requests: int | None = option(
        None,
        panel="Load",
        help=f"The fewest requests in a run ({MIN_REQUESTS:,} unless given), or how many to keep "
        "of a trace.",
        ge=1,
        le=MAX_REQUESTS,
    )
    request_rate: float | None = option(
        None,
        panel="Question",
        help="The requests per second to carry. Finds the fewest GPUs.",
        gt=0,
        allow_inf_nan=True,
    )

    def __post_init__(self) -> None:
        Traffic.taken_from(vars(self) | {"request_rate": self.request_rate or 1})


@options
class _Pools(PrefillOptions, LayoutOptions):
    """Checks layout values as `simulate` would."""


def _named_layout(text: str) -> dict[str, tuple[Any, ...]]:
    values: dict[str, str] = {}
    for part in text.split(","):
        key, equals, value = part.partition("=")
        name = key.strip().lower().lstrip("-").replace("-", "_")
        if not equals or name in values:
            raise InputError(f"--layout is '{text}': give each flag once, as in tp=4,pp=2.")
        if name not in LAYOUT_FIELDS:
            raise unknown("key in --layout:", key, (flag(known)[2:] for known in LAYOUT_FIELDS))
        values[name] = value.strip()
    pools = _Pools.taken_from(values)
    # As in `simulate`, a size that is left out is 1. Only replicas stay free.
    names = ("tp", "ep", "attention_dp", "pp", *values)
    return {name: (getattr(pools, name),) for name in names}


def _amount(text: str, amount: str) -> float:
    try:
        if 0 < (price := float(amount.removeprefix("$"))) < inf:
            return price
    except ValueError:
        pass
    raise InputError(f"--price is {text}: give a number above 0, as in 3.5 or h200=3.5.")
