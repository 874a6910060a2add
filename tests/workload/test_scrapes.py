"""A load from two scrapes of a server's /metrics, written here as the engines write theirs."""

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from servesim.errors import InputError
from servesim.options.traffic import Traffic
from servesim.workload.load import build_trace
from servesim.workload.prefixes import reusable_tokens

TOKENS = [step * 10**power for power in range(5) for step in (1, 2, 5)][:-1]
SECONDS = [0.01, 0.1, 0.5, 1, 5]
NAMES = {
    "vllm": (
        *("request_prompt_tokens", "request_generation_tokens"),
        *("prefix_cache_hits", "prefix_cache_queries"),
    ),
    "sglang": (
        *("prompt_tokens_histogram", "generation_tokens_histogram"),
        *("cached_tokens", "prompt_tokens"),
    ),
}


class Server:
    def __init__(self, engine="vllm"):
        self.registry = CollectorRegistry()
        prompts, outputs, hits, queries = (f"{engine}:{name}" for name in NAMES[engine])
        shared = {"documentation": "", "labelnames": ["engine"], "registry": self.registry}
        self.histograms = [Histogram(name, buckets=TOKENS, **shared) for name in (prompts, outputs)]
        ttft = f"{engine}:time_to_first_token_seconds"
        self.histograms.append(Histogram(ttft, buckets=SECONDS, **shared))
        self.counters = [Counter(name, **shared) for name in (hits, queries)]

    def serve(self, prompts, outputs, hit_rate=0, ttft_s=0.2):
        for number, (prompt, output) in enumerate(zip(prompts, outputs, strict=True)):
            for histogram, value in zip(self.histograms, (prompt, output, ttft_s), strict=True):
                histogram.labels(number % 2).observe(value)
            for counter, value in zip(self.counters, (hit_rate * prompt, prompt), strict=True):
                counter.labels(number % 2).inc(value)
        return generate_latest(self.registry).decode()


@pytest.fixture
def load(tmp_path):
    def load(before, after, **flags):
        paths = tmp_path / "before.txt", tmp_path / "after.txt"
        for path, text in zip(paths, (before, after), strict=True):
            path.write_text(text)
        return build_trace(Traffic(metrics=paths, **{"scrape_interval_s": 100} | flags))

    return load


@pytest.fixture(scope="module")
def scrapes():
    server = Server()
    return server.serve([7] * 5, [7] * 5, ttft_s=3), server.serve([1024] * 50, [128] * 50, 0.5)


@pytest.mark.parametrize("engine", NAMES)
@pytest.mark.parametrize("hit_rate", [0, 0.3, 0.9])
def test_the_load_has_the_scraped_rate_lengths_and_hits(load, engine, hit_rate):
    server, random = Server(engine), np.random.default_rng(0)
    before = server.serve([40_000] * 9, [1] * 9, 1)
    served = np.ceil(random.lognormal([7, 5], [1.2, 0.8], (600, 2))).T
    workload = load(before, server.serve(*served, hit_rate)).workload
    assert (len(workload), workload.request_rate) == (600, pytest.approx(6))
    for made, real in zip((workload.input_tokens, workload.output_tokens), served, strict=True):
        assert made.mean() == pytest.approx(real.mean(), rel=0.002)
        assert (
            np.searchsorted(TOKENS, np.sort(made)) == np.searchsorted(TOKENS, np.sort(real))
        ).all()
    hits = reusable_tokens(workload).sum() / workload.input_tokens.sum()
    assert hits == pytest.approx(hit_rate, abs=0.005)


@pytest.mark.parametrize("tokens", [1, 1000, 1024, 20_001, 120_000])
def test_the_mean_holds_in_any_bucket(load, tokens):
    server = Server()
    trace = load(server.serve([5], [5]), server.serve([tokens] * 50, [9] * 50))
    assert trace.workload.input_tokens.mean() == pytest.approx(tokens, rel=0.002)


def test_scraped_latencies_hold_for_the_scraped_rate(load, scrapes):
    ttft = load(*scrapes).scraped["ttft"]
    assert (ttft.count, ttft.mean, ttft.quantile(0.5)) == pytest.approx((50, 0.2, 0.3))
    longer = load(*scrapes, duration_s=1000, burstiness=0.5)
    assert (len(longer.workload), longer.scraped.keys()) == (500, {"ttft"})
    faster = load(*scrapes, request_rate=3, num_requests=70)
    assert (len(faster.workload), faster.scraped) == (70, None)
    assert faster.workload.request_rate == pytest.approx(3)


def test_scrapes_may_tell_their_time(load, scrapes):
    def stamped(text, ms):
        return "".join(f"{line} {ms}\n" for line in text.splitlines())

    first_ms = 1_700_000_000_000
    timed = stamped(scrapes[0], first_ms), stamped(scrapes[1], first_ms + 25_000)
    assert load(*timed, scrape_interval_s=None).workload.request_rate == pytest.approx(2)
    own = (
        f"servesim:simulated_seconds_total {s}\n{t}" for s, t in zip((0, 10), scrapes, strict=True)
    )
    assert load(*own, scrape_interval_s=None).workload.request_rate == pytest.approx(5)
    with pytest.raises(InputError, match="Give --scrape-interval-s"):
        load(*scrapes, scrape_interval_s=None)


def test_an_sglang_without_histograms_gives_its_means(load):
    text = (
        'sglang:num_requests_total{{model_name="m"}} {}\n'
        "sglang:prompt_tokens_total {}\nsglang:generation_tokens_total {}\n"
    )
    headers = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n\r\n"
    headers += "sglang:unused_total NaN\n"
    workload = load(headers + text.format(1, 9, 9), text.format(11, 3009, 709)).workload
    assert {*zip(workload.input_tokens, workload.output_tokens, strict=True)} == {(300, 70)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda before, after: (after, before), "falls from .* Give the earlier scrape first"),
        (lambda before, after: (after, after), "No request with known lengths ended"),
        (lambda before, after: (before, "<html>"), "after.txt is not a scrape"),
        (lambda before, after: (before, before + after), "line .* repeats a series"),
        (lambda before, after: (before, Server("sglang").serve([1], [1])), "different engines"),
        (lambda before, after: (before, after.replace("} 0.0", "} x")), "line 3 is not a count"),
        (lambda before, after: (before, after.replace("} 0.0", "} 99")), "does not add up"),
    ],
)
def test_bad_scrapes(load, scrapes, change, message):
    with pytest.raises(InputError, match=message):
        load(*change(*scrapes))
