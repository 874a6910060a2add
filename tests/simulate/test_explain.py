import numpy as np
import pandas as pd
import pytest

from servesim import Server, Step, Traffic, explain, simulate
from servesim.workload.requests import Prefixes, Workload

EXPLAIN = "explain --model llama-3.1-8b --gpu h100"
DENSE = {"model": "llama-3.1-8b", "gpu": "h100"}
MOE = {"model": "qwen3-30b-a3b", "gpu": "h100"}
SERVERS = {
    "dense": DENSE,
    "host-bound": DENSE | {"model": "qwen3-0.6b", "graph_max_batch": 0},
    "sglang": DENSE | {"engine": "sglang", "tp": 2, "quant": "fp8"},
    "dp": MOE | {"attention_dp": 2, "ep": 2, "engine": "trtllm"},
    "pp": DENSE | {"pp": 3},
    "speculation": {"model": "deepseek-v3.2", "gpu": "b200", "tp": 8, "draft_tokens": 2},
    "prefill pool": DENSE | {"prefill_tp": 2},
    "window": {"model": "gpt-oss-120b", "gpu": "h200"},
    "chunked": {"model": "llama-4-maverick", "gpu": "h200", "tp": 8},
    "recurrent": {"model": "nemotron-h-56b", "gpu": "h200", "tp": 2},
}


def total_ps(server, step):
    ops = explain(server, step).ops
    assert (ops.ms >= 0).all()
    assert ops.share.sum() == pytest.approx(1)
    return pytest.approx(ops.ms.sum() * 1e9, rel=1e-6)


@pytest.mark.parametrize("name", SERVERS)
def test_times_add_up_to_the_steps_of_a_simulated_request(name):
    server = Server(**SERVERS[name])
    run = simulate(server, Traffic(input_len="3000", output_len="2", num_requests=1))
    prefill = run.records.pools[0].batches[0]
    assert prefill["first_ps"] == total_ps(server, Step(prompt_len=3000))
    decode = run.records.pools[-1].batches[0 if run.cluster.link else 1]
    step = Step(decodes=1, context_len=int(decode["context"]))
    assert decode["first_ps"] == total_ps(server, step)


@pytest.mark.parametrize("name", ["dense", "dp", "window"])
def test_times_add_up_to_a_simulated_batch_of_decodes(name):
    server = Server(**SERVERS[name])
    batches = (
        simulate(server, Traffic(input_len="100", output_len="900", num_requests=6))
        .records.pools[-1]
        .batches
    )
    mean_context = batches["context"] / 6
    step = batches[(batches["decodes"] == 6) & (mean_context > 200)][0]
    # Requests start a step or so apart, so the mean context may lie between two whole numbers.
    contexts = np.floor(step["context"] / 6) + np.array([-1, 2])
    low, high = (explain(server, Step(decodes=6, context_len=int(c))).step_ms for c in contexts)
    assert min(low, high) <= step["first_ps"] / 1e9 <= max(low, high)
    assert high == pytest.approx(low, rel=1e-3)


def test_times_add_up_to_a_simulated_step_of_a_decode_and_a_cached_prompt():
    prefixes = Prefixes(np.array([1, 1]), np.array([0, 1, 2]), 1024)
    workload = Workload(
        np.array([0, 1.0]), np.array([1100, 3000]), np.array([900, 1]), prefixes=prefixes
    )
    ran = simulate(Server(**DENSE), workload).records.pools[0]
    mixed = ran.batches[ran.chunks["batch"][1]]
    step = Step(decodes=1, context_len=int(mixed["context"]), prompt_len=3000, cached_len=1024)
    assert mixed["first_ps"] == total_ps(Server(**DENSE), step)


def test_each_op_says_what_bounds_it():
    server = Server(**DENSE, tp=2)
    decode, prefill = (explain(server, step).ops for step in (Step(), Step(prompt_len=4096)))
    assert set(decode.bound[decode.kind.isin(["gemm", "attention"])]) == {"memory"}
    assert set(prefill.bound[(prefill.op == "gemm") & (prefill.layer == "mlp")]) == {"compute"}
    assert set(prefill.bound[prefill.op == "all_reduce"]) == {"network"}
    assert (prefill.roofline_share.dropna() <= 1.5).all()


def test_the_input_of_each_product_is_quantised_once():
    ops = explain(Server(**DENSE, quant="fp8")).ops
    products = ops[(ops.op == "gemm") & ops["shape"].str.contains("fp8")]
    assert ops.calls[ops.op == "quantize"].sum() == products.calls.sum() == 4 * 32


def test_stages_are_merged():
    ops = explain(Server(**DENSE, pp=3)).ops
    assert ops.calls[ops.op == "decode_attention"].tolist() == [32]
    assert ops.calls[ops.op == "send"].tolist() == [2]


def test_your_own_timing_shows_as_measured(slow_tables):
    ops = explain(Server(**DENSE, tables=(slow_tables,))).ops
    [mine] = ops[ops["shape"] == "m=32 n=4096 k=4096 quant=bf16"].itertuples()
    assert mine.source == "measured"
    assert mine.call_us == pytest.approx(1000, rel=0.3)


def test_the_command_prints_and_writes_the_same_step(cli, run, folder):
    flags = "--decodes 8 --context-len 500 --prompt-len 900 --cached-len 100 --prompts 2"
    report = cli(f"{EXPLAIN} {flags} --replicas 2 --csv ops.csv --plot ops.png").stdout
    words, ops = " ".join(report.split()), pd.read_csv("ops.csv")
    assert "8 decodes at a context of 500 and 2 prompts of 900 tokens (100 cached)" in words
    assert "gemm m=1608 n=28672 k=4096 bf16" in words
    assert "decode_attention batch=8 length=500" in words
    assert f"step {ops.ms.sum():.3f} 100%" in words
    assert "--replicas, which only simulate" in words
    assert ops.op.iloc[-1] == "host"
    assert set(ops.source[:-1]) <= {"measured", "interpolated", "estimated"}
    capacity = run("--input-len 900 --output-len 1 --num-requests 1").json["kv_capacity_tokens"]
    assert f"= {capacity:,} tokens per replica" in words
    assert (folder / "ops.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--cached-len 5", "without --prompt-len"),
        ("--prompt-len 5 --cached-len 5", "less than --prompt-len"),
        ("--prompt-len 5 --context-len 5", "add --decodes"),
        ("--prompt-len 5 --decodes 5 --prefill-replicas 1", "prefill pool"),
        ("--prompt-len 9000", "raise --max-num-batched-tokens"),
        ("--decodes 2000 --context-len 10", "raise --max-num-seqs"),
        ("--context-len 200000", "raise --max-model-len"),
        ("--context-len 100000", "tokens of KV"),
        ("--decodes 0", "--decodes is 0"),
        ("--csv no/ops.csv", "no folder"),
    ],
)
def test_a_step_that_cannot_run_is_refused(refused, flags, words):
    assert words in refused(f"{EXPLAIN} {flags}")


def test_a_note_is_printed_once(cli):
    words = " ".join(cli(f"{EXPLAIN} --engine-version 99.0").stdout.split())
    assert words.count("is newer than any that servesim knows") == 1
