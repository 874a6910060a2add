"""Pasted launch commands, and vLLM's spellings of our flags."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from servesim import Deployment, InputError, Measuring, Search, Server, plan_measurements
from servesim.cli.main import app
from servesim.deployment.expansion import expand
from servesim.deployment.launch import launch_script
from servesim.deployment.spec import resolve
from servesim.model import names
from servesim.model.load import load_model

DENSE, MOE = "Qwen/Qwen3-8B", "Qwen/Qwen3-30B-A3B"
VLLM, SGLANG, TRTLLM = f"vllm serve {DENSE}", f"sglang serve {DENSE}", f"trtllm-serve {DENSE}"
LOAD = ["--input-len", "100", "--output-len", "4", "--num-requests", "4", "--concurrency", "2"]
COMPOSE = f"""\
# compose.yaml
services:
  proxy: {{image: nginx, command: [nginx, -g, "daemon off;"]}}
  llm:
    image: vllm/vllm-openai:v0.19.0
    environment: [HF_TOKEN, "HOME=${{HOME}}"]
    deploy: {{replicas: "${{COPIES:-2}}"}}
    command: >
      --model {DENSE} -tp ${{TP:-2}}
        --max-num-seqs 48 -cc '{{"cudagraph_capture_sizes": [8]}}'
"""
KUBERNETES = f"""\
kind: Service
---
kind: Deployment
spec:
  replicas: 3
  template:
    spec:
      initContainers:
      - {{name: fetch, image: vllm/vllm-openai, command: [hf, download, {DENSE}]}}
      containers:
      - name: llm
        image: vllm/vllm-openai
        env: [{{name: SLOTS, value: "48"}}, {{name: HF_TOKEN, valueFrom: {{}}}}]
        args: [{DENSE}, -tp, 2, --max-num-seqs=$(SLOTS), -cc, '{{"cudagraph_capture_sizes": [8]}}']
"""
YARN = """'{"rope_scaling": {"rope_type": "yarn", "factor": 4}}'"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(command, **own):
    return vars(expand(Server(command=command, **{"gpu": "h200"} | own)).options)


def unmodelled(command):
    return resolve(Server(command=command, gpu="h200")).unmodelled


def run(*words):
    return CliRunner().invoke(app, [*words])


def simulated(*words):
    result = run("simulate", *words, *LOAD, "--json", "out.json")
    assert result.exit_code == 0, result.output
    return json.loads(Path("out.json").read_text()), " ".join(result.output.split())


def test_the_sample_commands_give_their_settings(shared):
    for case in json.loads((shared / "samples/commands/commands.json").read_text()):
        for name, text in case.get("files", {}).items():
            Path(name).write_text(text)
        words = ["--command", case["command"], "--model", case["model"], "--gpu", case["gpu"]]
        settings = simulated(*words, *case.get("flags", []))[0]["settings"]
        assert {name: settings[name] for name in case["settings"]} == case["settings"], case["name"]


