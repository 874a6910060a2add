"""Small costs, clusters and workloads whose results can be worked out by hand."""

from dataclasses import dataclass, fields, replace
from functools import partial
from inspect import signature

import numpy as np

from servesim.engine import FOREVER, Cluster, DecodeFirst, FrontEnd, Pool, Role, Settings
from servesim.engine.replay import Replay
from servesim.frameworks.sglang.scheduler import SglangScheduler
from servesim.frameworks.trtllm.scheduler import TrtLlmScheduler
from servesim.workload.requests import Prefixes, Workload

MS = 10**9
SCHEDULERS = {"vllm": DecodeFirst, "sglang": SglangScheduler, "trtllm": TrtLlmScheduler}
ENGINES = list(SCHEDULERS)


@dataclass(frozen=True)
class ToyCost:
    """A fixed time, plus the slowest rank's prompt tokens and contexts."""

    base_ps: int = 10 * MS
    prefill_ps: int = 0
    context_ps: int = 0
    spans: tuple = ()
    rate: float = 1
    stages: int = 1

    def _rank_line(self, batch):
        prefill_ps = self.prefill_ps * sum(tokens for tokens, _ in batch.chunks)
        context = batch.context + sum(batch.span_context)
        growth = batch.decodes * self.rate + sum(batch.span_growth)
        first = self.base_ps + prefill_ps + int(self.context_ps * context)
        return first, int(self.context_ps * growth)

    def step_ps(self, batches):
        return max(map(self._rank_line, batches))[0]

    def decode_line(self, batches):
        lines = list(map(self._rank_line, batches))
        first, growth = max(lines)
        overtaken = [(first - f) // (g - growth) + 1 for f, g in lines if g > growth]
        return first, growth, min(overtaken, default=FOREVER)

    def stage_lines(self, batches):
        """Every stage takes as long as a whole step would, and the last a tenth of `base` more."""
        first, growth, steps = self.decode_line(batches)
        times = [first] * (self.stages - 1) + [first + self.base_ps // 10]
        return times, [growth] * self.stages, steps


def pool(**options):
    """Options go to the cost, the settings, the pool or the schedulers, by name."""
    defaults = {"token_budget": 2048, "max_seqs": 256, "max_model_len": 10**6, "block_size": 16}
    options = defaults | {"num_blocks": 10**6, "overlap": False} | options
    options["rate"] = options.get("acceptance_length", 1)
    scheduler = SCHEDULERS.get(name := options.get("scheduler", "vllm"), name)
    known = {key for each in SCHEDULERS.values() for key in signature(each).parameters}
    tuning = {key: options.pop(key) for key in known & options.keys()}
    own = {key: tuning[key] for key in signature(scheduler).parameters if key in tuning}
    options["scheduler"] = partial(scheduler, **own)

    def pick(cls):
        return {f.name: options[f.name] for f in fields(cls) if f.name in options}

    assert set(options) == {*pick(ToyCost), *pick(Settings), *pick(Pool)}
    return Pool(cost=ToyCost(**pick(ToyCost)), settings=Settings(**pick(Settings)), **pick(Pool))


def cluster(front_end=None, **options):
    return Cluster(pool=pool(**options), front_end=front_end or FrontEnd())


def disaggregated(prefill, decode, link, **options):
    pools = replace(prefill, role=Role.PREFILL), replace(decode, role=Role.DECODE)
    return Cluster(pool=pools, link=link, **options)


def workload(*requests, ids=None, tokens_per_id=16, **options):
    """Each request is (input, output) or (input, output, arrival in ms)."""
    rows = np.array([(*request, 0)[:3] for request in requests], float).reshape(-1, 3)
    if ids is not None:
        flat = np.array([id_ for own in ids for id_ in own], np.int64)
        options["prefixes"] = Prefixes(flat, np.cumsum([0, *map(len, ids)]), tokens_per_id)
    lengths = rows[:, :2].astype(np.int64)
    return Workload(rows[:, 2] / 1000, lengths[:, 0], lengths[:, 1], **options)


def serve(cluster, workload, **options):
    """Run, and check that nothing is left on any rank."""
    replay = Replay(cluster, workload, **options)
    records = replay.run()
    check_empty(replay.simulator)
    return records


def check_empty(simulator):
    for pool in simulator.pools:
        for replica in pool.replicas:
            assert replica.load == 0
            for rank in replica.ranks:
                assert rank.kv.free == rank.kv.unpromised == pool.setup.pool.settings.num_blocks
                assert rank.running == rank.placed == rank.transferring == rank.prompt_tokens == 0
                assert rank.waiting_tokens == len(rank.waiting) == 0
                assert not (rank.adapter_slots and rank.adapter_slots.users)
                assert not (rank.kv_pool.cache and rank.kv_pool.cache.references)


def ms(records, column):
    return (records.requests[f"{column}_ps"] / MS).tolist()


def chunks(records):
    """(batch, new tokens, earlier tokens) of each prefill chunk."""
    return records.pools[-1].chunks[["batch", "tokens", "past"]].tolist()
