"""The load that a search scales."""

import pytest

from servesim import InputError, Traffic
from servesim.search.load import Load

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
    workload = Load(Traffic(trace=trace, **flags), 90).lasting(3, 12)
    assert (workload.input_tokens - 2000).tolist() == rows[:12]


@pytest.mark.parametrize("gpus", [None, 2])
def test_an_infinite_rate_is_no_question(ask, gpus):
    with pytest.raises(InputError, match="--request-rate inf"):
        ask(gpus=gpus, request_rate=float("inf"))