@pytest.mark.parametrize(
    "command",
    [
        f"{VLLM} -tp=2 --max_num_seqs 48",
        f"{VLLM} -tp 8 --tensor-parallel 2 --max-num-seqs 1 --max-num-seqs=48",
        f"vllm serve --trust-remote-code -tp 2 --max-num-seqs 48 --enable-log-requests {DENSE}",
        f"python3 -u -m vllm.entrypoints.openai.api_server --model {DENSE} -tp 2 --max-num-seqs 48",
        f"uv run /opt/bin/vllm serve --model={DENSE} -tp 2 --max-num-seqs 48 --port $PORT",
        f"docker run -p 1:2 vllm/vllm-openai {DENSE} -tp 2 --max-num-seqs 48",
        f"docker run --entrypoint vllm vllm/vllm-openai serve {DENSE} -tp 2 --max-num-seqs 48",
        f"docker run --entrypoint bash vllm/vllm-openai -c '{VLLM} -tp 2 --max-num-seqs 48'",
        f"echo 'tensor_parallel_size: 2' > a.yml\n{VLLM} --config a.yml --max-num-seqs 48",
        f"cat >a.yaml <<E\nmodel: {DENSE}\nmax-num-seqs: 1\nmax-num-seqs: 48\nE\n"
        "docker run -v $PWD:/etc/v:ro vllm/vllm-openai --config /etc/v/a.yaml -tp 2",
        f"docker run vllm/vllm-openai@sha256:ab {DENSE} -tp 2 --max-num-seqs 48",
        f"(env) me@box:~$ {VLLM} -tp 2 \N{EN DASH}max-num-seqs “48”",
        f"!{VLLM} -tp 2 --max-num-seqs 48",
        f"[Service]\nEnvironment=N=48\nExecStart=/bin/{VLLM} -tp 2 --max-num-seqs $N",
        f'FROM vllm/vllm-openai\nCMD ["{DENSE}", "-tp", "2", \\\n "--max-num-seqs", "48"]',
        f"FROM python\nENV N=48\nENTRYPOINT {VLLM} -tp 2 --max-num-seqs $N",
        COMPOSE,
        KUBERNETES,
        f"command: [sh, -c]\nargs:\n- |\n  N=2\n  {VLLM} -tp $N \\\n  --max-num-seqs 48",
        f"- command: [sglang, serve, {DENSE}]\n  args: [--tp, 2, --max-running-requests=48]",
        f"{SGLANG} --tp 2 --max-running-req 48",
        f"echo 'tp-size: 2' >s.yaml; {SGLANG} --config s.yaml --max-running-requests=48",
        f"{TRTLLM} --tensor_parallel_size 2 --set max_batch_size=48",
        f"echo '{{max_batch_size: 1, tensor_parallel_size: 2}}' >t\n"
        f"{TRTLLM} --max_batch_size 48 --config t",
    ],
)
def test_spellings_of_one_server(command):
    options = read(command)
    assert (options["model"], options["tp"], options["max_num_seqs"]) == ("qwen3-8b", 2, 48)
    assert unmodelled(command) == ()


