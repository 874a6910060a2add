"""The layouts that a search tries, before any is sized or timed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import product
from math import gcd
from typing import Any

from servesim.cost.constants import read_profile
from servesim.deployment.spellings import respelled
from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks import pool_spec
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.layout import Layout
from servesim.kernels.store import required_paths
from servesim.model.load import load_model
from servesim.model.spec import ModelSpec
from servesim.options.search import LAYOUT_FIELDS, STACK_FIELDS, Search
from servesim.options.server import DEFAULT_ENGINE, PREFILL, ClusterOptions, ScalingOptions
from servesim.search.candidate import Candidate, Chosen, PoolChoice

MAX_LAYOUTS = 5_000

_RACK_SIZES = (24, 48, 72)
"""EP sizes that divide no usual number of experts, and so need redundant ones."""
_CHOICES = {
    "tp": (1, 2, 4, 8, 16),
    "attention_dp": tuple(sorted((1, 2, 4, 8, 16, 32, 64, *_RACK_SIZES))),
    "pp": (1, 2, 4, 8),
}
_SINGLE_VALUED = ("gpu", "all2all_backend", "max_num_batched_tokens")
_SCALING = {spec.name for spec in fields(ScalingOptions)}
_FIRST_DRAFT_TOKENS = 2

Pins = Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True)
class SearchSpace:
    """Pools of one stack. Any of `prefills` may go before any of `mains`."""

    model_source: str
    mains: tuple[PoolChoice, ...]
    prefills: tuple[PoolChoice, ...]
    aggregated: bool
    """Whether `mains` may also run without a prefill pool."""
    options: Mapping[frozenset[str], ClusterOptions]
    """By the names of a candidate's GPUs."""
    scaling: Chosen
    start: Chosen = ()

    def candidate(self, main: PoolChoice, prefill: PoolChoice | None = None) -> Candidate:
        if prefill:
            return self.of(prefill, main.in_role(Role.DECODE))
        return self.of(main.in_role(Role.SERVER))

    def of(self, *pools: PoolChoice) -> Candidate:
        """These pools in the roles that they have, under their starting settings."""
        gpus = frozenset(pool.spec.gpu.name for pool in pools)
        settings = dict(self.start + sum((pool.start for pool in pools), ()))
        return Candidate(self.model_source, pools, self.options[gpus], (), self.scaling).tuned(
            **settings
        )


def search_spaces(search: Search, most_gpus: int, sized: bool = True) -> list[SearchSpace]:
    """Without `sized`, replica counts are not searched, so a prefill pool must be asked for."""
    spaces: list[SearchSpace] = []
    model = load_model(search.model)
    may_split = sized and search.disaggregate is None and not search.layout and most_gpus > 1
    for values, pins in _stacks(search, model):
        space = _space(model, values, pins, most_gpus, may_split)
        spaces.append(space)
        if model.mtp and values["draft_tokens"] is None:
            spaces.append(replace(space, start=(("draft_tokens", _FIRST_DRAFT_TOKENS),)))
        if sum(len(space.mains) + len(space.prefills) for space in spaces) > MAX_LAYOUTS:
            raise InputError(
                f"This search has over the limit of {MAX_LAYOUTS:,} pool layouts. "
                "Give fewer of --gpu, --quant and --engine, or pin --tp or --pp."
            )
    return spaces


def _stacks(search: Search, model: ModelSpec) -> Iterator[tuple[dict[str, Any], Pins]]:
    """The settings for each GPU, format, engine and named layout, with the sizes that are fixed."""
    choices = {name: vars(search)[name] or (None,) for name in STACK_FIELDS}
    choices["engine"] = search.engine or (DEFAULT_ENGINE,)
    for named in search.named_layouts() or [{}]:
        own = respelled(named, model)
        pins = dict(search.pins())
        if named:  # As in `simulate`, a size that is left out is 1. Only replicas stay free.
            sizes = vars(Layout()) | {name: own[name] for name in LAYOUT_FIELDS if name in own}
            pins = {name: (size,) for name, size in sizes.items()}
            if own.get("enable_expert_parallel"):
                del pins["ep"]
        for stack in product(*((own[n],) if n in own else choices[n] for n in STACK_FIELDS)):
            values = vars(search) | own | dict(zip(STACK_FIELDS, stack, strict=True))
            yield values | vars(Layout()) | {"replicas": 1}, pins


