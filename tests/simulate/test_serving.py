"""What is served, what is rejected and what is refused."""

import numpy as np
import pytest

LOAD = "--input-len 100 --output-len 5 --num-requests 4"
SERVER = "--model llama-3.1-8b --gpu h100"


@pytest.mark.parametrize(
    ("flags", "cause", "remedy"),
    [
        (f"--model lama-3.1-8b --gpu h100 {LOAD}", "'lama-3.1-8b'", "mean llama-3.1-8b"),
        (f"--model llama-3.1-8b --gpu hopper {LOAD}", "'hopper'", "h100"),
        (f"--gpu h100 {LOAD}", "--model is required", "servesim list models"),
        (f"{SERVER} --tp 3 {LOAD}", "3", "--tp"),
        (f"--model mixtral-8x7b --gpu h200 --tp 2 --ep 4 {LOAD}", "--ep 4", "lower --ep"),
        (f"{SERVER} --pp 33 {LOAD}", "32 layers", "Lower it"),
        (f"--model llama-3.1-405b --gpu h100 {LOAD}", "does not fit", "Raise --tp"),
        (f"--model qwen3-32b --gpu h100 --prefill-gpu l4 {LOAD}", "prefill pool", "Raise --tp"),
        (f"{SERVER} --quant nvfp4 --engine trtllm {LOAD}", "h100 has no fp4", "another --quant"),
        (f"{SERVER} {LOAD} --request-rate 0", "--request-rate", "greater than 0"),
        (f"{SERVER} {LOAD} --request-rate nan", "--request-rate", "greater than 0"),
        (f"{SERVER} {LOAD} --tables missing", "missing", "calibrate"),
        (f"{SERVER} {LOAD} --replicas 2 --router best", "'best'", "least-loaded"),
        (f"{SERVER} {LOAD} --replicas 1000000", "--replicas", "4096"),
        (f"{SERVER} {LOAD} --plot out.bmp", "out.bmp", ".png"),
        (f"{SERVER} --trace missing.csv", "missing.csv", "Give a path"),
        (SERVER, "Give the load", "--trace"),
    ],
)
def test_bad_input_names_the_cause_and_a_remedy(refused, flags, cause, remedy):
    message = refused(f"simulate {flags}")
    assert cause in message
    assert remedy in message


@pytest.mark.parametrize("cell", ["abc", "", "1.5", "-5"])
def test_a_bad_trace_cell_is_named(refused, trace, cell):
    message = refused(f"simulate {SERVER} {trace((10, 2), (10, cell))}")
    assert "line 3" in message
    assert "output_tokens" in message


def test_a_request_larger_than_the_pool_does_not_block_the_next(run, trace):
    pool = "--engine sglang --max-model-len 4096 --num-gpu-blocks-override 10 --block-size 16"
    out = run(f"{trace((512, 8), (32, 8))} {pool}")
    assert out.requests.status.tolist() == ["rejected: larger than the KV pool", "completed"]
    assert (out.json["completed"], out.json["failed"]) == (1, 1)
    assert "1 rejected: larger than the KV pool" in out.report
    assert out.requests.loc[0, ["ttft_ms", "tpot_ms", "e2e_ms"]].isna().all()


def test_preempted_requests_all_complete(run, trace):
    out = run(f"{trace(*[(100, 2000)] * 20)} --block-size 16 --num-gpu-blocks-override 200")
    assert (out.json["completed"], out.json["total_output_tokens"]) == (20, 40_000)
    assert out.json["preemptions"] == out.requests.preemptions.sum() > 0
    assert out.json["prefix_hit_tokens"] == 0


def test_a_long_prompt_beside_a_long_reply_frees_every_block(run, folder):
    # The last request needs all but vLLM's spare block, so it is served only if nothing leaked.
    rows = "0,2000,2000\n0,10000,10\n900,11199,1\n"
    (folder / "t.csv").write_text("arrival_s,input_tokens,output_tokens\n" + rows)
    pool = "--block-size 16 --num-gpu-blocks-override 701"
    out = run(f"--trace t.csv {pool} --max-num-batched-tokens 2048")
    assert out.json["completed"] == 3


