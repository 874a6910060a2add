"""A deployment's spec, compiled: its pools, their front ends and the link between them."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from servesim.cost.constants import Constants, load_constants
from servesim.cost.timers import timer_for
from servesim.deployment.pool import LINK_EFFICIENCY, CompiledPool
from servesim.deployment.spec import DeploymentSpec, resolve
from servesim.engine import (
    Autoscaler,
    Cluster,
    FrontEnd,
    Link,
    Pool,
    Role,
    Router,
    Scheduler,
    Settings,
)
from servesim.engine.cost import PS_PER_US
from servesim.errors import InputError
from servesim.frameworks.base import PoolSpec
from servesim.kernels.timing import Timer
from servesim.options.server import PREFILL, CommandOptions, PrefillOptions, Server

MakeRouter = Callable[[], Router]
MakeAutoscaler = Callable[..., Autoscaler]
MakeScheduler = Callable[[Settings], Scheduler]

_TRANSFER_LATENCY_US = 1000


class Deployment:
    """`constants` and `timer` replace those that the spec names."""

    def __init__(
        self,
        source: Server | DeploymentSpec,
        constants: Constants | None = None,
        timer: Timer | None = None,
    ) -> None:
        self.spec = resolve(source) if isinstance(source, Server) else source
        # The last pool goes first, as a fault that all share is best told in its flags.
        self.pools = [self._compile(pool, constants, timer) for pool in self.spec.pools[::-1]][::-1]
        self.spec = replace(self.spec, pools=tuple(pool.spec for pool in self.pools))
        self.constants = self.pools[-1].constants

    def settings(self) -> dict[str, Any]:
        """Every option, with defaults resolved, as plain values."""
        values = vars(self.spec.server()) | self.pools[-1].resolved()
        for spelling in fields(CommandOptions):
            del values[spelling.name]
        for pool in self.pools[:-1]:
            own = vars(pool.spec.given) | vars(pool.spec.layout) | pool.resolved()
            own |= {"gpu": pool.spec.gpu_source, "replicas": pool.spec.replicas}
            values |= {f.name: own[f.name.removeprefix(PREFILL)] for f in fields(PrefillOptions)}
        tables, profile = self.spec.options.tables, self.spec.options.profile
        return values | {"tables": [*map(str, tables)], "profile": profile and str(profile)}

    def cluster(
        self,
        router: MakeRouter | None = None,
        scheduler: MakeScheduler | None = None,
        autoscaler: MakeAutoscaler | None = None,
    ) -> Cluster:
        """What the engine runs."""
        pools = tuple(
            Pool(
                cost=pool.cost,
                settings=pool.settings(),
                role=pool.spec.role,
                scheduler=scheduler or pool.spec.make_scheduler,
                router=router or self.spec.options.router or "round-robin",
                replicas=pool.spec.replicas,
                scaling=pool.spec.scaling.for_engine(autoscaler),
                ranks=pool.spec.layout.attention_dp,
                stages=pool.spec.layout.pp,
            )
            for pool in self.pools
        )
        constants = self.constants
        delay_ms = constants.front_end_ms + constants.handoff_ms * (len(pools) - 1)
        request_us = constants.front_end_request_us
        if self.spec.pools[0].parses_chat_templates:
            request_us += 1e3 * constants.chat_template_ms
        front_end = FrontEnd(
            delay_ps=round(delay_ms * 1e3 * PS_PER_US),
            request_ps=round(request_us * PS_PER_US),
            token_ps=round(constants.front_end_token_us * PS_PER_US),
        )
        link = self._link() if self.spec.is_disaggregated else None
        return Cluster(pool=pools, front_end=front_end, link=link)

    def _compile(
        self, pool: PoolSpec, constants: Constants | None, timer: Timer | None
    ) -> CompiledPool:
        options, gpus = self.spec.options, tuple(each.gpu for each in self.spec.pools)
        try:
            constants = constants or load_constants(pool.framework, pool.gpu, options.profile)
            slowdown = constants.untuned_moe_scale if pool.has_untuned_experts else 1
            own = replace(constants, moe_scale=constants.moe_scale * slowdown)
            timer = timer or timer_for(
                pool.gpu, pool.framework, own, options.tables, gpus, pool.widens_with_marlin
            )
            return CompiledPool(pool, constants, timer)
        except InputError as error:
            if pool.role is not Role.PREFILL:
                raise
            raise type(error)(f"In the prefill pool (the --prefill-* flags): {error}") from None

    def _link(self) -> Link:
        sender, receiver = self.spec.pools
        gpu, memory = receiver.gpu, self.pools[-1].memory
        senders, receivers = (pool.layout.tp * pool.layout.pp for pool in (sender, receiver))
        link = gpu.link_among(self.spec.gpus)
        in_one_domain = sender.gpu == gpu and self.spec.gpus <= link.gpus
        network_gb_s = min(gpu.network_gb_s, sender.gpu.network_gb_s)
        gb_s = self.spec.options.kv_transfer_gb_s or LINK_EFFICIENCY * (
            link.pair_gb_s if in_one_domain else network_gb_s
        )
        return Link(
            bytes_per_token=memory.kv_per_token * receivers,
            bytes_per_request=memory.state_per_request * receivers,
            send_bytes_per_s=gb_s * 1e9 * senders,
            receive_bytes_per_s=gb_s * 1e9 * receivers,
            latency_ps=_TRANSFER_LATENCY_US * PS_PER_US,
        )
