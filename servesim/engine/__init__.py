"""The event simulation: schedulers, KV pools, routers and transfers. See docs/engine.md."""

from servesim.engine.config import Cluster, FrontEnd, Link, Offload, Pool, Settings, Window
from servesim.engine.cost import FOREVER, PS_PER_S, Batch, Span, StepCost
from servesim.engine.gaps import token_gaps
from servesim.engine.rank import Rank
from servesim.engine.records import Limit, PoolRecords, Records, Rejection
from servesim.engine.replica import Replica
from servesim.engine.request import Request
from servesim.engine.routers import ROUTERS, Router
from servesim.engine.schedulers import SCHEDULERS, Scheduler
from servesim.engine.simulation import run

__all__ = [
    "FOREVER",
    "PS_PER_S",
    "ROUTERS",
    "SCHEDULERS",
    "Batch",
    "Cluster",
    "FrontEnd",
    "Limit",
    "Link",
    "Offload",
    "Pool",
    "PoolRecords",
    "Rank",
    "Records",
    "Rejection",
    "Replica",
    "Request",
    "Router",
    "Scheduler",
    "Settings",
    "Span",
    "StepCost",
    "Window",
    "run",
    "token_gaps",
]
