"""Priorities, queue limits, tiers and LoRA, in launch scripts and in pasted commands."""

import pytest

from servesim import Deployment, Server
from servesim.deployment.launch import launch_script
from servesim.deployment.spec import resolve

LORA = {"max_loras": 3, "max_lora_rank": 32, "max_cpu_loras": 9, "scheduling_policy": "priority"}
TIERS = {"kv_offload_gib": 1e10 / 2**30, "kv_disk_gib": 100}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(**options):
    return launch_script(Deployment(Server(model="qwen3-8b", gpu="h200", **options)).spec)


def read(command, **own):
    return resolve(Server(command=command, model="qwen3-8b", gpu="h200", **own))


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ("vllm", LORA | {"max_num_queued_reqs": 50, "max_num_queued_tokens": 9000}),
        ("sglang", LORA | TIERS | {"max_num_queued_reqs": 50}),
        ("sglang", LORA | {"engine_version": "0.5.9"}),
        ("trtllm", LORA),
    ],
)
def test_a_script_reads_back_as_what_it_was_written_from(engine, options):
    spec = read(script(engine=engine, **options), engine_version=options.get("engine_version"))
    assert spec.pools[0].given.given().items() >= options.items()
    assert spec.unmodelled == ()


@pytest.mark.parametrize("pools", [{}, {"prefill_replicas": 1}])
def test_vllm_s_storage_tiers_have_no_size_until_one_is_given(pools):
    text = script(**TIERS, **pools)
    assert '"secondary_tiers": [{"type": "fs", "root_dir": "kv-disk"}]' in text
    assert any(name.startswith("secondary_tiers") for name in read(text).unmodelled)
    sized = read(text, kv_disk_gib=100)
    assert sized.pools[0].given.given().items() >= TIERS.items()
    assert sized.unmodelled == ()


@pytest.mark.parametrize(
    ("command", "slots"),
    [
        ("vllm serve m --max-loras 4", None),
        ("vllm serve m --enable-lora --lora-modules a=b c=d", 1),
        ("sglang serve m --lora-paths a b", 8),
        ("sglang serve m --enable-lora --max-device-loras 2", 2),
    ],
)
def test_lora_is_on_where_the_engine_would_turn_it_on(command, slots):
    lora = read(command).pools[0].lora
    assert (lora and lora.max_loras) == slots


def test_the_shared_tier_s_folder_is_named_with_its_size():
    text = script(
        engine="sglang", kv_offload_gib=8, kv_shared_gib=500, replicas=2, router="session"
    )
    assert "kv-shared on a file system of 500 GiB" in text
    assert "--policy manual" in text