def _yaml(text):
    return f"{TRTLLM} --extra_llm_api_options <(echo '{text}')"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (VLLM, {"engine": "vllm", "max_model_len": 40960, "engine_version": None}),
        (f"{VLLM} --max-model-len auto", {"max_model_len": None}),
        (f"{VLLM} --max-model-len -1", {"max_model_len": None}),
        (f"{VLLM} --max-model-len 25.6k", {"max_model_len": 25600}),
        (f"{VLLM} --max-model-len 32K", {"max_model_len": 32768}),
        (f"{SGLANG} --context-length 32Ki", {"max_model_len": 32768}),
        (SGLANG, {"engine": "sglang", "max_model_len": None}),
        (f"{VLLM} -dp 2", {"replicas": 2, "attention_dp": 1, "router": "least-loaded"}),
        (f"vllm serve {MOE} -dp 2 -tp 2 -ep", {"replicas": 1, "attention_dp": 2, "ep": 4}),
        (f"vllm serve {MOE} -tp 2 -ep --no-enable-expert-parallel", {"ep": 1}),
        (f"{VLLM} --disable-chunked-pre", {"enable_chunked_prefill": False}),
        (f"{VLLM} --no-enable-prefix-c", {"enable_prefix_caching": False}),
        (f"{VLLM} --no-enable-prefix-caching --enable-prefix-c", {"enable_prefix_caching": True}),
        (f"{VLLM} --enable-chunked-prefill False", {"enable_chunked_prefill": False}),
        (COMPOSE, {"replicas": 2, "engine_version": "0.19.0", "graph_max_batch": 8}),
        (KUBERNETES, {"replicas": 3, "graph_max_batch": 8}),
        (
            f"VLLM_ALL2ALL_BACKEND=deepep_low_latency vllm serve {MOE} -dp 16 -ep",
            {"all2all_backend": "deepep_low_latency"},
        ),
        (
            f"sglang serve {MOE} --tp 8 --dp 8 --enable-dp-attention --enable-deepep-moe",
            {"all2all_backend": "deepep", "ep": 8},
        ),
        (f"{SGLANG} --attention-backend flashmla", {"block_size": 64}),
        (f"{VLLM} --compilation-config 3", {"graph_max_batch": None}),
        (f"{VLLM} -O0", {"graph_max_batch": 0}),
        (f"{VLLM} -cc.cudagraph_mode=NONE", {"graph_max_batch": 0}),
        (f"{VLLM} --enforce-eager --no-enforce-eager", {"graph_max_batch": None}),
        (f"{VLLM} --cudagraph-capture-sizes 1 64 8", {"graph_max_batch": 64}),
        (f"""{VLLM} -cc '{{"cudagraph_capture_sizes":[1,24]}}'""", {"graph_max_batch": 24}),
        (f"{VLLM} --spec-tokens 3 --max-cudagraph-capture-size 64", {"graph_max_batch": 16}),
        (
            f"""{VLLM} -sc '{{"num_speculative_tokens":4}}' -sc '{{"method":"mtp"}}'""",
            {"draft_tokens": 1},
        ),
        (
            f"""{VLLM} -sc.num_speculative_tokens 2 -sc '{{"num_speculative_tokens":4}}'""",
            {"draft_tokens": 2},
        ),
        (f"{VLLM} -tp 2 --kv-offloading-size 64", {"kv_offload_gib": 32}),
        (f"{VLLM} --kv-cache-memory-bytes 9G --block-size 16", {"num_gpu_blocks_override": 4096}),
        (f"{VLLM} --num-gpu-blocks-override 9 --gpu-mem 0.5", {"gpu_memory_utilization": None}),
        (f"{VLLM} -q awq", {"quant": "int4"}),
        (f"{VLLM}-FP8", {"model": "qwen3-8b", "quant": "fp8_block"}),
        ("vllm serve meta-llama/Llama-4-Maverick-17B-128E-Instruct", {"model": "llama-4-maverick"}),
        ("vllm serve /models/DeepSeek-R1-0528 -q fp8", {"model": "deepseek-r1", "quant": None}),
        ("vllm serve nvidia/Llama-3.3-70B-Instruct-FP4 -q modelopt", {"quant": "nvfp4"}),
        (f"docker run vllm/vllm-openai:v0.19.0-cu130 {DENSE}", {"engine_version": "0.19.0"}),
        (f"docker run nvcr.io/nvidia/vllm:25.09-py3 {VLLM}", {"engine_version": None}),
        (f"docker run lmsysorg/sglang:v0.5.9.post1 {SGLANG}", {"engine_version": "0.5.9"}),
        (f"pip install 'sglang[all]==0.5.9'\n{SGLANG}", {"engine_version": "0.5.9"}),
        (f"sglang serve {MOE} --tp 4 --dp 2 --enable-dp-attention", {"tp": 2, "replicas": 1}),
        (f"sglang serve {MOE} --tp 4 --ep 2 --moe-a2a-backend deepep", {"ep": 4}),
        (f"vllm serve {MOE} -dp 16 -ep", {"all2all_backend": "allgather_reducescatter"}),
        (
            f"vllm serve {MOE} -dp 16 -ep --all2all-backend deepep_low_latency --enable-dbo "
            "--enable-eplb --eplb-config.num_redundant_experts 16",
            {
                "all2all_backend": "deepep_low_latency",
                "batch_overlap": True,
                "redundant_experts": 16,
            },
        ),
        (
            "sglang serve deepseek-ai/DeepSeek-R1 --tp 16 --attn-dp-size 16 --ep 16",
            {"all2all_backend": "none", "dp_dense_layers": False, "dp_lm_head": False},
        ),
        (f"{SGLANG} --speculative-algorithm EAGLE3", {"draft_tokens": 3}),
        (f"{SGLANG} --speculative-num-steps 2", {"draft_tokens": None}),
        (f"{SGLANG} --cuda-graph-bs 1 2 40", {"graph_max_batch": 40}),
        (f"""{SGLANG} --cuda-graph-config '{{"decode":{{"max_bs":9}}}}'""", {"graph_max_batch": 9}),
        (f"{SGLANG} --max-total-tokens 50k --mem-frac 0.8", {"num_gpu_blocks_override": 50000}),
        (f"{SGLANG} --max-total-tokens 50M", {"num_gpu_blocks_override": None}),
        (f"{SGLANG} --pp 2 --disable-overlap-schedule", {"pp": 2, "async_scheduling": None}),
        (_yaml("cuda_graph_config: {enable_padding: true}"), {"graph_max_batch": 128}),
        (_yaml("cuda_graph_config: {}"), {"graph_max_batch": None}),
        (_yaml("batch_wait_timeout_iters: 9"), {"batch_wait_steps": None}),
        (_yaml("kv_cache_config: {max_tokens: 6400}"), {"num_gpu_blocks_override": 200}),
        (f"for i in 0 1 2; do {VLLM} --port 800$i & done", {"replicas": 3}),
        (f"{VLLM} -pp 2 -n 2 &\nssh b {VLLM} -pp 2 -n 2 -r 1 --headless", {"replicas": 1}),
        (
            f"{SGLANG} --disaggregation-mode decode --tp 4 &\n"
            + f"{SGLANG} --disaggregation-mode prefill &\n" * 2,
            {"tp": 4, "replicas": 1, "prefill_tp": 1, "prefill_replicas": 2},
        ),
    ],
)
def test_what_a_flag_means(command, expected):
    options = read(command)
    assert {name: options[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("command", "permission"),
    [
        (f"{VLLM} --max-model-len 128k", "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 {}"),
        (f"{VLLM} --max-model-len 128k", "{} --hf-overrides YARN"),
        (f"{SGLANG} --context-length 128k", "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1 {}"),
        (f"{SGLANG} --context-length 128k", "{} --json-model-override-args YARN"),
        (f"{TRTLLM} --max_seq_len 128000", "TLLM_ALLOW_LONG_MAX_MODEL_LEN=1 {}"),
    ],
)
def test_a_context_over_the_models_needs_scaling_or_the_engines_variable(command, permission):
    with pytest.raises(InputError, match="over the model's 40,960"):
        Deployment(Server(command=command, gpu="h200"))
    permitted = permission.format(command).replace("YARN", YARN)
    spec = Deployment(Server(command=permitted, gpu="h200")).spec
    assert (spec.pools[0].max_model_len, spec.unmodelled) == (128_000, ())
    assert f"{spec.pools[0].long_context_variable}=1" in launch_script(spec)


def test_a_hub_id_that_a_spec_lists_gives_that_spec(monkeypatch):
    Path("qwen3-8b.yaml").write_text("hub_ids: [Acme/Chat-FP8]")
    spec = load_model("qwen3-8b").model_copy(update={"hub_ids": ("Acme/Chat-FP8",)})
    monkeypatch.setattr(names, "bundled", lambda _: {"qwen3-8b": Path("qwen3-8b.yaml")})
    monkeypatch.setattr(names, "load_model", lambda _: spec)
    options = read("vllm serve acme/chat-fp8")
    assert (options["model"], options["quant"]) == ("qwen3-8b", None)


def test_sglang_takes_its_own_memory_fraction_with_attention_dp():
    # As SGLang 1.0.1 resolves it on a GPU of 139.8 GiB.
    command = "sglang serve deepseek-ai/DeepSeek-R1 --tp 16 --attn-dp-size 16"
    assert read(command)["gpu_memory_utilization"] == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"tp": 1}, {"tp": 1, "ep": 2}),
        ({"ep": 1}, {"tp": 2, "ep": 1}),
        ({"attention_dp": 4}, {"attention_dp": 4, "ep": 8}),
        ({"enforce_eager": False}, {"graph_max_batch": None}),
        ({"acceptance_rate": 0.5}, {"acceptance_rate": 0.5, "draft_tokens": 2}),
        ({"engine": "sglang"}, {"engine": "sglang", "tp": 2}),
    ],
)
def test_our_own_options_beat_the_command(own, expected):
    command = f"vllm serve {MOE} -tp 2 -dp 2 -ep --enforce-eager --spec-tokens 2"
    options = read(command, **own)
    assert {name: options[name] for name in expected} == expected


