"""The loads that public benchmarks send: drawn lengths, repeated prompts and warm caches."""

import numpy as np
import pytest

from servesim import InputError, Server, Traffic, simulate
from servesim.workload.load import build_workload
from servesim.workload.prefixes import reusable_tokens

SERVER = {"model": "llama-3.1-8b", "gpu": "h100", "block_size": 16}
POOL = {"input_len": "200", "output_len": "8", "prefix_len": 800, "num_prefixes": 3}


@pytest.mark.parametrize("seed", range(20))
def test_lengths_have_the_asked_mean_within_their_range(seed):
    random = np.random.default_rng(seed)
    low, mean, high = np.sort(random.integers(1, 5000, 3)).tolist()
    shape = [{}, {"output_sd": mean * random.uniform(0.2, 1.5)}, {"lengths": "chat"}][seed % 3]
    lengths = {"input_len": f"{low}:{high}", "output_len": f"{low}:{high}"}
    load = build_workload(Traffic(**lengths, input_mean=mean, output_mean=mean, seed=seed, **shape))
    for tokens in (load.input_tokens, load.output_tokens):
        assert low <= tokens.min() <= tokens.max() <= high
        assert tokens.mean() == pytest.approx(mean, abs=1)


def test_replies_have_the_asked_deviation():
    traffic = Traffic(input_len="9", output_len="1:9999", output_mean=500, output_sd=200)
    assert build_workload(traffic).output_tokens.std() == pytest.approx(200, rel=0.1)


def test_lengths_are_drawn_in_pairs(tmp_path):
    (tmp_path / "pairs.csv").write_text("input_tokens,output_tokens\n5,50\n7,70\n9,90\n")
    traffic = Traffic(input_len="1:99", output_len="1:99", lengths=tmp_path / "pairs.csv")
    load = build_workload(traffic)
    assert set(load.input_tokens) == {5, 7, 9}
    assert (load.output_tokens == 10 * load.input_tokens).all()


def test_whole_prompts_repeat_and_share_their_prefixes_evenly():
    load = build_workload(Traffic(**POOL, distinct_prompts=6, num_requests=15))
    reusable = reusable_tokens(load).tolist()
    assert sorted(reusable[:6]) == [0, 0, 0, 800, 800, 800]
    assert reusable[6:] == [992] * 9


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_a_warm_cache_serves_every_prompt_from_the_start(engine):
    server = Server(**SERVER, engine=engine)
    traffic = {"distinct_prompts": 6, "num_requests": 12, "request_rate": 2}
    cold, warm = (simulate(server, Traffic(**POOL, **traffic, warm_cache=w)) for w in (False, True))
    assert warm.requests.prefix_hit_tokens.tolist() == [992] * 12
    assert warm.requests.arrival_s.equals(cold.requests.arrival_s)
    assert warm.metrics["mean_ttft_ms"] < cold.metrics["mean_ttft_ms"]


def test_steady_throughput_is_that_of_a_long_run():
    def throughput(requests, steady):
        load = {"input_len": "50", "output_len": "20:400", "concurrency": 32}
        traffic = Traffic(**load, num_requests=requests, steady_state=steady)
        return simulate(Server(**SERVER), traffic).metrics["output_throughput"]

    long_run = throughput(2000, steady=False)
    assert throughput(64, steady=True) == pytest.approx(long_run, rel=0.06)
    assert throughput(64, steady=False) < 0.85 * long_run


def test_routers_that_follow_prefixes_hit_more_than_chance():
    def hits(router):
        server = Server(**SERVER, replicas=4, router=router, num_gpu_blocks_override=400)
        load = POOL | {"num_prefixes": 16, "request_rate": 20, "num_requests": 300}
        run = simulate(server, Traffic(**load))
        assert run.requests.replica.nunique() == 4
        return run.metrics["prefix_hit_tokens"]

    assert 1.3 * hits("random") < min(hits("prefix-estimated"), hits("prefix-aware"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_mean": 500}, "within 1:99"),
        ({"output_sd": 5}, "without --output-mean"),
        ({"warm_cache": True}, "share no prefix"),
        ({"steady_state": True}, "without --concurrency"),
        ({"steady_state": True, "concurrency": 1000}, "more requests than clients"),
        ({"distinct_prompts": 3, "turns": "2"}, "to chats"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        build_workload(Traffic(input_len="1:99", output_len="1:99", **options))
