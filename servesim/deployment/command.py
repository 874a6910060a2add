"""Joins what a launch command says to the options that were given beside it."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from servesim.cost.memory import plan_memory
from servesim.cost.stage import stages_of
from servesim.deployment.spellings import Values, data_parallel_option, respelled, with_ep_sizes
from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks import pool_spec
from servesim.frameworks.base import QUEUE_LIMITS, TIER_OPTIONS, PoolSpec
from servesim.frameworks.command import Command
from servesim.frameworks.layout import Layout
from servesim.frameworks.script import Script, StartedPool
from servesim.model.load import load_model
from servesim.model.names import named_in, spec_of_hub_id
from servesim.model.spec import ModelSpec
from servesim.options.base import flag
from servesim.options.search import LAYOUT_FIELDS
from servesim.options.server import PREFILL, PREFILL_OPTIONS

_ONE_GPU = {**vars(Layout()), "replicas": 1, "quant": None}
# The engines have these in more layouts than are modelled.
_WIDER_IN_ENGINES = ("all2all_backend", "batch_overlap", "pcp", "dcp")
_PREFILL_ONLY = ("pcp", "dynamic_chunking")
# Of two pools, only the first keeps a prefix cache and sheds requests.
_FIRST_POOL_DECIDES = ("enable_prefix_caching", *TIER_OPTIONS, *QUEUE_LIMITS)
# An option that is given also beats these of the command, which settle the same thing.
_REPLACES = {
    "ep": ("enable_expert_parallel",),
    "enable_expert_parallel": ("ep",),
    "gpu_memory_utilization": ("num_gpu_blocks_override",),
    "num_gpu_blocks_override": ("gpu_memory_utilization",),
    "layout": (*LAYOUT_FIELDS, "enable_expert_parallel"),
}


def read_command(
    source: str | Path, given: Values
) -> tuple[Values, tuple[str, ...], tuple[Path, ...]]:
    """All the options, the command's flags that are not modelled, and the files that were read."""
    script = Script(source)
    model_source, quant = _checkpoint(script.checkpoint, given.get("model"))
    model = load_model(model_source)
    own = respelled(given, model) | {"model": model_source}
    if script.quant not in (None, model.quant) and model_source == script.checkpoint:
        own.setdefault("quant", script.quant)
    overrides = dict.fromkeys(_replaced(own)) | _firsts(own)
    if data_parallel_option(model) in own:
        overrides["data_parallel_size"] = None
    *prefills, main = script.pools(overrides)
    if script.release and own.get("engine") in (None, engine := main.command.engine(), (engine,)):
        own.setdefault("engine_version", script.release)

    reading = _PoolReading(main, Role.DECODE if prefills else Role.SERVER, model, quant, own)
    values = reading.options()
    if given.get("enforce_eager") is False and values.get("graph_max_batch") == 0:
        del values["graph_max_batch"]
    unmodelled = list(main.command.unmodelled())
    if not prefills and main.command.role() is not Role.SERVER:
        unmodelled.append(f"its {main.command.role()} role without the other pool")
    if script.router:
        values["router"] = own.get("router", script.router)
    if not prefills and values.get("replicas") == 1 and "router" not in own:
        values.pop("router", None)

    for started in prefills:
        its_own = {n: v for n, v in own.items() if n == "gpu" or n not in PREFILL_OPTIONS}
        its_own |= {name: own[PREFILL + name] for name in PREFILL_OPTIONS if PREFILL + name in own}
        prefill = replace(reading, started=started, role=Role.PREFILL, own=its_own).options()
        prefill = _ONE_GPU | with_ep_sizes(_firsts(prefill))
        if "layout" not in own:
            values = {PREFILL + n: prefill.get(n) for n in PREFILL_OPTIONS if n != "gpu"} | values
        values = {name: prefill.get(name) for name in _PREFILL_ONLY} | values
        values |= {name: prefill.get(name) for name in _FIRST_POOL_DECIDES if name not in own}
        shared = sorted(started.options.keys() & prefill.keys() - {*PREFILL_OPTIONS, *own})
        differing = (name for name in shared if prefill[name] != values.get(name))
        unmodelled += started.command.unmodelled()
        unmodelled += [f"the prefill pool's own {flag(name)}" for name in differing]
    values = {name: value for name, value in values.items() if value is not None}
    return values, tuple(dict.fromkeys(unmodelled)), tuple(script.files)


