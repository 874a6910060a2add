"""The event simulation: schedulers, KV pools, routers and transfers. See docs/engine.md."""

from servesim.engine.config import Cluster, FrontEnd, Link, Offload, Pool, Settings
from servesim.engine.cost import FOREVER, PS_PER_S, Batch, Span, StepCost
from servesim.engine.records import Limit, PoolRecords, Records, Rejection
from servesim.engine.simulation import run

__all__ = [
    "FOREVER",
    "PS_PER_S",
    "Batch",
    "Cluster",
    "FrontEnd",
    "Limit",
    "Link",
    "Offload",
    "Pool",
    "PoolRecords",
    "Records",
    "Rejection",
    "Settings",
    "Span",
    "StepCost",
    "run",
]
