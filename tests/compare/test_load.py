"""The load that a search scales."""

import numpy as np
import pytest

from servesim import InputError, Search, Traffic
from servesim.search.load import Load

SEARCH = Search(model="qwen3-8b", gpu="h100")
QUICK = "--gpus 1 --max-num-batched-tokens 4096 --max-num-seqs 32 --workers 1"


@pytest.fixture
def trace(tmp_path):
    rows = "".join(f"{row * 500},{2000 + row},20\n" for row in range(5))
    (tmp_path / "t.csv").write_text("arrival_ms,isl,osl\n" + rows)
    return tmp_path / "t.csv"


def test_the_reports_state_the_format_span_and_rate(cli, trace):
    page = trace.with_name("out.html")
    printed = cli(f"compare --model qwen3-8b --gpu h100 {QUICK} --trace {trace} --html {page}")
    said = "table (arrival_ms in ms): 5 requests spanning 2.000 s, at 2 requests/s"
    assert said in printed
    assert said in page.read_text()


@pytest.mark.parametrize(
    ("flags", "rows"),
    [({"num_requests": 2}, [0, 1] * 6), ({"num_requests": 6, "repeat": 2}, [0, 1, 2, 3, 4] * 3)],
)
def test_a_long_run_repeats_only_the_requests_that_were_kept(trace, flags, rows):
    load = Load(Traffic(trace=trace, **flags), SEARCH)
    workload = load.workload(load.traffic(3, 12))
    assert (workload.input_tokens - 2000).tolist() == rows[:12]


@pytest.mark.parametrize("gpus", [None, 2])
def test_an_infinite_rate_is_no_question(ask, gpus):
    with pytest.raises(InputError, match="--request-rate inf"):
        ask(gpus=gpus, request_rate=float("inf"))


@pytest.mark.parametrize("share", [1, 2 / 3, 3 / 13, 0.1])
def test_a_part_of_the_replicas_gets_its_share_of_the_requests(share):
    part = Load(Traffic(input_len="9", output_len="9"), SEARCH).short(5, 1300, share, 0)
    assert len(part) == pytest.approx(1300 * share, abs=1)
    assert part.request_rate == pytest.approx(5 * share, rel=0.02)


def test_a_short_run_has_the_peak_of_prompts_and_that_of_replies(tmp_path):
    lengths = np.full((9_000, 2), 100)
    lengths[1_000:2_000, 0] = lengths[6_000:7_000, 1] = 900
    rows = "".join(f"{at},{prompt},{reply}\n" for at, (prompt, reply) in enumerate(lengths))
    (tmp_path / "t.csv").write_text("arrival_s,input_tokens,output_tokens\n" + rows)
    part = Load(Traffic(trace=tmp_path / "t.csv"), SEARCH).short(4, 3_000, 1, 0)
    assert (part.input_tokens == 900).sum() == (part.output_tokens == 900).sum() == 1_000
    assert (len(part), part.request_rate) == (3_000, pytest.approx(4))
