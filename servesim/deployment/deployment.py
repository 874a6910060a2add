"""A whole deployment: one or two pools, their front ends and the link between them."""

from collections.abc import Callable
from dataclasses import fields, replace
from math import gcd
from pathlib import Path
from typing import Any

from servesim.deployment.constants import Constants, load_constants
from servesim.deployment.cost import PS_PER_US
from servesim.deployment.engines import RULES
from servesim.deployment.pool import PoolModel
from servesim.deployment.timers import timer_for
from servesim.engine.config import Cluster, FrontEnd, Link, Pool, Settings
from servesim.engine.routers import Router
from servesim.engine.schedulers import Scheduler
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels.store import table_files
from servesim.kernels.timing import Timer
from servesim.model.load import load_model, model_files
from servesim.options.server import PrefillPool, Server

MakeRouter = Callable[[], Router]
MakeScheduler = Callable[[Settings], Scheduler]

_TRANSFER_LATENCY_US = 1000
_LINK_EFFICIENCY = 0.8


class Deployment:
    """Checks a `Server` and compiles it. `constants` and `timer` replace those that it names."""

    def __init__(
        self, server: Server, constants: Constants | None = None, timer: Timer | None = None
    ) -> None:
        self.server, self.model = server, load_model(server.model)
        self._constants, self._timer = constants, timer
        self.pool = self._pool_model(server)
        self.prefill = None
        if server.disaggregated:
            try:
                self.prefill = self._pool_model(_prefill_server(server))
            except InputError as error:
                raise type(error)(f"In the prefill pool (the --prefill-* flags): {error}") from None

    @property
    def pools(self) -> list[PoolModel]:
        return [self.pool, self.prefill] if self.prefill else [self.pool]

    @property
    def gpus(self) -> int:
        return sum(pool.gpus_per_replica * pool.server.replicas for pool in self.pools)

    @property
    def title(self) -> str:
        pools = self.pool.title
        if self.prefill:
            pools = f"prefill on {self.prefill.title}; decode on {pools}"
        return f"{self.model.name} ({self.pool.rank.quant}), {self.server.engine}, {pools}"

    def settings(self) -> dict[str, Any]:
        """Every option, with defaults resolved, as plain values."""
        values = vars(self.server) | self.pool.resolved()
        if self.prefill:
            resolved = vars(self.prefill.server) | self.prefill.resolved()
            values |= {f.name: resolved[f.name[len("prefill_") :]] for f in fields(PrefillPool)}
        profile = self.server.profile and str(self.server.profile)
        return values | {"tables": [*map(str, self.server.tables)], "profile": profile}

    def cluster(
        self, router: MakeRouter | None = None, scheduler: MakeScheduler | None = None
    ) -> Cluster:
        """What the engine runs."""
        main, *prefill = (
            Pool(
                cost=pool.cost,
                settings=pool.settings(),
                scheduler=scheduler or self.server.engine,
                router=router or self.server.router or "round-robin",
                replicas=pool.server.replicas,
                ranks=pool.server.attention_dp,
                stages=pool.server.pp,
            )
            for pool in self.pools
        )
        constants = self.pool.constants
        front_end = FrontEnd(
            delay_ps=round(
                (constants.front_end_ms + constants.handoff_ms * len(prefill)) * 1e3 * PS_PER_US
            ),
            request_ps=round(constants.front_end_request_us * PS_PER_US),
            token_ps=round(constants.front_end_token_us * PS_PER_US),
        )
        if not self.prefill:
            return Cluster(pool=main, front_end=front_end)
        link = self._link(self.prefill)
        return Cluster(pool=main, front_end=front_end, prefill=prefill[0], link=link)

    def _pool_model(self, server: Server) -> PoolModel:
        gpu = load_gpu(server.gpu)
        constants = self._constants or load_constants(server.engine, gpu, server.profile)
        gpus = tuple(load_gpu(name) for name in (self.server.gpu, self.server.prefill_gpu) if name)
        timer = self._timer or timer_for(gpu, server.engine, constants, server.tables, gpus)
        return PoolModel(server, self.model, gpu, constants, timer, self.server.disaggregated)

    def _link(self, prefill: PoolModel) -> Link:
        gpu, memory = self.pool.gpu, self.pool.memory()
        senders, receivers = (pool.server.tp * pool.server.pp for pool in (prefill, self.pool))
        in_one_domain = prefill.gpu == gpu and self.gpus <= gpu.link_domain
        network_gb_s = min(gpu.network_gb_s, prefill.gpu.network_gb_s)
        gb_s = self.server.kv_transfer_gb_s or _LINK_EFFICIENCY * (
            gpu.link_gb_s if in_one_domain else network_gb_s
        )
        return Link(
            bytes_per_token=memory.kv_per_token * receivers,
            bytes_per_request=memory.state_per_request * receivers,
            send_bytes_per_s=gb_s * 1e9 * senders,
            receive_bytes_per_s=gb_s * 1e9 * receivers,
            latency_ps=_TRANSFER_LATENCY_US * PS_PER_US,
        )


def input_files(server: Server) -> list[Path]:
    """The files that `server` names, which no output may replace."""
    names = (server.gpu, server.prefill_gpu, server.profile)
    tables = table_files(server.tables)
    return [*model_files(server.model), *(Path(name) for name in names if name), *tables]


def _prefill_server(server: Server) -> Server:
    """The prefill pool as a server of its own."""
    tp, ranks = server.prefill_tp or server.tp, server.prefill_attention_dp or server.attention_dp
    unset = ["router", "kv_transfer_gb_s", "recv_interval", "batch_wait_steps", "batch_wait_ratio"]
    unset += [field.name for field in fields(PrefillPool)]
    unset += ["dp_balance_timeout", "dp_balance_wait"] * (ranks == 1)
    unset += ["async_scheduling"] * ((server.prefill_pp or server.pp) > 1)
    pool = replace(
        server,
        gpu=server.prefill_gpu or server.gpu,
        tp=tp,
        attention_dp=ranks,
        ep=server.prefill_ep or gcd(server.ep, tp * ranks),
        pp=server.prefill_pp or server.pp,
        replicas=server.prefill_replicas or 1,
        **dict.fromkeys(unset),  # type: ignore[arg-type]
    )
    budget = server.prefill_max_num_batched_tokens or server.max_num_batched_tokens
    if budget is None and server.engine == "sglang":
        # SGLang divides its chunk among ranks, which would starve a pool that only prefills.
        budget = RULES["sglang"](pool, load_gpu(pool.gpu)).defaults.token_budget * ranks
    return replace(pool, max_num_batched_tokens=budget)
