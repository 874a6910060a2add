import json
import os
import shlex
import subprocess
from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from servesim import Deployment, InputError, Search, Server, Traffic, compare, simulate
from servesim.cli.main import app
from servesim.deployment.placement import place
from servesim.deployment.spec import resolve
from servesim.files.bundled import MODEL_SPECS
from tests.launching import environment, script_of, started

SMALL = {"model": "qwen3-8b", "gpu": "h100"}
WIDE = {"model": "deepseek-r1", "gpu": "h200", "attention_dp": 16, "ep": 16}
TIGHT = {"model": "llama-3.1-8b", "gpu": "l4"}
LOAD = {"input_len": "100", "output_len": "5", "num_requests": 100}


@pytest.fixture
def launched(tmp_path):
    return lambda **options: started(script_of(**options), tmp_path)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_each_replica_has_its_own_gpus_and_port_and_the_router_lists_it(launched, engine):
    *servers, router = launched(**SMALL, engine=engine, tp=2, replicas=5, router="prefix-aware")
    places = [(each.node, each.variables["CUDA_VISIBLE_DEVICES"]) for each in servers]
    assert places == [("node0", f"{n},{n + 1}") for n in (0, 2, 4, 6)] + [("node1", "0,1")]
    urls = [f"http://{each.value('--host')}:{each.value('--port')}" for each in servers]
    assert len(set(urls)) == 5
    assert router.words[-6:] == ["--worker-urls", *urls]
    front = [router.value(flag) for flag in ("--host", "--port", "--policy")]
    assert front == ["127.0.0.1", "8000", "cache_aware"]


def test_vllm_spans_nodes_with_one_front_end(launched):
    first, second = launched(**WIDE)
    assert [each.value("--node-rank") for each in (first, second)] == ["0", "1"]
    assert first.value("--master-addr") == second.value("--master-addr") == first.node == "node0"
    assert ["--headless" in each.words for each in (first, second)] == [False, True]
    assert first.value("--port") == "8000"


def test_vllm_pools_have_roles_and_side_channels(launched):
    decode, prefill, router = launched(**SMALL, tp=4, prefill_tp=2, kv_offload_gib=1)
    assert json.loads(decode.value("--kv-transfer-config"))["kv_role"] == "kv_consumer"
    both = json.loads(prefill.value("--kv-transfer-config"))["kv_connector_extra_config"]
    nixl, offload = both["connectors"]
    assert nixl["kv_role"] == "kv_producer"
    assert offload["kv_connector_extra_config"] == {"cpu_bytes_to_use": 2 * 2**30}
    assert len({each.variables["VLLM_NIXL_SIDE_CHANNEL_PORT"] for each in (prefill, decode)}) == 2
    assert router.value("--prefill").endswith(prefill.value("--port"))
    assert router.value("--decode").endswith(decode.value("--port"))


def test_sglang_router_knows_each_bootstrap_port(launched):
    *prefills, _, router = launched(**SMALL, engine="sglang", prefill_replicas=2)
    ports = [each.value("--disaggregation-bootstrap-port") for each in prefills]
    assert len(set(ports)) == 2
    for each, port in zip(prefills, ports, strict=True):
        assert f"--prefill http://127.0.0.1:{each.value('--port')} {port}" in " ".join(router.words)


def test_trtllm_spans_nodes_by_mpi_and_takes_the_rest_from_files(launched, tmp_path):
    prefill, decode, _ = launched(
        **WIDE, engine="trtllm", prefill_replicas=1, dp_balance_timeout=60, kv_offload_gib=1
    )
    assert " ".join(decode.words).startswith(
        "mpirun --allow-run-as-root -n 16 --host node2:8,node3:8 trtllm-llmapi-launch trtllm-serve"
    )
    cache = {"free_gpu_memory_fraction": 0.9, "enable_block_reuse": True, "host_cache_size": 2**30}
    assert yaml.safe_load((tmp_path / prefill.value("--extra_llm_api_options")).read_text()) == {
        "enable_attention_dp": True,
        "attention_dp_config": {"enable_balance": True, "timeout_iters": 60},
        "kv_cache_config": cache,
        "cache_transceiver_config": {"backend": "DEFAULT"},
    }
    router = yaml.safe_load((tmp_path / "servesim-router.yaml").read_text())
    assert (router["hostname"], router["port"]) == ("127.0.0.1", 8000)
    assert router["context_servers"]["urls"] == ["node0:8100"]
    assert router["generation_servers"]["urls"] == ["node2:8100"]


