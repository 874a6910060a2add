"""Priorities, LoRA and autoscaling, with real models."""

from dataclasses import replace

import numpy as np
import pytest

from servesim import Deployment, InputError, Server, Traffic, simulate
from servesim.engine import Batch, run

LLAMA = Server(model="llama-3.1-8b", gpu="h100")
LENGTHS = {"input_len": "500:1500", "output_len": "100:300"}


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_under_overload_an_urgent_sixth_has_under_a_tenth_of_the_ttft(engine):
    classes = [
        {"name": "urgent", "request_rate": 10, "priority": 0},
        {"name": "rest", "request_rate": 50, "priority": 1},
    ]
    traffic = Traffic(**LENGTHS, classes=classes, num_requests=1500)
    server = replace(LLAMA, engine=engine, max_num_seqs=64 if engine == "trtllm" else None)
    without, with_priorities = (
        simulate(replace(server, scheduling_policy=policy), traffic).to_dict()["classes"]
        for policy in (None, "priority")
    )
    assert with_priorities["urgent"]["mean_ttft_ms"] < without["urgent"]["mean_ttft_ms"] / 10


@pytest.mark.parametrize("autoscaler", ["hpa", "dynamo", "llm-d"])
def test_an_autoscaler_saves_gpu_hours_and_a_slower_start_lowers_attainment(autoscaler):
    traffic = Traffic(**LENGTHS, request_rate=1.5, peak_to_trough=10, duration_s=1500)
    server = Server(model="llama-3.1-8b", gpu="l4", router="least-loaded", replicas=4)
    scaled = replace(server, replicas=1, autoscaler=autoscaler, max_replicas=4)
    fixed, quick, slow = (
        simulate(each, traffic, ttft_ms=3000).metrics
        for each in (server, replace(scaled, startup_s=10), replace(scaled, startup_s=300))
    )
    assert quick["gpu_hours"] < 0.9 * fixed["gpu_hours"]
    assert slow["slo_attainment"] < quick["slo_attainment"] - 0.02


def test_an_adapter_has_as_many_values_as_peft_gives_it():
    memory = Deployment(replace(LLAMA, max_loras=3)).pools[0].memory
    assert memory.adapters == 3 * 2 * 41_943_040
    assert memory.kv_pool == pytest.approx(
        Deployment(LLAMA).pools[0].memory.kv_pool - memory.adapters
    )


@pytest.mark.parametrize("model", ["llama-3.1-8b", "qwen3-30b-a3b", "nemotron-h-56b"])
def test_adapters_take_step_time_and_the_ops_show_it(model):
    cost = Deployment(Server(model=model, gpu="b200", max_loras=8)).pools[0].cost
    # The contexts are long, so that no step waits for the host.
    steps = [[Batch(32, 320_000, adapters=n, adapter_tokens=32 * bool(n))] for n in (0, 1, 8)]
    base, one, eight = map(cost.seconds, steps)
    assert base < one < eight < 2 * base
    lora_s = sum(item.seconds for item in cost.itemise(steps[2]) if item.block == "lora")
    assert lora_s == pytest.approx(eight - base)


@pytest.mark.parametrize("layout", [{}, {"pp": 2}, {"prefill_replicas": 1}, {"draft_tokens": 2}])
def test_skipping_equals_stepping_with_adapters(layout):
    traffic = Traffic(**LENGTHS, adapters=5, request_rate=10, num_requests=40)
    skipped = simulate(replace(LLAMA, max_loras=2, **layout), traffic)
    stepped = run(skipped.cluster, skipped.workload, skip_steps=False)
    np.testing.assert_array_equal(skipped.records.requests, stepped.requests)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"autoscaler": "hpa", "min_replicas": 5, "max_replicas": 2}, "--min-replicas 5 is over"),
        ({"autoscaler": "hpa", "replicas": 5, "max_replicas": 2}, "--replicas 5 is over"),
        (
            {"autoscaler": "hpa", "prefill_min_replicas": 5, "max_replicas": 2},
            "In the prefill pool.*--min-replicas 5 is over",
        ),
        ({"autoscaler": "keda"}, "'keda'.*dynamo"),
        ({"max_replicas": 4}, "--max-replicas does not apply without --autoscaler"),
        ({"prefill_startup_s": 4}, "--prefill-startup-s does not apply without --autoscaler"),
        ({"autoscaler": "llm-d", "scale_for": "latency"}, "without --autoscaler dynamo"),
        ({"autoscaler": "hpa", "scale_metric": "waiting"}, "needs a count as --scale-target"),
        ({"kv_disk_gib": 10}, "Give --kv-offload-gib"),
        ({"kv_offload_gib": 1, "kv_disk_gib": 10, "engine": "trtllm"}, "does not apply to trtllm"),
        (
            {"kv_offload_gib": 1, "kv_disk_gib": 9, "kv_shared_gib": 9, "engine": "sglang"},
            "not both",
        ),
        ({"max_num_queued_tokens": 9, "engine": "sglang"}, "without --engine vllm"),
        ({"max_num_queued_reqs": 9, "engine_version": "0.19.0"}, "does not apply to vllm 0.19"),
        ({"max_lora_rank": 8}, "without --enable-lora"),
        ({"max_loras": 2, "max_lora_rank": 24}, "16, 32"),
        ({"max_loras": 4, "max_cpu_loras": 2}, "at least --max-loras"),
        ({"max_loras": 4000}, "Fewer --max-loras"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Deployment(replace(LLAMA, **options)).cluster()
