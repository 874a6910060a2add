"""A deployment as a frozen list of pools. Options are parsed into it once."""

from dataclasses import dataclass, replace
from math import gcd
from pathlib import Path
from typing import Any

from servesim.deployment.expansion import expand, unmodelled_note
from servesim.engine import Role
from servesim.frameworks import pool_spec
from servesim.frameworks.base import PoolSpec
from servesim.kernels.store import table_files
from servesim.model.load import load_model, model_files
from servesim.model.spec import ModelSpec
from servesim.options.base import DoesNotApply
from servesim.options.server import PREFILL, PREFILL_OPTIONS, ClusterOptions, Server


@dataclass(frozen=True)
class DeploymentSpec:
    model_source: str
    """The model as the user named it."""
    pools: tuple[PoolSpec, ...]
    """In the order in which a request meets them. The last one decodes."""
    options: ClusterOptions
    unmodelled: tuple[str, ...] = ()
    """The flags of a pasted command that may affect performance, and are not simulated."""

    @property
    def model(self) -> ModelSpec:
        return self.pools[-1].model

    @property
    def framework(self) -> str:
        return self.pools[-1].framework

    @property
    def is_disaggregated(self) -> bool:
        return len(self.pools) > 1

    @property
    def gpus(self) -> int:
        return sum(pool.gpus for pool in self.pools)

    @property
    def title(self) -> str:
        pools = (f"{p.role} on {p.title}" if self.is_disaggregated else p.title for p in self.pools)
        last = self.pools[-1]
        return f"{self.model.name} ({last.quant}), {last.release_name}, {'; '.join(pools)}"

    @property
    def notes(self) -> list[str]:
        """What a report must say about how the options were taken."""
        notes = dict.fromkeys(note for pool in self.pools for note in pool.notes)
        return [*notes, *unmodelled_note(self.unmodelled)]

    def inapplicable(self) -> dict[str, str]:
        """The options that would have no effect on any pool, each with the reason."""
        *others, reasons = (pool.inapplicable() for pool in self.pools)
        reasons = {name: why for name, why in reasons.items() if all(name in o for o in others)}
        if not self.is_disaggregated:
            reasons["kv_transfer_gb_s"] = "without a prefill pool (--prefill-replicas)"
        if all(pool.replicas == 1 and not pool.given.autoscaler for pool in self.pools):
            reasons["router"] = "to a single replica"
        return reasons

    def without_inapplicable(self) -> "DeploymentSpec":
        unset: dict[str, Any] = dict.fromkeys(self.inapplicable().keys() & self.options.given())
        options = replace(self.options, **unset) if unset else self.options
        pools = tuple(pool.without_inapplicable() for pool in self.pools)
        return replace(self, pools=pools, options=options)

    def server(self) -> Server:
        """The options that give this spec."""
        *before, last = map(_pool_options, self.pools)
        values = {"model": self.model_source, **self.options.given()}
        for own in before:
            values |= {name: own[name] for name in own.keys() - last.keys() - {*PREFILL_OPTIONS}}
            for name in PREFILL_OPTIONS:
                # What is left out follows the decode pool, but EP only as far as it fits.
                always = name == "replicas" or (name == "ep" and last["ep"] > 1)
                if always or own.get(name) != last.get(name):
                    values[PREFILL + name] = own.get(name)
        return Server(**values | last)


def resolve(server: Server, lenient: bool = False) -> DeploymentSpec:
    """`lenient` drops a framework's own setting where the layout makes that framework ignore it."""
    server, unmodelled, _ = expand(server)
    model, values = load_model(server.model), vars(server)
    if own := {name: v for name in PREFILL_OPTIONS if (v := values[PREFILL + name]) is not None}:
        prefill = values | {"replicas": 1} | own
        prefill["ep"] = own.get("ep") or gcd(values["ep"], prefill["tp"] * prefill["attention_dp"])
        roles = {Role.PREFILL: prefill, Role.DECODE: values}
    else:
        roles = {Role.SERVER: values}
    pools = tuple(pool_spec(model, role, options) for role, options in roles.items())
    spec = DeploymentSpec(server.model, pools, ClusterOptions.taken_from(values), unmodelled)
    for name, because in pools[0].inapplicable().items():
        if name in own:
            raise DoesNotApply(PREFILL + name, because)
    for name, because in spec.inapplicable().items():
        if values[name] is not None and not (lenient and name in pools[-1].flags):
            raise DoesNotApply(name, because)
    return spec.without_inapplicable()


def _pool_options(pool: PoolSpec) -> dict[str, Any]:
    values = {"engine": pool.framework, "gpu": pool.gpu_source, "replicas": pool.replicas}
    quant = pool.given_quant and pool.given_quant.value
    return values | {"quant": quant} | vars(pool.layout) | pool.given.given()


def input_files(server: Server) -> list[Path]:
    """The files that `server` names, which no output may replace."""
    server, _, files = expand(server)
    names = (*files, server.gpu, server.prefill_gpu, server.profile)
    tables = table_files(server.tables)
    return [*model_files(server.model), *(Path(name) for name in names if name), *tables]
