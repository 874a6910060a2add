"""Scraped latencies beside the predicted ones."""

from dataclasses import replace

import numpy as np
import pytest

from servesim import Server, Traffic, simulate
from servesim.reports.run_report import print_report
from servesim.workload.histogram import Histogram

BOUNDS_S = np.array([0.01, 0.025, 0.05, 0.1, 0.25, 1, np.inf])


def histogram(values_ms):
    values_s = values_ms[~np.isnan(values_ms)] / 1e3
    return Histogram(BOUNDS_S, (values_s[:, None] <= BOUNDS_S).sum(axis=0) * 1.0, values_s.sum())


def test_a_server_that_does_as_predicted_shows_no_error_despite_wide_buckets(capsys, folder):
    server = Server(model="llama-3.1-8b", gpu="h100")
    load = Traffic(input_len="100:2000", output_len="1:30", num_requests=80, request_rate=20)
    first = simulate(server, load)
    ttft_ms, tpot_ms, e2e_ms = vars(first.latencies).values()
    scraped = {"ttft": ttft_ms, "tpot": tpot_ms, "itl": tpot_ms, "e2el": 2 * e2e_ms}
    trace = replace(first.trace, scraped={name: histogram(ms) for name, ms in scraped.items()})
    run = simulate(server, trace)
    versus = run.versus_measured
    assert versus.filter(regex="ttft|tpot", axis=0)["error"].tolist() == pytest.approx([0] * 8)
    assert versus.loc["median_tpot_ms", "measured"] != pytest.approx(run.metrics["median_tpot_ms"])
    assert versus.loc["mean_e2el_ms", "error"] == pytest.approx(-0.5)
    assert versus.loc["mean_itl_ms", "predicted"] == pytest.approx(run.metrics["mean_itl_ms"])
    assert run.to_dict()["versus_measured"].keys() == set(versus.index)
    print_report(run)
    assert capsys.readouterr().out.count("  scraped ") == 4
    run.plot(folder / "out.svg")
    assert "scraped" in (folder / "out.svg").read_text()
