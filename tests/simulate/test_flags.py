"""Every flag of a server takes effect or is refused, from the command line or from a file."""

import re
from dataclasses import fields

import pytest
import typer

from servesim import Server
from servesim.cli.main import app
from servesim.options.base import flag
from servesim.options.server import CommandOptions
from tests.lines import overriding

SIMULATE = "simulate --model llama-3.1-8b --gpu h100"
BURST = "--input-len 1000:2000 --output-len 20:40 --num-requests 32"
STREAM = "--input-len 200:600 --output-len 50:150 --num-requests 60 --request-rate 60"
ALONE = "--input-len 100 --output-len 40 --num-requests 1"
SHARED = "--input-len 64 --output-len 2 --num-requests 40 --prefix-len 1024 --num-prefixes 4"
SHARED += " --concurrency 1"
MOE = "--model qwen3-30b-a3b"
SPLIT = f"{BURST} --prefill-replicas 1"
GATHER = f"{STREAM} --engine trtllm --batch-wait-steps 2 --batch-wait-ratio 0.9"
RANKS = f"{STREAM} {MOE} --engine trtllm --attention-dp 2"
EXPERTS = f"{BURST} {MOE} --engine sglang --attention-dp 4 --ep 4"
SCALED = "--input-len 2000 --output-len 300 --num-requests 1000 --request-rate 16"
SCALED += " --max-num-seqs 32 --autoscaler hpa --startup-s 5"
SPLIT_SCALED = f"{SCALED} --prefill-replicas 1 --max-num-batched-tokens 512"
TIERS = f"{SHARED} --num-gpu-blocks-override 80 --kv-offload-gib 0.01"
ADAPTED = f"{STREAM} --adapters 6 --max-loras 2"
PROFILE = "format: 1\nengine: vllm\ngpu: h100\nconstants: {kernel_scale: 1.4}\n"
URGENT = "arrival_s,input_tokens,output_tokens,priority\n" + "0,99,99,1\n" * 3 + "0,99,1,0\n"

TTFT, TPOT, ITL = "mean_ttft_ms", "mean_tpot_ms", "mean_itl_ms"
KV, HITS = "kv_capacity_tokens", "prefix_hit_tokens"
RISES, FALLS, MOVES = {1}, {-1}, {1, -1}