@pytest.mark.parametrize(
    ("options", "vllm", "sglang"),
    [
        ({}, "deepep_v2", "deepep"),
        ({"max_num_batched_tokens": 256}, "deepep_low_latency", "deepep"),
        ({"attention_dp": 8, "ep": 8, "quant": "int4"}, "allgather_reducescatter", "none"),
        ({"gpu": "gb200", "quant": "nvfp4"}, "flashinfer_nvlink_one_sided", "deepep"),
        ({"gpu": "b200"}, "deepep_v2", "deepep"),
        ({"gpu": "mi300x"}, "mori", "mori"),
        ({"gpu": "a100", "quant": "int4"}, "allgather_reducescatter", "none"),
    ],
)
def test_the_all_to_all_is_the_simulated_one_where_the_gpu_has_it(launched, options, vllm, sglang):
    assert launched(**WIDE | options)[0].value("--all2all-backend") == vllm
    assert launched(**WIDE | options, engine="sglang")[0].value("--moe-a2a-backend") == sglang


def test_sglang_gets_the_simulated_fraction_and_room_for_its_slots(launched):
    options = WIDE | {"engine": "sglang", "max_num_seqs": 3200, "draft_tokens": 1}
    server = launched(**options)[0]
    fraction = Deployment(Server(**options)).settings()["gpu_memory_utilization"]
    assert float(server.value("--mem-fraction-static")) == fraction
    assert server.variables["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] == "512"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"engine_version": "0.19", "graph_max_batch": 8}, "--max-cudagraph-capture-size 8"),
        ({"engine_version": "0.19", "prefill_replicas": 1}, '"kv_role": "kv_both"'),
        ({"engine_version": "0.19"}, "--all2all-backend deepep_low_latency"),
        ({"engine": "sglang", "engine_version": "0.5.9"}, "--dp-size 16 --enable-dp-attention"),
        ({"engine": "sglang", "engine_version": "0.5.9"}, "--cuda-graph-max-bs 512"),
        ({"engine": "sglang"}, "--attn-dp-size 16 --moe"),
    ],
)
def test_flags_are_spelled_for_the_release(launched, options, words):
    assert words in " ".join(launched(**WIDE | options)[0].words)


def test_blackwell_keeps_its_own_graphs(launched):
    assert "graph" not in " ".join(launched(model="qwen3-8b", gpu="b200")[0].words)


def test_users_text_stays_text_on_other_nodes(tmp_path):
    folder = tmp_path / 'it\'s $(touch x); a\n`touch x` "model"'
    folder.mkdir()
    spec = yaml.safe_load((MODEL_SPECS / "qwen3-8b.yaml").read_text())
    (folder / "config.json").write_text(json.dumps(spec | {"name": '}"$(touch x)\ntouch x'}))
    for replicas in (1, 2, 9):
        script = script_of(model=str(folder / "config.json"), gpu="h100", replicas=replicas)
        server = started(script, folder, "--api-key", "a $b")[0]
        assert (server.words[2], server.value("--api-key")) == (str(folder), "a $b")
    started(script_of(model=str(folder), gpu="h100", quant="int4"), folder)
    assert not list(tmp_path.rglob("x"))


@pytest.mark.parametrize(
    ("engine", "quant", "checkpoint", "flag"),
    [
        ("vllm", "fp8", "bf16", "fp8"),
        ("trtllm", "fp8", "fp8", None),
        ("vllm", "fp8_block", "bf16", "fp8_per_block"),
        ("sglang", "fp8_block", "fp8_block", "fp8"),
        ("sglang", "nvfp4", "nvfp4", "modelopt_fp4"),
        ("vllm", "int4", "int4", None),
    ],
)
def test_it_asks_for_a_checkpoint_that_gives_the_format(tmp_path, engine, quant, checkpoint, flag):
    script = script_of(**SMALL, engine=engine, quant=quant)
    assert started(script, tmp_path)[0].value("--quantization") == flag
    env = environment(script, tmp_path) | {"MODEL": ""}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode
    assert f"checkpoint in {checkpoint}" in done.stderr
    assert not list((tmp_path / "records").iterdir())