def test_a_changed_copy_of_a_server_still_follows_its_command():
    server = replace(Server(command=f"{VLLM} -tp 2 -pp 2", gpu="h100"), pp=1, gpu="h200")
    assert resolve(server).pools[0].layout.label == "TP2"


def test_an_unset_variable_matters_only_until_a_flag_replaces_it():
    command = "vllm serve $MODEL -tp $TP"
    with pytest.raises(InputError, match=r"its model, \$MODEL, is not known here"):
        read(command)
    with pytest.raises(InputError, match=r"-tp is \$TP, which it does not set"):
        read(command, model="qwen3-8b")
    assert read(command, model="qwen3-8b", tp=2)["tp"] == 2


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (f"{VLLM} --seed 1 --dtype half -dcp 1 --no-enable-lora --api-key a b", ()),
        (
            f"{VLLM} --dtype float32 -dcp 2 --fully-sharded-loras",
            ("--dtype", "--fully-sharded-loras", "--dcp in this layout"),
        ),
        (f"{VLLM} --from-a-later-release 3 $EXTRA", ("--from-a-later-release",)),
        (f"{VLLM} -tp 2 --enable-dbo", ("--batch-overlap in this layout",)),
        (f"{VLLM} $EXTRA", ("$EXTRA",)),
        (f"{VLLM} --kv-cache-dtype nvfp4 -q modelopt", ("--kv-cache-dtype", "-q")),
        (f"export VLLM_USE_X=1 VLLM_API_KEY=k OTHER=1; {VLLM}", ("VLLM_USE_X",)),
        (f"{SGLANG} --schedule-policy lpm --enable-metrics", ("--schedule-policy",)),
        (f"{SGLANG} --disable-prefill-cuda-graph", ("--disable-prefill-cuda-graph",)),
        (f"{SGLANG} --disaggregation-mode decode", ("its decode role without the other pool",)),
        (_yaml("{moe_config: {backend: X}, print_iter_log: true}"), ("moe_config.backend",)),
    ],
)
def test_only_what_may_affect_performance_is_named(command, named):
    assert unmodelled(command) == named


