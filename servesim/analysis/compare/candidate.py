"""One way to deploy, and the `Server` that it stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from servesim.analysis.executor import located
from servesim.deployment.constants import Profile, read_profile
from servesim.hardware.gpu import load_gpu
from servesim.kernels.store import required_paths
from servesim.options.search import Search
from servesim.options.server import MAX_REPLICAS, Server, Tuning

SIZES = ("tp", "ep", "attention_dp", "pp")
STRATEGIES = ("tensor parallel", "expert parallel", "attention DP", "pipeline", "disaggregated")


@dataclass(frozen=True)
class Capacity:
    """What the step cost says of one replica. It steers the search, and is never shown."""

    rate: float = 1
    """Requests per second, on the hopeful side."""
    lifetime_s: float = 0
    idle_strain: float = 0
    """A lone request's latency over its limit. Above 1, no load is low enough."""


@dataclass(frozen=True)
class Pool:
    """Like replicas. A batch limit of None is the user's, or else the engine's."""

    gpu: str
    tp: int = 1
    ep: int = 1
    attention_dp: int = 1
    pp: int = 1
    pinned_replicas: tuple[int, ...] = ()
    replicas: int = 1
    token_budget: int | None = None
    max_seqs: int | None = None
    capacity: Capacity = field(default=Capacity(), compare=False)

    @property
    def size(self) -> int:
        """GPUs in a replica."""
        return self.tp * self.attention_dp * self.pp

    @property
    def counts(self) -> range | list[int]:
        """The numbers of replicas that it may have, in rising order."""
        return sorted(self.pinned_replicas) or range(1, MAX_REPLICAS + 1)

    @property
    def shape(self) -> tuple[str, int, int, int, int]:
        return self.gpu, self.tp, self.ep, self.attention_dp, self.pp

    @property
    def name(self) -> str:
        sizes = {"TP": self.tp, "EP": self.ep, "DP": self.attention_dp, "PP": self.pp}
        return " ".join(f"{name}{size}" for name, size in sizes.items() if size > 1) or "TP1"


@dataclass(frozen=True)
class Candidate:
    engine: str
    quant: str | None
    main: Pool
    prefill: Pool | None = None

    @property
    def pools(self) -> tuple[Pool, ...]:
        """In the order in which a request meets them."""
        return (self.prefill, self.main) if self.prefill else (self.main,)

    @property
    def stack(self) -> tuple[str, str | None, str]:
        return self.main.gpu, self.quant, self.engine

    @property
    def layout(self) -> tuple[object, ...]:
        """Equal for candidates that differ only in batch limits and in free replica counts."""
        return *self.stack, *((pool.shape, pool.pinned_replicas) for pool in self.pools)

    @property
    def gpus(self) -> int:
        return sum(pool.size * pool.replicas for pool in self.pools)

    @property
    def strategy(self) -> str:
        main = self.main
        uses = (True, main.ep > 1, main.attention_dp > 1, main.pp > 1, self.prefill)
        return [name for name, used in zip(STRATEGIES, uses, strict=True) if used][-1]

    @property
    def name(self) -> str:
        """As in `8×TP2 → 4×TP4`, where the prefill pool comes first."""
        return " → ".join(f"{pool.replicas}×{pool.name}" for pool in self.pools)

    @property
    def capacity(self) -> Capacity:
        """Of the whole deployment."""
        return Capacity(
            min(pool.capacity.rate * pool.replicas for pool in self.pools),
            sum(pool.capacity.lifetime_s for pool in self.pools),
            max(pool.capacity.idle_strain for pool in self.pools),
        )

    def options(self) -> dict[str, Any]:
        """The fields of `Server` that the search chose."""
        main, prefill = self.main, self.prefill
        chosen: dict[str, Any] = {"engine": self.engine, "quant": self.quant}
        chosen |= {name: getattr(main, name) for name in ("gpu", "replicas", *SIZES)}
        chosen |= {"max_num_batched_tokens": main.token_budget, "max_num_seqs": main.max_seqs}
        if prefill:
            for name in ("gpu", *SIZES):
                # What is left out follows the main pool, but EP only as far as it fits.
                if getattr(prefill, name) != chosen[name] or (name == "ep" and main.ep > 1):
                    chosen[f"prefill_{name}"] = getattr(prefill, name)
            chosen["prefill_replicas"] = prefill.replicas
            chosen["prefill_max_num_batched_tokens"] = prefill.token_budget
        return {name: value for name, value in chosen.items() if value is not None}


class Dropped(NamedTuple):
    """A candidate that has no figures."""

    candidate: Candidate
    status: str
    reason: str
    near_rung: float = -inf
    """About where short runs put its goodput, if it had any."""


class Servers:
    """Joins a candidate to those of the user's settings that apply to it."""

    def __init__(self, search: Search) -> None:
        tuning = {spec.name for spec in fields(Tuning)}
        self._model = search.model
        self.pinned = {name: value for name, value in search.given().items() if name in tuning}

    def of(self, candidate: Candidate) -> Server:
        return Server(**vars(self._lenient(candidate)))

    def idle_flags(self, candidate: Candidate) -> dict[str, str]:
        """The user's settings that do not apply to `candidate`, with the reason for each."""
        kept = self._lenient(candidate)
        lost = (name for name in self.pinned if getattr(kept, name) in (None, ()))
        return {name: kept.reasons.get(name, "to these engines and GPUs") for name in lost}

    def _lenient(self, candidate: Candidate) -> "_Lenient":
        files = dict(self._files(candidate)) if self.pinned.keys() & {"tables", "profile"} else {}
        return _Lenient(model=self._model, **self.pinned | files | candidate.options())

    def _files(self, candidate: Candidate) -> Iterator[tuple[str, Any]]:
        """Tables and a profile hold only for the GPU and engine that they came from."""
        gpus = {load_gpu(located(pool.gpu)).name for pool in candidate.pools}
        yield "tables", tuple(folder for folder, held in self._tables.items() if held & gpus)
        if (fit := self._profile) and (fit.engine, {fit.gpu}) != (candidate.engine, gpus):
            yield "profile", None

    @cached_property
    def _tables(self) -> dict[Path, set[str]]:
        return {
            folder: set(required_paths(located(folder))) for folder in self.pinned.get("tables", ())
        }

    @cached_property
    def _profile(self) -> Profile | None:
        path = self.pinned.get("profile")
        return read_profile(located(path)) if path else None


class _Lenient(Server):
    """Drops what a `Server` would refuse, so that the rules are written once."""

    __slots__ = ("reasons",)
    reasons: dict[str, str]

    def __post_init__(self) -> None:
        self.reasons = {}
        super().__post_init__()

    def refuse(self, *names: str, because: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                vars(self)[name], self.reasons[name] = None, because
