"""The layouts that a search tries, before any is sized or timed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import gcd
from typing import Any

from servesim.analysis.compare.candidate import SIZES, Candidate, Pool
from servesim.errors import InputError
from servesim.options.search import Search

MAX_LAYOUTS = 5_000

_CHOICES = {"tp": (1, 2, 4, 8, 16), "attention_dp": (1, 2, 4, 8, 16, 32, 64), "pp": (1, 2, 4, 8)}

Pins = Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Field:
    """Pools of one engine and format. Any of `prefills` may feed any of `mains`."""

    engine: str
    quant: str | None
    mains: tuple[Pool, ...]
    prefills: tuple[Pool, ...]
    aggregated: bool
    """Whether `mains` may also run without a prefill pool."""

    def candidate(self, main: Pool, prefill: Pool | None = None) -> Candidate:
        return Candidate(self.engine, self.quant, main, prefill)


def fields_of(search: Search, has_experts: bool, most_gpus: int, sized: bool = True) -> list[Field]:
    """Without `sized`, replica counts are not searched, so a prefill pool must be asked for."""
    fields: list[Field] = []
    stacks = product(search.gpu, search.quant or [None], search.engine or ["vllm"], search.pins())
    for gpu, quant, engine, pins in stacks:
        own = {name[len("prefill_") :]: v for name, v in pins.items() if "prefill_" in name}
        required = bool(own or search.disaggregate)
        offered = sized and search.disaggregate is None and not search.layout and most_gpus > 1
        mains, prefills = tuple(_pools(gpu, engine, pins, has_experts, most_gpus)), []
        if required or offered:
            inherited = {name: pins[name] for name in SIZES if name in pins} | own
            if "ep" not in own and "ep" in pins and own.keys() & {"tp", "attention_dp"}:
                inherited["ep"] = _fitting_eps(inherited)
            budget = own.get("max_num_batched_tokens", [None])[0]
            pools = _pools(own.get("gpu", [gpu])[0], engine, inherited, has_experts, most_gpus)
            prefills = [replace(pool, token_budget=budget) for pool in pools]
        fields.append(Field(engine, quant, mains, tuple(prefills), aggregated=not required))
        if sum(len(field.mains) + len(field.prefills) for field in fields) > MAX_LAYOUTS:
            raise InputError(
                f"This search has over the limit of {MAX_LAYOUTS:,} pool layouts. "
                "Give fewer of --gpu, --quant and --engine, or pin --tp or --pp."
            )
    return fields


def _pools(gpu: str, engine: str, pins: Pins, has_experts: bool, most_gpus: int) -> list[Pool]:
    """A layout that the user pinned is kept even if it cannot run, so that its fault is told."""
    choices = _CHOICES | ({} if has_experts else {"attention_dp": (1,)})
    if most_gpus % 3 == 0:
        choices["pp"] = (1, 2, 3, 4, 8)
    pools: list[Pool] = []
    for tp, ranks, pp in product(*(pins.get(name, choices[name]) for name in _CHOICES)):
        if len(pools) > MAX_LAYOUTS:
            break
        for ep in pins.get("ep") or _expert_splits(engine, tp, ranks, has_experts):
            pools.append(Pool(gpu, tp, ep, ranks, pp, pins.get("replicas", ())))
    dividing = [pool for pool in pools if pool.tp * pool.attention_dp % pool.ep == 0] or pools
    least = min(pool.size for pool in dividing)
    return [
        pool
        for pool in dividing
        if _as_pinned(pool, pins)
        or (pool.size <= max(most_gpus, least) and _usual(engine, pool, pins))
    ]


def _expert_splits(engine: str, tp: int, ranks: int, has_experts: bool) -> Iterator[int]:
    """vLLM splits experts over all of a stage or not at all."""
    yield 1
    for ep in range(2, tp * ranks + 1) if has_experts else ():
        if ep == tp * ranks or (engine != "vllm" and ranks == 1 and tp % ep == 0):
            yield ep


def _usual(engine: str, pool: Pool, pins: Pins) -> bool:
    if pool.attention_dp == 1:
        return True
    # TensorRT-LLM's attention DP takes every GPU of a stage.
    mixed = engine == "trtllm" and pool.tp > 1 and not pins.keys() >= {"tp", "attention_dp"}
    piped = pool.pp > 1 and not pins.keys() >= {"pp", "attention_dp"}
    wide = pool.tp * pool.attention_dp > 64 and "attention_dp" not in pins
    return not (mixed or piped or wide)


def _as_pinned(pool: Pool, pins: Pins) -> bool:
    return all(name in pins or getattr(pool, name) == 1 for name in _CHOICES)


def _fitting_eps(pins: Pins) -> tuple[int, ...]:
    """As in `simulate`, a prefill pool takes as much of --ep as divides its GPUs."""
    sizes = product(pins["ep"], pins.get("tp", [1]), pins.get("attention_dp", [1]))
    return tuple(sorted({gcd(ep, tp * ranks) for ep, tp, ranks in sizes}))