def test_reports_name_what_is_not_modelled_and_hold_no_secret():
    words = ["--command", f"{VLLM} --fully-sharded-loras --api-key hunter2", "--gpu", "h100"]
    result, text = simulated(*words)
    assert result["unmodelled_flags"] == ["--fully-sharded-loras"]
    assert "not modelled: --fully-sharded-loras." in text
    assert "hunter2" not in text + json.dumps(result)
    assert "not modelled: --fully-sharded-loras." in run("explain", *words).output


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("python train.py", "starts no server"),
        (f"echo {VLLM}; pkill -f 'vllm serve'; docker pull vllm/vllm-openai", "starts no server"),
        ("services:\n  a: [", "its YAML, line"),
        ("missing.sh", "missing.sh"),
        (f"{VLLM} -tp", "-tp has no value"),
        (f"{VLLM} -tp two", "-tp is 'two', but should be a number"),
        (f"{VLLM} -tp 0", "should be 1 or more"),
        (f"{VLLM} --gpu-memory-utilization 90", "--gpu-memory-utilization is 90"),
        (f"{VLLM} --max-num 4", "--max-num could be"),
        (f"{VLLM} --config absent.yaml", "absent.yaml, which is not here"),
        (f'{VLLM} -sc "$DRAFTS"', r"\$DRAFTS, which it does not set"),
        (f"{VLLM} -ep", "has no experts"),
        (f"{VLLM} &\n{VLLM} -tp 2", "differ in --tp"),
        (f"{VLLM} &\n{SGLANG}", "several kinds"),
        (f"sglang serve {MOE} --tp 4 --attn-dp-size 3", "do not divide"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(command, message):
    with pytest.raises(InputError, match=message):
        read(command)


def test_a_script_finds_the_yaml_file_beside_it_and_neither_is_overwritten():
    Path("run").mkdir()
    Path("run/start.sh").write_text(f'{VLLM} --config "$(dirname "$0")/a.yaml"')
    Path("run/a.yaml").write_text("tensor-parallel-size: 2")
    Path("servesim.yaml").write_text("command: run/start.sh\ngpu: h100")
    assert simulated("--config", "servesim.yaml")[0]["settings"]["tp"] == 2
    assert read(Path("run/start.sh"))["tp"] == 2
    for path in ("run/start.sh", "run/a.yaml"):
        assert run("simulate", "--config", "servesim.yaml", *LOAD, "--json", path).exit_code == 2


def test_a_search_keeps_the_replica_of_a_command_and_leaves_their_number_free():
    command = f"vllm serve {MOE} -tp 2 -ep --fully-sharded-loras"
    search, named, _ = expand(Search(command=command, gpu="h100", gpus=8, tp=(2, 4)))
    assert (search.tp, search.pp, search.replicas, named) == (
        (2, 4),
        (1,),
        (),
        ("--fully-sharded-loras",),
    )
    words = ["--command", command, "--gpu", "h100", "--gpus", "2", "--no-disaggregate"]
    result = run("compare", *words, *LOAD[:4], "--workers", "1", "--max-num-seqs", "8")
    assert "TP2 EP2" in result.output
    assert "not modelled: --fully-sharded-loras." in result.output


def test_measuring_takes_a_command():
    pasted = plan_measurements(Measuring(command=f"{VLLM} -tp 2", dry_run=True))
    assert pasted == plan_measurements(Measuring(model="qwen3-8b", tp=2, dry_run=True))


def test_our_flags_take_vllms_spellings():
    ours = Server(
        model="qwen3-30b-a3b", gpu="h100", tp=2, attention_dp=2, ep=4, graph_max_batch=0,
        kv_cache_dtype="fp8",
    )  # fmt: skip
    theirs = Server(
        model="qwen3-30b-a3b", gpu="h100", tensor_parallel_size=2, data_parallel_size=2,
        enable_expert_parallel=True, enforce_eager=True, kv_cache_dtype="fp8_e4m3",
    )  # fmt: skip
    assert resolve(theirs) == resolve(ours)
    subject = "--model qwen3-30b-a3b --gpu h100 --enforce-eager --kv-cache-dtype fp8_e4m3"
    long = "--tensor-parallel-size 2 --data-parallel-size 2 --enable-expert-parallel"
    for layout in (long, "-tp 2 -dp 2 -ep"):
        settings = simulated(*f"{subject} {layout}".split())[0]["settings"]
        assert settings == Deployment(ours).settings()
    assert resolve(Server(model="qwen3-8b", gpu="h100", data_parallel_size=3)).gpus == 3


@pytest.mark.parametrize(
    "both",
    [
        {"tp": 2, "tensor_parallel_size": 2},
        {"attention_dp": 2, "data_parallel_size": 4},
        {"ep": 2, "enable_expert_parallel": True},
        {"graph_max_batch": 8, "enforce_eager": True},
    ],
)
def test_two_spellings_of_one_option_are_refused(both):
    with pytest.raises(InputError, match=next(iter(both)).replace("_", "-")):
        resolve(Server(model="qwen3-30b-a3b", gpu="h100", **both))