# For each field: the flags around it, its value, a key of the JSON, and which way that goes.
EFFECTS = {
    "model": (ALONE, "qwen3-32b", TPOT, RISES),
    "gpu": (ALONE, "h200", KV, RISES),
    "quant": (ALONE, "fp8", TPOT, FALLS),
    "engine": (BURST, "sglang", TTFT, MOVES),
    "tp": (ALONE, "2", TPOT, FALLS),
    "ep": (f"{BURST} {MOE} --tp 2", "2", TPOT, MOVES),
    "attention_dp": (f"{BURST} {MOE}", "2", KV, RISES),
    "pp": (BURST, "2", TTFT, FALLS),
    "replicas": (BURST, "2", TTFT, FALLS),
    "prefill_replicas": (SPLIT, "2", TTFT, FALLS),
    "prefill_tp": (SPLIT, "2", TTFT, FALLS),
    "prefill_ep": (f"{SPLIT} {MOE} --tp 2", "2", TTFT, MOVES),
    "prefill_attention_dp": (f"{SPLIT} {MOE}", "2", TTFT, FALLS),
    "prefill_pp": (SPLIT, "2", TTFT, FALLS),
    "prefill_gpu": (SPLIT, "a100", TTFT, RISES),
    "prefill_max_num_batched_tokens": (SPLIT, "64", TTFT, RISES),
    "prefill_all2all_backend": (f"{EXPERTS} --prefill-replicas 1", "deepep", TTFT, MOVES),
    "sampling": (BURST, "top-p", TPOT, RISES),
    "pcp": (f"{BURST} --engine sglang --tp 2", "2", KV, FALLS),
    "dcp": (f"{BURST} {MOE} --tp 8", "2", KV, RISES),
    "dynamic_chunking": (f"{ALONE} --input-len 60000 --engine sglang --pp 4", True, TTFT, FALLS),
    "engine_version": (ALONE, "0.10.0", TPOT, RISES),
    "kv_cache_dtype": (ALONE, "fp8", KV, RISES),
    "max_num_batched_tokens": (BURST, "64", TTFT, RISES),
    "max_num_seqs": (BURST, "2", TTFT, RISES),
    "max_model_len": (BURST, "1500", "failed", RISES),
    "gpu_memory_utilization": (ALONE, "0.5", KV, FALLS),
    "block_size": (f"{ALONE} --num-gpu-blocks-override 100", "128", KV, RISES),
    "num_gpu_blocks_override": (BURST, "300", TTFT, RISES),
    "enable_prefix_caching": (SHARED, False, HITS, FALLS),
    "kv_offload_gib": (f"{SHARED} --num-gpu-blocks-override 80", "4", HITS, RISES),
    "enable_chunked_prefill": (f"{BURST} --max-num-batched-tokens 1500", False, "failed", RISES),
    "async_scheduling": (ALONE, False, TPOT, RISES),
    "graph_max_batch": (f"{ALONE} --model qwen3-0.6b", "0", TPOT, RISES),
    "stream_interval": (ALONE, "10", ITL, RISES),
    "draft_tokens": (ALONE, "2", TPOT, FALLS),
    "acceptance_rate": (f"{ALONE} --draft-tokens 2", "0.1", TPOT, RISES),
    "all2all_backend": (EXPERTS, "deepep", TPOT, MOVES),
    "enable_eplb": (EXPERTS, True, TTFT, FALLS),
    "redundant_experts": (EXPERTS, "32", KV, FALLS),
    "batch_overlap": (f"{EXPERTS} --all2all-backend deepep", True, TPOT, RISES),
    "dp_dense_layers": (f"{EXPERTS} --model deepseek-r1 --gpu b300", False, KV, RISES),
    "dp_lm_head": (EXPERTS, False, KV, RISES),
    "recv_interval": (f"{STREAM} --engine sglang", "30", TTFT, RISES),
    "batch_wait_steps": (GATHER, "30", TTFT, RISES),
    "batch_wait_ratio": (f"{GATHER} --batch-wait-steps 30", "0.01", TTFT, FALLS),
    "dp_balance_timeout": (RANKS, "50", TTFT, RISES),
    "dp_balance_wait": (f"{RANKS} --dp-balance-timeout 50", "40", TTFT, RISES),
    "router": (f"{SHARED} --replicas 4", "prefix-aware", HITS, RISES),
    "kv_transfer_gb_s": (SPLIT, "1", TTFT, RISES),
    "scheduling_policy": ("--max-num-seqs 2 --trace urgent.csv", "priority", TTFT, FALLS),
    "max_num_queued_reqs": (BURST, "8", "failed", RISES),
    "max_num_queued_tokens": (BURST, "9000", "failed", RISES),
    "kv_disk_gib": (TIERS, "4", HITS, RISES),
    "kv_disk_gb_s": (f"{TIERS} --kv-disk-gib 4", "1", TTFT, RISES),
    "kv_shared_gib": (TIERS, "4", HITS, RISES),
    "kv_shared_gb_s": (f"{TIERS} --kv-shared-gib 4", "1", TTFT, RISES),
    "enable_lora": (ALONE, True, KV, FALLS),
    "max_loras": (ADAPTED, "6", TTFT, FALLS),
    "max_lora_rank": (ADAPTED, "128", TPOT, RISES),
    "max_cpu_loras": (f"{SHARED} --adapters 6 --max-loras 2", "6", TTFT, FALLS),
    "autoscaler": (SCALED, "dynamo", "gpu_hours", MOVES),
    "min_replicas": (SCALED, "4", TTFT, FALLS),
    "max_replicas": (SCALED, "1", TTFT, RISES),
    "startup_s": (SCALED, "30", TTFT, RISES),
    "scale_target": (SCALED, "50", TTFT, RISES),
    "scale_metric": (SCALED, "kv-use", TTFT, RISES),
    "scale_for": (f"{SCALED} --autoscaler dynamo", "latency", TTFT, FALLS),
    "prefill_min_replicas": (SPLIT_SCALED, "4", "gpu_hours", MOVES),
    "prefill_max_replicas": (SPLIT_SCALED, "1", "gpu_hours", MOVES),
    "prefill_startup_s": (SPLIT_SCALED, "30", TTFT, MOVES),
    "prefill_scale_target": (SPLIT_SCALED, "100000", "gpu_hours", MOVES),
    "tables": (ALONE, "slow", TPOT, RISES),
    "profile": (ALONE, "profile.yaml", TPOT, RISES),
}
# These are tested in tests/frameworks.
ELSEWHERE = {*(f.name for f in fields(CommandOptions)), "allow_long_context"}


