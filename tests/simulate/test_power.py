"""Power and energy, of a step and of a run."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from servesim import Server, Step, Traffic, explain, simulate
from servesim.cost.power import PowerModel, Work
from servesim.engine import PS_PER_S, Role
from servesim.hardware.gpu import bundled_gpus, load_gpu
from servesim.ops import Gemm, Quant
from servesim.results import power
from servesim.results.power import Activity

SMALL = {"model": "qwen3-8b", "gpu": "h100"}
MOE = {"model": "qwen3-30b-a3b", "gpu": "h100"}
H100 = load_gpu("h100").power_w
WITH_POWER = [name for name, gpu in bundled_gpus().items() if gpu.power_w]


def run_of(server, **traffic):
    traffic = {"input_len": 256, "output_len": 64, "num_requests": 32} | traffic
    return simulate(Server(**server), Traffic(**traffic))


def working_j(run):
    """Beyond what holding the model takes."""
    pools = run.power.pools.values()
    return run.power.energy_j - sum(pool.gpu.power_w.loaded * pool.gpu_s for pool in pools)


@given(st.sampled_from(WITH_POWER), st.tuples(*[st.floats(0, 1e16)] * 3), st.floats(1, 10))
def test_power_rises_with_work_from_a_loaded_gpus_to_the_limit(name, rates, more):
    model = PowerModel.of(load_gpu(name))
    none, some, higher = model.watts(np.outer([0, 1, more], rates))
    assert none == model.spec.loaded <= some <= higher + 1e-9
    assert higher <= model.spec.limit + 1e-9


@pytest.mark.parametrize("name", WITH_POWER)
def test_every_gpu_nears_its_limit_in_a_large_product(name):
    ops = explain(Server(model="qwen3-0.6b", gpu=name), Step(prompt_len=2048)).ops
    assert ops["power_w"].max() > 0.6 * load_gpu(name).power_w.limit


def test_a_narrow_format_takes_less_for_the_same_product():
    gpu = load_gpu("b200")
    wide, narrow = (Work.of(Gemm(64, 64, 64, quant), gpu) for quant in (Quant.BF16, Quant.FP8))
    assert narrow.flops == pytest.approx(wide.flops / 2, rel=0.01)


@pytest.mark.parametrize("server", [SMALL, SMALL | {"pp": 2}, MOE | {"attention_dp": 2, "ep": 2}])
def test_a_prefill_draws_more_than_a_decode_and_the_host_nothing_further(server):
    decode, prefill = (
        explain(Server(**server), step) for step in (Step(), Step(prompt_len=4096, prompts=2))
    )
    assert H100.loaded < decode.power_w < prefill.power_w < H100.limit
    ops, host = decode.ops, decode.ops.iloc[-1]
    assert ops["power_w"].between(H100.loaded, H100.limit).all()
    assert host["power_w"] == H100.loaded
    assert host["energy_j"] == pytest.approx(H100.loaded * host["ms"] / 1e3)


def test_a_rank_that_waits_for_anothers_prompt_draws_less():
    server = Server(**MOE, attention_dp=2, ep=2)
    one, both = (explain(server, Step(prompt_len=4096, prompts=n)).ops for n in (1, 2))
    is_product = one["op"] == "gemm"
    assert one["power_w"][is_product].max() < both["power_w"][is_product].max() - 10


def test_a_run_of_like_steps_draws_what_each_of_them_does():
    run = run_of(SMALL, input_len=8, output_len=2048, num_requests=16, concurrency=16)
    step = explain(Server(**SMALL), Step(decodes=16, context_len=1024))
    assert run.metrics["power_w"] == pytest.approx(step.power_w, rel=0.02)


def test_energy_is_power_times_gpus_times_duration():
    figures = run_of(SMALL | {"tp": 2, "replicas": 3}, request_rate=20).metrics
    energy_j = figures["energy_j_per_token"] * figures["total_output_tokens"]
    assert energy_j == pytest.approx(figures["power_w"] * 6 * figures["duration"])


def test_idle_time_adds_only_the_power_of_holding_the_model():
    busy, idle = run_of(SMALL, concurrency=1), run_of(SMALL, request_rate=0.002)
    assert working_j(idle) == pytest.approx(working_j(busy), rel=0.02)
    assert idle.metrics["power_w"] == pytest.approx(H100.loaded, rel=0.01)


def test_a_gpu_that_waits_for_its_host_draws_less_for_more_energy():
    graphs, eager = (
        run_of(SMALL | more, concurrency=4).metrics for more in ({}, {"graph_max_batch": 0})
    )
    assert eager["power_w"] < 0.8 * graphs["power_w"]
    assert eager["energy_j_per_token"] > graphs["energy_j_per_token"]


def test_a_pipeline_shares_one_clients_work_and_is_filled_by_many():
    whole, staged = (run_of(SMALL | {"pp": pp}, concurrency=1) for pp in (1, 2))
    assert working_j(staged) == pytest.approx(working_j(whole), rel=0.15)
    full = run_of(SMALL | {"pp": 2}, concurrency=32, output_len=512, num_requests=64)
    assert full.metrics["power_w"] - H100.loaded > 1.7 * (staged.metrics["power_w"] - H100.loaded)


def test_each_pool_has_its_own_gpus_power():
    run = run_of(SMALL | {"prefill_gpu": "b200", "replicas": 3}, request_rate=0.002)
    by_pool, b200_w = run.power.gpu_w_by_pool, load_gpu("b200").power_w.loaded
    assert by_pool == pytest.approx({Role.PREFILL: b200_w, Role.DECODE: H100.loaded}, rel=0.01)
    assert run.metrics["power_w"] == pytest.approx((b200_w + 3 * H100.loaded) / 4, rel=0.01)


def test_a_starting_replica_is_idle_and_a_stopped_one_draws_nothing():
    run = run_of(SMALL | {"tp": 2}, request_rate=1)
    (pool, _, ran), window = run.pools[Role.SERVER], run.outcomes.window_ps
    late = np.array([tuple(s * PS_PER_S for s in (2, 12, 15, 15))], ran.lifetimes.dtype)
    more = Activity.of(pool, replace(ran, lifetimes=np.append(ran.lifetimes, late)), window)
    further_j = more.energy_j(run.power.constants) - run.power.energy_j
    assert further_j == pytest.approx(2 * (10 * H100.idle + 3 * H100.loaded))


def test_a_steady_state_leaves_out_the_last_requests_that_run_alone():
    load = {"output_len": "16:2048", "num_requests": 256, "concurrency": 128}
    whole, steady = (run_of(SMALL, **load, steady_state=steady) for steady in (False, True))
    assert steady.power.seconds < 0.7 * whole.power.seconds
    assert steady.metrics["power_w"] > whole.metrics["power_w"]
    assert steady.metrics["energy_j_per_token"] < 0.95 * whole.metrics["energy_j_per_token"]


@pytest.mark.parametrize(
    "server",
    [
        SMALL,
        SMALL | {"pp": 2},
        SMALL | {"prefill_replicas": 1, "draft_tokens": 2},
        MOE | {"attention_dp": 2, "ep": 2, "engine": "sglang"},
    ],
)
def test_a_few_steps_stand_for_all(server, monkeypatch):
    load = {"input_len": "16:8000", "output_len": "2:300", "request_rate": 4}
    sampled_w = run_of(server, **load).metrics["power_w"]
    monkeypatch.setattr(power, "SAMPLED_STEPS", 4096)
    assert sampled_w == pytest.approx(run_of(server, **load).metrics["power_w"], rel=0.02)


def test_a_gpu_without_a_known_power_has_no_figures(tmp_path):
    spec = load_gpu("h100").model_dump(mode="json", exclude={"power_w"})
    (path := tmp_path / "gpu.yaml").write_text(yaml.safe_dump(spec))
    result = run_of(SMALL | {"prefill_gpu": str(path)}, request_rate=5).to_dict()
    assert (result["power_w"], result["energy_j_per_token"]) == (None, None)
    assert "power_w" not in result["intervals"]
    step = explain(Server(model="qwen3-8b", gpu=str(path)))
    assert step.power_w is None
    assert step.ops["energy_j"].isna().all()


def test_a_run_that_rejects_everything_has_no_figures():
    figures = run_of(SMALL | {"max_model_len": 64}, request_rate=5).metrics
    assert (figures["power_w"], figures["energy_j_per_token"]) == (None, None)


def test_padded_experts_draw_power_for_their_padding():
    server = MOE | {"gpu": "b200", "quant": "fp8_block"}
    padded, tuned = (
        explain(Server(**server, engine_version=version), Step(decodes=16)).ops.set_index("op")
        for version in ("0.11.1", "0.36.0")
    )
    assert padded.loc["moe", "energy_j"] > 1.9 * tuned.loc["moe", "energy_j"]
    assert padded.loc["moe", "power_w"] > tuned.loc["moe", "power_w"]