def test_a_failure_stops_every_process(tmp_path):
    script = script_of(**SMALL, replicas=2)
    program = "[[ $0 == *router ]] && { sleep 0.3; exit 7; }; exec sleep 60"
    env = environment(script, tmp_path, program)
    # A survivor would hold the pipe open.
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, timeout=30)
    assert done.returncode == 7


_SIZES = st.sampled_from([1, 2, 3, 4, 8, 16])


@given(_SIZES, _SIZES, _SIZES, _SIZES, st.integers(1, 9), st.sampled_from(["h100", "gb200"]))
def test_no_gpu_is_given_twice(tp, ranks, pp, prefill_tp, replicas, prefill_gpu):
    layout = {"tp": tp, "attention_dp": ranks, "pp": pp, "replicas": replicas}
    pools = resolve(Server(**SMALL, **layout, prefill_tp=prefill_tp, prefill_gpu=prefill_gpu)).pools
    placement, taken = place(pools), Counter()
    for pool, places in zip(pools, placement.replicas, strict=True):
        assert [len(p.nodes) * len(p.gpus) for p in places] == [pool.layout.gpus] * pool.replicas
        assert all(placement.nodes[node] == pool.gpu for p in places for node in p.nodes)
        assert all(p.gpus.stop <= pool.gpu.gpus_per_node for p in places)
        taken.update((node, gpu) for p in places for node in p.nodes for gpu in p.gpus)
    assert set(taken.values()) == {1}


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"tp": 4, "ep": 2}, "--ep 4 or --ep 1"),
        ({"tp": 2, "attention_dp": 2, "engine": "trtllm"}, "--tp 1 --attention-dp 4"),
    ],
)
def test_a_layout_that_the_engine_cannot_start_is_refused(options, remedy):
    with pytest.raises(InputError, match=remedy):
        Deployment(Server(model="qwen3-30b-a3b", gpu="h200", **options))


def test_the_flag_writes_a_runnable_script_with_the_shortened_context(tmp_path):
    server, traffic, path = Server(**TIGHT), Traffic(**LOAD), tmp_path / "start.sh"
    words = ["simulate", *server.arguments(), *traffic.arguments(), "--launch", str(path)]
    assert CliRunner().invoke(app, words).exit_code == 0
    run = simulate(server, traffic)
    assert path.read_text() == run.launch_command + "\n"
    assert os.access(path, os.X_OK)
    context = int(started(shlex.quote(str(path)), tmp_path)[0].value("--max-model-len"))
    assert context == run.to_dict()["settings"]["max_model_len"] < run.deployment.spec.model.context


def test_a_winner_starts_as_it_was_simulated():
    result = compare(Search(**TIGHT, layout="tp=1"), Traffic(**LOAD), workers=1, sweep=False)
    assert result.launch_command == simulate(*result.winner).launch_command
    assert "context is shortened" in result.launch_command


def test_no_winner_gives_no_script(tmp_path):
    words = [*Search(**SMALL, layout="tp=1", tpot_ms=0.5).arguments(), *Traffic(**LOAD).arguments()]
    result = CliRunner().invoke(app, ["compare", *words, "--launch", str(tmp_path / "start.sh")])
    assert result.exit_code == 2
    assert "was not written" in result.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_only_a_checkpoint_without_an_mtp_layer_needs_a_draft_model(engine, tmp_path):
    options = {"gpu": "h200", "engine": engine, "tp": 8, "draft_tokens": 2}
    assert "DRAFT_MODEL" not in script_of(model="deepseek-r1", **options)
    script = script_of(model="qwen3-32b", **options)
    (server,) = started(script, tmp_path, DRAFT_MODEL="my/eagle")
    passed = " ".join([*server.words, *(file.read_text() for file in tmp_path.glob("*.yaml"))])
    assert "my/eagle" in passed
    assert "mtp" not in passed.lower()