def as_flag(name, value):
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return f"{flag(name)} {value}"


@pytest.mark.usefixtures("slow_tables")
@pytest.mark.parametrize("name", [f.name for f in fields(Server) if f.name not in ELSEWHERE])
def test_a_flag_takes_effect(run, folder, name):
    (folder / "profile.yaml").write_text(PROFILE)
    (folder / "urgent.csv").write_text(URGENT)
    around, value, key, ways = EFFECTS[name]
    given = as_flag(name, value)
    before, after = run(around).json, run(f"{around} {given}").json
    assert after[key] != pytest.approx(before[key])
    assert (1 if after[key] > before[key] else -1) in ways
    assert after["settings"][name] != before["settings"][name]


@pytest.mark.usefixtures("slow_tables")
@pytest.mark.parametrize("step", ["--decodes 2 --context-len 500", "--prompt-len 50"])
def test_explain_shows_each_flags_effect_or_says_that_it_does_not(cli, folder, step):
    def explained(flags):
        flags = re.sub(
            r"--(\w+-len|num-requests|request-rate|num-prefixes|concurrency|adapters|trace) \S+",
            "",
            flags,
        )
        done = cli(overriding(f"explain --model llama-3.1-8b --gpu h100 {flags} {step}"))
        assert done.exit_code == 0, done.output
        return done.stdout.partition("\n\n")[2]

    (folder / "profile.yaml").write_text(PROFILE)
    for name, (around, value, *_) in EFFECTS.items():
        given = as_flag(name, value)
        after = explained(f"{around} {given}")
        # The context limit only decides whether a step is refused.
        assert flag(name) in after or after != explained(around) or name == "max_model_len", name


@pytest.mark.parametrize(
    "flags",
    [
        "--ep 2 --tp 2",
        "--attention-dp 2",
        "--router least-loaded",
        "--kv-transfer-gb-s 10",
        "--acceptance-rate 0.5",
        "--recv-interval 4",
        "--batch-wait-steps 4 --batch-wait-ratio 0.5",
        "--batch-wait-steps 4 --engine trtllm",
        "--dp-balance-timeout 4 --engine trtllm",
        f"--dp-balance-wait 4 --engine trtllm --attention-dp 2 {MOE}",
        "--kv-offload-gib 4 --no-enable-prefix-caching",
        "--gpu-memory-utilization 0.5 --num-gpu-blocks-override 100",
        "--async-scheduling --pp 2 --engine trtllm",
        "--burstiness 0.5",
        "--start-s 5",
    ],
)
def test_a_flag_that_cannot_apply_is_refused(refused, flags):
    message = refused(overriding(f"{SIMULATE} {ALONE} {flags}"))
    assert message.startswith(f"error: {flags.split()[0]} ")


def flags_by_command(command, words=""):
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from flags_by_command(subcommand, f"{words} {word}")
    yield from ((words, each) for each in command.params if each.opts[0].startswith("--"))


