"""Scheduling policies. A new one is a module here and an entry in `SCHEDULERS`."""

from servesim.engine.config import Pool
from servesim.engine.schedulers.base import Scheduler
from servesim.engine.schedulers.sglang import SGLang
from servesim.engine.schedulers.trtllm import TensorRtLlm
from servesim.engine.schedulers.vllm import Vllm
from servesim.errors import unknown

__all__ = ["SCHEDULERS", "Scheduler", "make_scheduler"]

SCHEDULERS: dict[str, type[Scheduler]] = {"vllm": Vllm, "sglang": SGLang, "trtllm": TensorRtLlm}


def make_scheduler(pool: Pool) -> Scheduler:
    if not isinstance(pool.scheduler, str):
        return pool.scheduler(pool.settings)
    if pool.scheduler not in SCHEDULERS:
        raise unknown("scheduler", pool.scheduler, SCHEDULERS)
    return SCHEDULERS[pool.scheduler](pool.settings)