def _checkpoint(checkpoint: str | None, given: str | None) -> tuple[str, str | None]:
    """The model to load, and the format that the checkpoint's name adds to it."""
    listed = checkpoint and spec_of_hub_id(checkpoint)
    name, quant = (listed, None) if listed else named_in(checkpoint or "")
    if given:
        return given, quant if name == given.lower() else None
    if not checkpoint:
        raise InputError("it names no model. Give --model.")
    if os.path.exists(checkpoint):  # noqa: PTH110 - any text may be given
        return checkpoint, None
    if name:
        return name, quant
    if "$" in checkpoint or checkpoint.lstrip("./").count("/") != 1 or checkpoint[0] in "./":
        raise InputError(f"its model, {checkpoint:.100}, is not known here. Give --model.")
    return checkpoint, None


@dataclass(frozen=True)
class _PoolReading:
    started: StartedPool
    role: Role
    model: ModelSpec
    named_quant: str | None
    own: Values
    """In a search, some of these offer several values."""

    def options(self) -> Values:
        stated = respelled(self.started.options, self.model)
        stated["replicas"] = stated.get("replicas", 1) * self.started.copies
        stated["quant"] = self._quant(stated.get("quant"))
        stated = {name: v for name, v in stated.items() if name not in _replaced(self.own)}
        offered = {
            name: values
            for name, values in self.own.items()
            if name in ("gpu", "kv_cache_dtype", *_ONE_GPU) and isinstance(values, tuple)
        }
        merged: Values = {}
        for choice in product(*offered.values()):
            own = _firsts(self.own) | dict(zip(offered, choice, strict=True))
            for name, value in self._completed(stated, own).items():
                if merged.setdefault(name, value) != value and name not in own:
                    raise InputError(f"its {flag(name)} differs between candidates. Give one.")
        return merged | self.own

    def _quant(self, flagged: str | None) -> str | None:
        """Of "fp8" in a flag, the checkpoint's name and the released format tell the kind."""
        named = self.named_quant
        quant = named if named and named.startswith(flagged or "") else flagged
        is_released = self.model.quant == quant or (self.model.quant, quant) == ("fp8_block", "fp8")
        return None if is_released else quant

    def _completed(self, stated: Values, own: Values) -> Values:
        """With what the command implies, and without what has no effect on its pool."""
        command, given = self.started.command, with_ep_sizes(_ONE_GPU | stated | own)
        given.pop("acceptance_rate", None)  # It is checked once the drafts are known.
        if "num_gpu_blocks_override" in given:
            given.pop("gpu_memory_utilization", None)
        pool = pool_spec(self.model, self.role, given)
        values = command.implied(pool) | {n: v for n, v in stated.items() if v is not None}
        fraction = values.get("gpu_memory_utilization")
        blocks = _blocks(command, pool, fraction)
        if blocks and "gpu_memory_utilization" not in own:
            values.setdefault("num_gpu_blocks_override", blocks)
        if "num_gpu_blocks_override" in values | own:
            values.pop("gpu_memory_utilization", None)
        backend = (values | own).get("all2all_backend")
        idle = pool.tuned(all2all_backend=backend).inapplicable()
        for name in _WIDER_IN_ENGINES:
            if name in idle and values.get(name):
                command.leave_out(f"{flag(name)} in this layout")
        return {name: value for name, value in values.items() if name not in idle}


def _blocks(command: Command, pool: PoolSpec, fraction: float | None) -> int | None:
    """The KV pool, if the command fixes its bytes, or caps its tokens below what memory holds."""
    size_bytes, tokens = command.kv_cache_bytes(), command.max_kv_tokens()
    with suppress(InputError):  # A pool that cannot run is refused later.
        if size_bytes:
            pool = pool.tuned(num_gpu_blocks_override=1, gpu_memory_utilization=None)
            return max(1, int(size_bytes // plan_memory(stages_of(pool), pool).block_bytes))
        if tokens:
            pool, blocks = pool.tuned(gpu_memory_utilization=fraction), tokens // pool.block_size
            return max(1, blocks) if blocks < plan_memory(stages_of(pool), pool).blocks else None
    return None


def _replaced(own: Values) -> set[str]:
    return {name for given in own for name in _REPLACES.get(given, ())}


def _firsts(values: Values) -> Values:
    return {name: v[0] if isinstance(v, tuple) else v for name, v in values.items()}