def test_every_flag_of_every_command_is_refused_twice_or_says_that_it_repeats(capsys):
    program = typer.main.get_command(app)
    for words, option in flags_by_command(program):
        assert option.multiple == ("Repeatable" in option.help)
        name = option.opts[0]
        again = (option.secondary_opts or [name])[0]
        twice = [name, again] if option.is_flag else [name, "1", f"{again}=1"]
        if not option.multiple:
            assert program([*words.split(), *twice], standalone_mode=False) == 2
            names = " or ".join(dict.fromkeys([name, again]))
            assert capsys.readouterr().err.startswith(f"error: {names} is given twice")


def test_a_value_that_looks_like_a_flag_is_no_repeat(cli, folder):
    assert cli(f"{SIMULATE} {ALONE} --json --json").exit_code == 0
    assert (folder / "--json").exists()


def test_a_json_config_file_is_read_as_a_yaml_one_is(run, refused, folder):
    (folder / "c.json").write_text('{"engine-version": 0.10, "tp": 2}')
    assert run(f"{ALONE} --config c.json").json["settings"]["engine_version"] == "0.10"
    (folder / "c.json").write_text('{"tp": 1, "tp": 2}')
    assert "'tp' is repeated" in refused(f"{SIMULATE} {ALONE} --config c.json")


def test_a_flag_beats_the_config_file(run, folder):
    text = "tp: 2\nmax_num_seqs: 8\nno-enable-prefix-caching: true\njson: ignored.json\n"
    (folder / "c.yaml").write_text(text)
    settings = run(f"{ALONE} --config c.yaml").json["settings"]
    assert (settings["tp"], settings["enable_prefix_caching"]) == (2, False)
    settings = run(f"{ALONE} --tp 1 --config c.yaml --enable-prefix-caching").json["settings"]
    assert (settings["tp"], settings["enable_prefix_caching"]) == (1, True)
    assert settings["max_num_seqs"] == 8
    assert not (folder / "ignored.json").exists()


def test_every_flag_can_come_from_the_config_file(cli, folder, slow_tables):
    text = "model: llama-3.1-8b\ngpu: h100\ntrace: chat\nnum-requests: 5\ntables: slow\n"
    text += "json: a.json\nrequests: a.csv\ntimeline: b.json\nmeasure: false\nplot:\n"
    (folder / "c.yaml").write_text(text)
    assert cli("simulate --config c.yaml").exit_code == 0
    assert all((folder / name).exists() for name in ("a.json", "a.csv", "b.json"))
    assert '"slow"' in (folder / "a.json").read_text()


def test_a_value_in_the_config_file_means_what_it_does_as_a_flag(run, folder):
    text = "Input Len: 10:50\n--output-len: 010\nengine-version: 0.10\nquant: FP8\n"
    (folder / "c.yaml").write_text(text)
    flags = "--input-len 10:50 --output-len 10 --engine-version 0.10 --quant fp8"
    assert run("--config c.yaml --num-requests 9").json == run(f"{flags} --num-requests 9").json


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max-num-seq: 4", "'max-num-seq'. Did you mean max-num-seqs"),
        ("timelines: a.json", "Did you mean timeline"),
        ("tp: yes", "--tp"),
        ("tp: 0", "--tp is 0"),
        ("tp: [1, 2]", "c.yaml: tp holds several values"),
        ("max-num-seqs: 4\nmax_num_seqs: 8", "max-num-seqs twice"),
        ("tp: 1\ntp: 2", "line 2: 'tp' is repeated"),
        ("async-scheduling: true\nno-async-scheduling: true", "async-scheduling twice"),
        ("no-async-scheduling: maybe", "true or false"),
        ("tp: 1\n  pp: 2", "c.yaml, line 2"),
        ("- tp", "keys and values"),
    ],
)
def test_a_bad_config_file_is_refused(refused, folder, text, words):
    (folder / "c.yaml").write_text(text)
    assert words in refused(f"{SIMULATE} {ALONE} --config c.yaml")
