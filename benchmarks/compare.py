"""Measures `servesim compare`. docs/sizing.md quotes what this prints.

    python benchmarks/compare.py [speed] [exhaustive] [picking] [picture]

With no argument it runs the first three, and exits with 1 if a target is missed.
"""

import os
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from servesim import Demand, Search, compare, simulate
from servesim.analysis.cases import Case, read_cases
from servesim.analysis.executor import run_tasks

QWEN = "--model qwen3-32b --gpu h200 --gpus 32 --ttft-ms 500 --tpot-ms 20"
DEEPSEEK = "--model deepseek-r1 --gpu b200 --gpus 64 --ttft-ms 2000 --tpot-ms 50"
LOAD = "--input-len 4000 --output-len 500"
# 20 s and 60 s on two cores, less the start and the drawing, which use one.
CPU_TARGETS_S = {QWEN: 35, DEEPSEEK: 105}

# Each is narrowed only so far that searching all of it takes minutes.
PROBLEMS = {
    "dense, with prefill pools": (
        Search(model="qwen3-32b", gpu="h200", gpus=8, tp=(2, 4), pp=1, ttft_ms=700, tpot_ms=20),
        Demand(input_len="4000", output_len="300"),
    ),
    "MoE, with attention DP": (
        Search(
            model="qwen3-30b-a3b", gpu="h100", gpus=2, pp=1, disaggregate=False, ttft_ms=400,
            tpot_ms=15,
        ),
        Demand(input_len="1000:3000", output_len="100:300"),
    ),
    "two GPUs, by price, SGLang": (
        Search(
            model="llama-3.3-70b", gpu=("h100", "b200"), price=("h100=2", "b200=5"), quant="fp8",
            engine="sglang", gpus=8, tp=(2, 4), pp=1, disaggregate=False, ttft_ms=1000,
            tpot_ms=30,
        ),
        Demand(input_len="500:4000", output_len="50:400", length_distribution="lognormal"),
    ),
    "trace with prefixes, pipelines": (
        Search(model="llama-3.1-8b", gpu="l40s", gpus=2, ttft_ms=2500, tpot_ms=50),
        Demand(trace="rag"),
    ),
    "fewest GPUs, TensorRT-LLM": (
        Search(
            model="gpt-oss-120b", gpu="h200", engine="trtllm", tp=(1, 2), attention_dp=1, ep=1,
            pp=1, ttft_ms=600, tpot_ms=10,
        ),
        Demand(input_len="3000", output_len="200", request_rate=60),
    ),
}  # fmt: skip


def speed() -> bool:
    met = True
    for flags, target_s in CPU_TARGETS_S.items():
        before = os.times()
        _command(f"{flags} {LOAD} --csv all.csv --plot out.png", quiet=True)
        after = os.times()
        cpu_s = sum(after[2:4]) - sum(before[2:4])
        wall_s = after.elapsed - before.elapsed
        print(f"{flags}: {cpu_s:.0f} CPU s (target {target_s}), {wall_s:.0f} s on the clock")
        met &= cpu_s <= target_s
    return met


def exhaustive() -> bool:
    return all(run_tasks(_against_exhaustive, list(PROBLEMS)))


def picking() -> bool:
    """Among runs alike but for their layout, is the one predicted best within 3% of the best?"""
    contests: dict[object, dict[object, Case]] = {}
    for case in read_cases():
        if case.suite == "single":
            server = case.server
            layout = server.tp, server.ep, server.attention_dp
            same = case.group, server.tp * server.attention_dp, *case.traffic_options.values()
            contests.setdefault(same, {}).setdefault(layout, case)
    rivals = [list(by_layout.values()) for by_layout in contests.values() if len(by_layout) > 1]
    cases = [case for group in rivals for case in group]
    rows = pd.DataFrame(
        {
            "contest": [index for index, group in enumerate(rivals) for _ in group],
            "measured": [case.tpot_ms for case in cases],
            "peer": [case.peer_tpot_ms for case in cases],
            "servesim": run_tasks(_tpot_ms, cases),
        }
    )
    rows["good"] = rows["measured"] <= 1.03 * rows.groupby("contest")["measured"].transform("min")
    rates = {}
    for name in ("servesim", "peer"):
        answered = rows.groupby("contest").filter(
            lambda rivals, name=name: rivals[name].count() > 1
        )
        picks = rows.loc[answered.groupby("contest")[name].idxmin(), "good"]
        rates[name] = picks.mean()
        print(f"{name} picks well in {picks.sum()} of {len(picks)} contests: {picks.mean():.0%}")
    print(f"a random pick would in {rows.groupby('contest')['good'].mean().mean():.0%}")
    return bool(rates["servesim"] >= 0.9)


def picture() -> bool:
    """Redraws the image in the docs, and prints the report that goes with it."""
    image = Path(__file__).resolve().parents[1] / "docs" / "images" / "compare.png"
    _command(f"{QWEN} {LOAD} --price 3.5 --plot {shlex.quote(str(image))}", quiet=False)
    return True


def _command(flags: str, quiet: bool) -> None:
    program = Path(sys.executable).with_name("servesim")
    with TemporaryDirectory() as folder:
        words = [str(program), "compare", *shlex.split(flags)]
        subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL if quiet else None)


def _against_exhaustive(name: str) -> bool:
    search, traffic = PROBLEMS[name]
    start_s = time.process_time()
    pruned = compare(search, traffic, workers=1, sweep=False)
    middle_s = time.process_time()
    whole = compare(replace(search, exhaustive=True), traffic, workers=1, sweep=False)
    end_s = time.process_time()

    assert pruned.winner
    (server, load), row = pruned.winner, pruned.measured.iloc[0]
    again = simulate(server, load).metrics
    eased = replace(load, request_rate=0.9 * row["request_rate"], seed=0 if load.trace else 1)
    other = simulate(server, eased).metrics
    ratio = pruned.runs[0].level / whole.runs[0].level
    reproduces = again["output_throughput"] == row["output_throughput"]
    holds = other["p90_ttft_ms"] <= search.ttft_ms and other["p90_tpot_ms"] <= search.tpot_ms
    print(
        f"{name}: {row['name']} has {ratio:.1%} of the goodput of {whole.measured['name'][0]}, "
        f"the best of {len(whole.runs)}, in {middle_s - start_s:.0f} CPU s against "
        f"{end_s - middle_s:.0f}. Reproduces: {reproduces}. Holds at 90% of the load: {holds}.",
        flush=True,
    )
    return bool(ratio >= 0.98 and reproduces and holds)


def _tpot_ms(case: Case) -> float:
    return float(simulate(case.server, case.traffic).metrics["mean_tpot_ms"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, exhaustive, picking, picture)}
    results = [parts[name]() for name in sys.argv[1:] or list(parts)[:3]]
    sys.exit(0 if all(results) else 1)