def _space(
    model: ModelSpec, values: dict[str, Any], pins: Pins, most_gpus: int, may_split: bool
) -> SearchSpace:
    scaling = {
        n: v for n, v in values.items() if n.removeprefix(PREFILL) in _SCALING and v is not None
    }
    values = values | dict.fromkeys(scaling)
    own = {name.removeprefix(PREFILL): v for name, v in pins.items() if PREFILL in name}
    required = bool(own or values["disaggregate"])
    main = pool_spec(model, Role.SERVER, values)
    firsts = {name: own[name][0] for name in _SINGLE_VALUED if name in own}
    prefill = pool_spec(model, Role.PREFILL, values | firsts)
    inherited = {name: pins[name] for name in vars(Layout()) if name in pins} | own
    if values["enable_expert_parallel"] is not None:
        spread = {"enable_expert_parallel": (values["enable_expert_parallel"],)}
        pins, inherited = {**pins, **spread}, inherited | spread
    if "ep" not in own and "ep" in pins and own.keys() & {"tp", "attention_dp"}:
        inherited["ep"] = _fitting_eps(inherited)
    prefills = _pools(prefill, inherited, most_gpus) if required or may_split else ()
    sets = map(frozenset, ({main.gpu.name}, {prefill.gpu.name}, {main.gpu.name, prefill.gpu.name}))
    options = {gpus: _options_for(values, gpus) for gpus in sets}
    mains = _pools(main, pins, most_gpus)
    return SearchSpace(values["model"], mains, prefills, not required, options, (*scaling.items(),))


def _options_for(values: dict[str, Any], gpus: frozenset[str]) -> ClusterOptions:
    """Tables and a profile hold only for the GPU and engine that they came from."""
    tables = tuple(folder for folder in values["tables"] if gpus & required_paths(folder).keys())
    fit = read_profile(values["profile"]) if values["profile"] else None
    fits = fit and fit.engine == values["engine"] and gpus == {fit.gpu}
    profile = values["profile"] if fits else None
    return ClusterOptions.taken_from(values | {"tables": tables, "profile": profile})


def _pools(base: PoolSpec, pins: Pins, most_gpus: int) -> tuple[PoolChoice, ...]:
    """A layout that the user pinned is kept even if it cannot run, so that its fault is told."""
    has_experts = base.model.has_experts
    choices = _CHOICES | ({} if has_experts else {"attention_dp": (1,)})
    if most_gpus % 3 == 0:
        choices["pp"] = (1, 2, 3, 4, 8)
    layouts: list[Layout] = []
    for tp, ranks, pp in product(*(pins.get(name, choices[name]) for name in _CHOICES)):
        if len(layouts) > MAX_LAYOUTS:
            break
        spread = [tp * ranks if is_on else 1 for is_on in pins.get("enable_expert_parallel", ())]
        eps = pins.get("ep") or spread or (base.expert_splits(tp, ranks) if has_experts else [1])
        layouts += [Layout(tp, ep, ranks, pp) for ep in eps]
    dividing = [layout for layout in layouts if layout.stage_gpus % layout.ep == 0] or layouts
    largest = max(most_gpus, min(layout.gpus for layout in dividing))
    return tuple(
        PoolChoice(replace(base, layout=layout), pins.get("replicas", ()))
        for layout in dividing
        if _as_pinned(layout, pins) or (layout.gpus <= largest and _is_usual(base, layout, pins))
    )


def _is_usual(base: PoolSpec, layout: Layout, pins: Pins) -> bool:
    if layout.attention_dp == 1:
        return True
    mixed = not base.mixes_tp_and_dp and layout.tp > 1 and not pins.keys() >= {"tp", "attention_dp"}
    piped = layout.pp > 1 and not pins.keys() >= {"pp", "attention_dp"}
    if mixed or piped or "attention_dp" in pins:
        return not (mixed or piped)
    if layout.attention_dp in _RACK_SIZES:
        return layout.ep == layout.stage_gpus in _RACK_SIZES
    return layout.stage_gpus <= 64


def _as_pinned(layout: Layout, pins: Pins) -> bool:
    return all(name in pins or getattr(layout, name) == 1 for name in _CHOICES)


def _fitting_eps(pins: Pins) -> tuple[int, ...]:
    """As in `simulate`, a prefill pool takes as much of --ep as divides its GPUs."""
    sizes = product(pins["ep"], pins.get("tp", [1]), pins.get("attention_dp", [1]))
    return tuple(sorted({gcd(ep, tp * ranks) for ep, tp, ranks in sizes}))
