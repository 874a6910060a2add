"""The event simulation: schedulers, KV pools, routers and transfers. See docs/engine.md."""

from servesim.engine.autoscalers import AUTOSCALERS, Autoscaler, PoolMetrics
from servesim.engine.cluster import Cluster, FrontEnd, Link, Pool, Role, Scaling
from servesim.engine.cost import FOREVER, PS_PER_S, Batch, Span, StepCost
from servesim.engine.gaps import token_gaps
from servesim.engine.records import Limit, PoolRecords, Records, Rejection
from servesim.engine.replay import run
from servesim.engine.request import RequestState
from servesim.engine.routers import ROUTERS, Router
from servesim.engine.scheduler import DecodeFirst, Scheduler
from servesim.engine.settings import Adapters, Offload, QueueLimits, Settings, StatePool, Window
from servesim.engine.simulator import Simulator
from servesim.engine.views import Rank, Replica, Request

__all__ = [
    "AUTOSCALERS",
    "FOREVER",
    "PS_PER_S",
    "ROUTERS",
    "Adapters",
    "Autoscaler",
    "Batch",
    "Cluster",
    "DecodeFirst",
    "FrontEnd",
    "Limit",
    "Link",
    "Offload",
    "Pool",
    "PoolMetrics",
    "PoolRecords",
    "QueueLimits",
    "Rank",
    "Records",
    "Rejection",
    "Replica",
    "Request",
    "RequestState",
    "Role",
    "Router",
    "Scaling",
    "Scheduler",
    "Settings",
    "Simulator",
    "Span",
    "StatePool",
    "StepCost",
    "Window",
    "run",
    "token_gaps",
]