def test_one_request_has_one_gap_fewer_than_tokens(run, trace):
    result = run(trace((100, 5))).json
    assert result["mean_e2el_ms"] == pytest.approx(
        result["mean_ttft_ms"] + 4 * result["mean_tpot_ms"]
    )
    assert result["mean_itl_ms"] == pytest.approx(result["mean_tpot_ms"])


def test_single_token_replies_have_no_tpot(run, trace):
    out = run(f"{trace(*[(100, 1)] * 10)} --plot out.png")
    assert out.requests.e2e_ms.equals(out.requests.ttft_ms)
    assert out.requests.tpot_ms.isna().all()
    assert out.json["mean_tpot_ms"] is out.json["p99_itl_ms"] is None


@pytest.mark.parametrize("load", ["", "--concurrency 1"])
def test_rows_that_cannot_be_served_give_their_reasons(run, trace, load):
    out = run(f"{trace((10, 0), (0, 10), (900, 200), (10, 10))} --max-model-len 1000 {load}")
    words = ["no output", "no input", "context limit", "completed"]
    assert all(word in status for word, status in zip(words, out.requests.status, strict=True))
    assert (out.json["total_input_tokens"], out.json["total_output_tokens"]) == (10, 10)


def test_preemption_lengthens_e2e_but_not_ttft(run, trace):
    load = f"{trace((100, 400), (100, 400))} --block-size 16"
    roomy, tight = (run(f"{load} --num-gpu-blocks-override {n}").requests for n in (100, 40))
    assert tight.preemptions[1] > 0
    assert tight.ttft_ms.equals(roomy.ttft_ms)
    assert tight.e2e_ms[1] > 1.2 * roomy.e2e_ms[1]


@pytest.mark.parametrize("layout", ["", "--replicas 2 --prefill-replicas 2"])
def test_a_run_in_which_nothing_completes_still_reports(run, folder, layout):
    out = run(f"{LOAD} --max-model-len 50 {layout} --plot out.svg --timeline line.json")
    assert (out.json["completed"], out.json["failed"], out.json["output_throughput"]) == (0, 4, 0)
    assert out.json["mean_ttft_ms"] is None
    assert "4 rejected: over the context limit" in out.report
    assert (folder / "out.svg").stat().st_size
    assert (folder / "line.json").stat().st_size


def test_expert_parallelism_changes_tpot(run):
    layout = f"--model qwen3-235b-a22b --gpu h200 --tp 8 {LOAD}"
    tpots = [run(f"{layout} --ep {ep}").json["mean_tpot_ms"] for ep in (1, 8)]
    assert tpots[0] != pytest.approx(tpots[1], rel=1e-3)


def test_collectives_appear_only_above_one_gpu(run):
    assert run(LOAD).json["time_by_op"]["collective"] == 0
    assert run(f"{LOAD} --tp 2").json["time_by_op"]["collective"] > 0


def test_quantising_takes_time_only_in_a_narrow_format(run):
    assert run(f"{LOAD} --quant bf16").json["time_by_op"]["quant"] == 0
    assert run(f"{LOAD} --quant fp8").json["time_by_op"]["quant"] > 0


@pytest.mark.parametrize(
    "load",
    [
        "--input-len 50:900 --output-len 1:60 --request-rate 40 --burstiness 0.4",
        "--input-len 50:400 --output-len 20:60 --turns 1:4 --think-time-s 0.3 --concurrency 6",
        "--input-len 100 --output-len 20 --prefix-len 1024 --num-prefixes 3 --request-rate 30",
    ],
)
def test_an_exported_workload_replays_to_the_same_results(cli, run, load):
    assert cli(f"trace export {load} --num-requests 60 --output load.csv").exit_code == 0
    server = "--replicas 2 --router prefix-aware"
    first, again = run(f"{server} {load} --num-requests 60"), run(f"{server} --trace load.csv")
    assert again.requests.equals(first.requests)
    assert again.json | {"trace": None} == first.json | {"trace": None}


def test_the_requests_file_is_a_trace(run, folder):
    first = run("--input-len 50:900 --output-len 1:60 --request-rate 40 --num-requests 50")
    (folder / "out.csv").rename("first.csv")
    np.testing.assert_allclose(run("--trace first.csv").requests.e2e_ms, first.requests.e2e_ms)
