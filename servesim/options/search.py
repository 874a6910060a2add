"""What `compare` is asked: the limits, what may vary, and where the work runs."""

from dataclasses import fields
from functools import partial
from typing import Any, Literal

from servesim.errors import InputError, unknown
from servesim.options.base import MAX_TOKENS, flag, option, options
from servesim.options.server import (
    PP_FLAGS,
    TP_FLAGS,
    CommandOptions,
    KvDtypeName,
    LayoutOptions,
    PrefillOptions,
    QuantName,
    Server,
    Subject,
    Tuning,
)
from servesim.options.targets import Targets
from servesim.options.traffic import MAX_REQUESTS, Traffic

MAX_GPUS = 4096
MIN_REQUESTS = 2_000
LAYOUT_FIELDS = tuple(
    spec.name for group in (LayoutOptions, PrefillOptions) for spec in fields(group)
)
STACK_FIELDS = ("gpu", "quant", "kv_cache_dtype", "engine")
"""Each combination of their values is searched."""

_SHARED_FIELDS = {spec.name for spec in fields(Tuning)} - {*STACK_FIELDS}

_runs = partial(option, panel="What runs")
_asks = partial(option, panel="Question")
_layout = partial(option, (), panel="Layout (searched unless given; repeat to offer several)")
_prefill = partial(option, panel="Prefill pool (any of these requires one)")


@options
class _Question(Targets):
    model: str = _runs("", help=fields(Subject)[0].metadata["help"])
    gpu: tuple[str, ...] = _runs(help="A bundled name (see 'servesim list gpus') or a spec.")
    quant: tuple[QuantName, ...] = _runs(
        (), help="The weights' format. Default: as released.", also=("--quantization",)
    )
    engine: tuple[str, ...] = _runs((), help="vllm (the default), sglang or trtllm.")

    gpus: int | None = _asks(
        None, help="The GPUs that you have. Finds the most load.", ge=1, le=MAX_GPUS
    )
    percentile: float = _asks(
        90.0, help="The share of requests, in %, that must meet each limit.", ge=50, le=100
    )
    headroom: float = _asks(
        0.0, help="Spare capacity to keep, as a share of the load: 0.2 is 20% more.", ge=0, le=4
    )
    rank_by: Literal["cost", "energy"] = _asks(
        "cost", help="Rank by GPUs or their price, or by the energy for each output token."
    )
    power_budget_w: float | None = _asks(
        None, help="The most watts that all the GPUs together may draw under load.", gt=0
    )
    whole_nodes: bool = _asks(False, help="Count and price GPUs in whole nodes.")

    tp: tuple[int, ...] = _layout(help="Tensor-parallel size.", also=TP_FLAGS)
    ep: tuple[int, ...] = _layout(help="How many ways experts are split.")
    attention_dp: tuple[int, ...] = _layout(help="Ranks with their own queue that share experts.")
    pp: tuple[int, ...] = _layout(help="Pipeline stages.", also=PP_FLAGS)
    replicas: tuple[int, ...] = _layout(help="Copies of the server, or of the decode pool's.")
    layout: tuple[str, ...] = _layout(
        help="A whole layout in any of simulate's server flags, as in tp=4,ep=4 or "
        "tp=4,prefill-tp=2,max-num-seqs=64. Only the layouts so named are compared. The settings "
        "that one does not name are still searched."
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
    hold for each candidate to which they apply, and the others are searched.
    """

    kv_cache_dtype: tuple[KvDtypeName, ...] = _runs(  # type: ignore[assignment]
        (), help="auto is bf16, unless the checkpoint declares fp8."
    )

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
        self.named_layouts()

    def pins(self) -> dict[str, tuple[Any, ...]]:
        """The values that the fields of a layout may take, where they are given."""
        given = {name: value for name, value in self.given().items() if name in LAYOUT_FIELDS}
        pins = {name: v if isinstance(v, tuple) else (v,) for name, v in given.items()}
        for name, values in pins.items():
            for value in values:
                _Pools(**{name: value})
        return pins

    def named_layouts(self) -> list[dict[str, Any]]:
        """The options that each of `layout` names."""
        return [self._named(text) for text in self.layout]

    @property
    def is_autoscaled(self) -> bool:
        return bool(self.autoscaler) or any("autoscaler" in own for own in self.named_layouts())

    def all_gpus(self) -> tuple[str, ...]:
        """Those of named layouts and of prefill pools too."""
        named = [own.get(name) for own in self.named_layouts() for name in ("gpu", "prefill_gpu")]
        return tuple(dict.fromkeys(filter(None, (*self.gpu, self.prefill_gpu, *named))))

    def prices(self) -> dict[str, float]:
        """Per GPU-hour, by the GPU's name as it was typed. Empty if no price is given."""
        return self.prices_of(self.all_gpus())

    def _named(self, text: str) -> dict[str, Any]:
        """Checked as `simulate` would check them, beside the settings that all layouts share."""
        words = _layout_words(text)
        shared = {name: v for name, v in self.given().items() if name in _SHARED_FIELDS}
        subject = {"model": self.model or "any", "gpu": self.gpu[0]}
        server = Server.taken_from(subject | shared | words)
        return {name: vars(server)[name] for name in words}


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

    concurrency: int | None = option(
        None,
        panel="Question",
        help="The users to serve, each with one request or chat in flight. Finds the fewest GPUs.",
        ge=1,
        le=MAX_REQUESTS,
    )

    def __post_init__(self) -> None:
        rate = None if self.concurrency or self.stated_rate else 1
        Traffic.taken_from(vars(self) | {"request_rate": self.request_rate or rate})


@options
class _Pools(PrefillOptions, LayoutOptions):
    """Checks layout values as `simulate` would."""


def _layout_words(text: str) -> dict[str, str]:
    """A switch needs no value, as in tp=8,ep=8,enable-eplb or no-async-scheduling."""
    specs = {
        spelling.lstrip("-"): spec
        for spec in fields(Server)
        if spec.name not in ("model", "command")
        for spelling in (flag(spec.name), *(s for s in spec.metadata["also"] if s[1] == "-"))
    }
    switches = {key for key, spec in specs.items() if spec.type == bool | None}
    words: dict[str, str] = {}
    for part in text.split(","):
        key, equals, value = part.partition("=")
        key = key.strip().lower().lstrip("-").replace("_", "-")
        if not equals and key.removeprefix("no-") in switches:
            key, equals, value = key.removeprefix("no-"), "=", str(key in switches)
        if equals and key not in specs:
            raise unknown("key in --layout:", key, specs)
        if not equals or specs[key].name in words:
            raise InputError(f"--layout is '{text}': give each flag once, as in tp=4,pp=2.")
        words[specs[key].name] = value.strip()
    return words
