"""A recorded vLLM run against its GPU's own layer timings: the scheduler, apart from our tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from servesim import Deployment, Server, engine, ops
from servesim.cost.constants import load_constants
from servesim.hardware.gpu import load_gpu
from servesim.kernels.timing import Source, Timing
from servesim.results.latency import Latencies
from servesim.workload.requests import Workload

GEMMS = {
    (6144, 4096): "qkv_proj",
    (4096, 4096): "o_proj",
    (28672, 4096): "gate_up_proj",
    (4096, 14336): "down_proj",
    (128256, 4096): "lm_head",
}
POINTWISE = {
    ops.Norm: "layernorm",
    ops.Rope: "rotary_emb",
    ops.Activation: "act_fn",
    ops.Sample: "sampler",
}


class ProfileTimer:
    """Every op but attention."""

    def __init__(self, folder):
        per_sequence = pd.read_csv(folder / "per_sequence.csv")
        layers = pd.concat(
            [
                pd.read_csv(folder / "dense.csv"),
                per_sequence.rename(columns={"sequences": "tokens"}),
            ]
        )
        self.layers = dict(list(layers.sort_values("tokens").groupby("layer")))

    def __call__(self, op):
        return Timing(self.microseconds(op) * 1e-6, Source.MEASURED, "profile")

    def microseconds(self, op):
        match op:
            case ops.DecodeAttention() | ops.PrefillAttention() | ops.Copy(width=2048):
                return 1e-3  # `ProfileCost` adds attention, and the cache write that it includes.
            case ops.Gemm():
                layer = GEMMS[op.n, op.k]
            case _:
                layer = POINTWISE.get(type(op), "embedding")
        return np.interp(op.point[0], self.layers[layer].tokens, self.layers[layer].time_us)


class ProfileCost:
    """The profile times a step's prefill and decodes in one kernel, so attention is added whole."""

    spans = ()

    def __init__(self, folder, others):
        self.others, self.grid = others, {}
        rows = pd.read_csv(folder / "attention.csv")
        for chunk, past, decodes, context, time_us in rows.itertuples(index=False):
            by_past = self.grid.setdefault(decodes, {}).setdefault(chunk, {})
            by_past.setdefault(past, {})[context] = time_us
        uneven = pd.read_csv(folder / "skew.csv").query("n >= 64")
        self.unevenness = (uneven.t_skew_us / uneven.t_mean_us).median()

    def step_ps(self, batches):
        # No op is priced under its roofline, so the other ops' step still holds some attention.
        own_ps = self.others.step_ps.__self__._attention_ps(*batches)
        return self.others.step_ps(batches) - own_ps + self.attention_ps(*batches)

    def decode_line(self, batches):
        return self.step_ps(batches), 0, 1

    def attention_ps(self, batch):
        chunk = sum(new for new, _ in batch.chunks)
        past = sum(new * past for new, past in batch.chunks) / (chunk or 1)
        context = batch.context / (batch.decodes or 1)
        layer_us = interpolate(self.grid, batch.decodes, chunk, past, context)
        return round(32 * layer_us * self.unevenness * 1e6)


def interpolate(grid, x, *rest):
    low = max((knot for knot in grid if knot <= x), default=min(grid))
    high = min((knot for knot in grid if knot >= x), default=max(grid))
    values = [interpolate(grid[knot], *rest) if rest else grid[knot] for knot in (low, high)]
    return np.interp(x, [low, high], values)


@pytest.fixture(scope="module")
def replay(shared):
    folder = shared / "validation" / "replay-llama-3.1-8b"
    recorded = pd.read_csv(folder / "requests.csv")
    server = Server(
        model="llama-3.1-8b", gpu="rtx-pro-6000", max_num_seqs=128, max_num_batched_tokens=2048
    )
    constants = replace(load_constants("vllm", load_gpu(server.gpu)), kernel_scale=1, throttle=1)
    cluster = Deployment(server, constants, ProfileTimer(folder / "profile")).cluster()
    workload = Workload(*(recorded[name].to_numpy() for name in recorded.columns[:3]))
    pool = replace(cluster.pools[0], cost=ProfileCost(folder / "profile", cluster.pools[-1].cost))
    records = engine.run(
        engine.Cluster(pool=pool),  # No front end: the record starts at the engine's queue.
        workload,
        computed_tokens=pd.read_csv(folder / "cached_tokens.csv").iloc[:, -1].to_numpy(),
    )
    return Latencies.of(records.requests, workload.output_tokens), recorded


@pytest.mark.parametrize(
    ("name", "within"), [("tpot_ms", 0.03), ("e2e_ms", 0.03), ("ttft_ms", 0.07)]
)
def test_mean_latencies_match_the_record(replay, name, within):
    predicted, recorded = replay
    assert getattr(predicted, name).mean() == pytest.approx(recorded[name].mean(), rel=within)
