"""The layouts that a search tries, before any is sized or timed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import gcd
from typing import Any

from servesim.cost.constants import read_profile
from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks import pool_spec
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.layout import Layout
from servesim.kernels.store import required_paths
from servesim.model.load import load_model
from servesim.options.search import Search
from servesim.options.server import DEFAULT_ENGINE, PREFILL, ClusterOptions
from servesim.search.candidate import Candidate, PoolChoice

MAX_LAYOUTS = 5_000

_CHOICES = {"tp": (1, 2, 4, 8, 16), "attention_dp": (1, 2, 4, 8, 16, 32, 64), "pp": (1, 2, 4, 8)}
_SINGLE_VALUED = ("gpu", "all2all_backend", "max_num_batched_tokens")

Pins = Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True)
class SearchSpace:
    """Pools of one engine and format. Any of `prefills` may go before any of `mains`."""

    model_source: str
    mains: tuple[PoolChoice, ...]
    prefills: tuple[PoolChoice, ...]
    aggregated: bool
    """Whether `mains` may also run without a prefill pool."""
    options: Mapping[frozenset[str], ClusterOptions]
    """By the names of a candidate's GPUs."""

    def candidate(self, main: PoolChoice, prefill: PoolChoice | None = None) -> Candidate:
        pools = (_in_role(main, Role.SERVER),)
        if prefill:
            # There is one flag for the slots of both pools.
            spec = prefill.spec.tuned(max_num_seqs=main.spec.given.max_num_seqs)
            pools = _in_role(replace(prefill, spec=spec), Role.PREFILL), _in_role(main, Role.DECODE)  # type: ignore[assignment]
        gpus = frozenset(pool.spec.gpu.name for pool in pools)
        return Candidate(self.model_source, pools, self.options[gpus])


def search_spaces(search: Search, most_gpus: int, sized: bool = True) -> list[SearchSpace]:
    """Without `sized`, replica counts are not searched, so a prefill pool must be asked for."""
    spaces: list[SearchSpace] = []
    model, engines = load_model(search.model), search.engine or [DEFAULT_ENGINE]
    for gpu, quant, engine, pins in product(
        search.gpu, search.quant or [None], engines, search.pins()
    ):
        values = vars(search) | vars(Layout()) | {"quant": quant, "engine": engine, "replicas": 1}
        own = {name.removeprefix(PREFILL): v for name, v in pins.items() if PREFILL in name}
        required = bool(own or search.disaggregate)
        offered = sized and search.disaggregate is None and not search.layout and most_gpus > 1
        main = pool_spec(model, Role.SERVER, values | {"gpu": gpu})
        firsts = {name: own[name][0] for name in _SINGLE_VALUED if name in own}
        prefill = pool_spec(model, Role.PREFILL, values | {"gpu": gpu} | firsts)
        inherited = {name: pins[name] for name in vars(Layout()) if name in pins} | own
        if search.enable_expert_parallel is not None:
            spread = {"enable_expert_parallel": (search.enable_expert_parallel,)}
            pins, inherited = pins | spread, inherited | spread
        if "ep" not in own and "ep" in pins and own.keys() & {"tp", "attention_dp"}:
            inherited["ep"] = _fitting_eps(inherited)
        prefills = _pools(prefill, inherited, most_gpus) if required or offered else ()
        sets = map(
            frozenset, ({main.gpu.name}, {prefill.gpu.name}, {main.gpu.name, prefill.gpu.name})
        )
        options = {gpus: _options_for(search, engine, gpus) for gpus in sets}
        spaces.append(
            SearchSpace(
                search.model, _pools(main, pins, most_gpus), prefills, not required, options
            )
        )
        if sum(len(space.mains) + len(space.prefills) for space in spaces) > MAX_LAYOUTS:
            raise InputError(
                f"This search has over the limit of {MAX_LAYOUTS:,} pool layouts. "
                "Give fewer of --gpu, --quant and --engine, or pin --tp or --pp."
            )
    return spaces


def _options_for(search: Search, engine: str, gpus: frozenset[str]) -> ClusterOptions:
    """Tables and a profile hold only for the GPU and engine that they came from."""
    tables = tuple(folder for folder in search.tables if gpus & required_paths(folder).keys())
    fit = read_profile(search.profile) if search.profile else None
    fits = fit and fit.engine == engine and gpus == {fit.gpu}
    profile = search.profile if fits else None
    return ClusterOptions.taken_from(vars(search) | {"tables": tables, "profile": profile})


def _in_role(pool: PoolChoice, role: Role) -> PoolChoice:
    return pool if pool.spec.role is role else replace(pool, spec=replace(pool.spec, role=role))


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
    wide = layout.stage_gpus > 64 and "attention_dp" not in pins
    return not (mixed or piped or wide)


def _as_pinned(layout: Layout, pins: Pins) -> bool:
    return all(name in pins or getattr(layout, name) == 1 for name in _CHOICES)


def _fitting_eps(pins: Pins) -> tuple[int, ...]:
    """As in `simulate`, a prefill pool takes as much of --ep as divides its GPUs."""
    sizes = product(pins["ep"], pins.get("tp", [1]), pins.get("attention_dp", [1]))
    return tuple(sorted({gcd(ep, tp * ranks) for ep, tp, ranks in sizes}))
