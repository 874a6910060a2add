"""Measures `servesim compare`, and rewrites the figures and the picture in docs/sizing.md.

    python -m benchmarks.compare [report] [speed] [settings] [exhaustive] [picking]

With no argument it runs them all. It exits with 1 if a target is missed. `speed` reads a trace, and
the script that times aisimulate, under $SERVESIM_SHARED (default ../shared).
"""

import csv
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.single_changes import GAIN, better_changes, problem
from benchmarks.speed.meter import of_command, of_peer
from servesim import Demand, Search, compare, simulate
from servesim.calibration.cases import BUNDLED_CASES, Case, read_cases
from servesim.executor.tasks import run_tasks

PAGE = Path(__file__).resolve().parents[1] / "docs" / "sizing.md"

QWEN = "--model qwen3-32b --gpu h200 --gpus 32 --ttft-ms 500 --tpot-ms 20"
LOAD = "--input-len 4000 --output-len 500"
SHARED = Path(os.environ.get("SERVESIM_SHARED", PAGE.parents[2] / "shared"))
AZURE = SHARED / "traces" / "vidur" / "splitwise_conv.csv"
# Each with the most time that it may take, in aisimulate's replays of the Azure trace.
SEARCHES = {
    "Azure conversations at 50 requests/s, Llama-3.3-70B FP8 on three GPUs": (
        f"--model llama-3.3-70b --quant fp8 --trace '{AZURE}' --request-rate 50 --percentile 99 "
        "--gpu h100 --gpu h200 --gpu b200 --price h100=2.5 --price h200=3.5 --price b200=6 "
        "--ttft-ms 1000 --tpot-ms 40",
        5.0,
    ),
    "The `agent` trace, Llama-3.1-8B on 4 H100s": (
        "--model llama-3.1-8b --gpu h100 --gpus 4 --trace agent --ttft-ms 1000 --tpot-ms 50",
        4.8,
    ),
}
SEEDS = range(20)

MAY_DIFFER: dict[str, Callable[[str], bool]] = {
    "layout alone": lambda name: name in ("tp", "ep", "attention_dp"),
    "layout and engine release": lambda name: (
        name in ("tp", "ep", "attention_dp", "engine_version")
    ),
    "layout, release and settings": lambda name: True,
}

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


def report() -> bool:
    image = shlex.quote(str(PAGE.parent / "images" / "compare.png"))
    printed = _command(f"{QWEN} {LOAD} --price 3.5 --plot {image}")
    _publish("report", f"```text\n{printed.partition('Reproduce')[0].strip()}\n```")
    return True


def speed() -> bool:
    peer_s = of_peer(SHARED / "tools" / "peer_replay.sh", AZURE, replicas=1).cpu_s
    rows, met = [], True
    for name, (flags, most) in SEARCHES.items():
        cpu_s = of_command(f"compare {flags} --workers 1").cpu_s
        rows.append((name, round(cpu_s), f"{cpu_s / peer_s:.1f}"))
        met = met and cpu_s <= most * peer_s
    _publish("speed", _table(("Search", "CPU s", f"Replays of {peer_s:.1f} s"), rows))
    return met


def settings() -> bool:
    beaten = dict(zip(SEEDS, run_tasks(_better_changes, SEEDS), strict=True))
    lines = [f"- Problem {seed}: {', '.join(each)}" for seed, each in beaten.items() if each]
    count = f"One changed setting beat the recommendation in {len(lines)} of {len(SEEDS)} problems."
    _publish("settings", "\n".join([count, *lines]))
    return not lines


def exhaustive() -> bool:
    results = run_tasks(_against_exhaustive, list(PROBLEMS))
    header = "Problem", "Candidates", "Goodput, of the best", "CPU s", "Exhaustive CPU s"
    print(_table((*header, "Reproduces", "Holds"), [row for row, _ in results]), flush=True)
    return all(met for _, met in results)


def picking() -> bool:
    """Among runs alike but for their layout, is the one predicted best within 3% of the best?"""
    single = [case for case in read_cases() if case.suite == "single"]
    alike = {name: _alternatives(single, free) for name, free in MAY_DIFFER.items()}
    cases = {
        case.name: case for sets in alike.values() for alternatives in sets for case in alternatives
    }
    ours_ms = dict(zip(cases, run_tasks(_tpot_ms, [*cases.values()]), strict=True))
    rows, rates = [], []
    for name, sets in alike.items():
        ours = fmean(
            _good(min(alternatives, key=lambda c: ours_ms[c.name]), alternatives)
            for alternatives in sets
        )
        peer = fmean(
            _good(min(alternatives, key=lambda c: c.measured["peer_tpot_ms"]), alternatives)
            for alternatives in sets
        )
        chance = fmean(
            fmean(_good(case, alternatives) for case in alternatives) for alternatives in sets
        )
        rows.append((name, len(sets), *(f"{rate:.0%}" for rate in (ours, peer, chance))))
        rates.append(ours)
    header = "Runs differ in", "Sets", "servesim", "AIConfigurator 0.12.0", "A random pick"
    _publish("picking", _table(header, rows))
    return rates[0] >= 0.9


def _alternatives(cases: Sequence[Case], free: Callable[[str], bool]) -> list[list[Case]]:
    """Sets of runs that the peer answers, with one load and GPU count and several layouts."""
    sets: dict[object, dict[object, Case]] = {}
    # Builds that are months apart can follow the same release's defaults.
    rows = csv.DictReader(BUNDLED_CASES.read_text("utf-8").splitlines())
    builds = {row["case"]: row["engine_version"] for row in rows}
    for case in cases:
        if case.measured["peer_tpot_ms"] > 0:
            server = case.server
            settings = case.server_options | {"engine_version": builds[case.name]}
            fixed = tuple(item for item in sorted(settings.items()) if not free(item[0]))
            same = (
                case.group,
                server.tp * server.attention_dp,
                *case.traffic_options.values(),
                fixed,
            )
            sets.setdefault(same, {}).setdefault((server.tp, server.ep, server.attention_dp), case)
    return [list(by_layout.values()) for by_layout in sets.values() if len(by_layout) > 1]


def _good(pick: Case, alternatives: Sequence[Case]) -> bool:
    return pick.measured["tpot_ms"] <= 1.03 * min(case.measured["tpot_ms"] for case in alternatives)


def _command(flags: str) -> str:
    words = [str(Path(sys.executable).with_name("servesim")), "compare", *shlex.split(flags)]
    with TemporaryDirectory() as folder:
        return subprocess.check_output(words, cwd=folder, text=True)


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def _publish(name: str, text: str) -> None:
    print(text, end="\n\n", flush=True)
    block = re.compile(f"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", re.DOTALL)
    PAGE.write_text(block.sub(lambda _: f"\n{text}\n\n", PAGE.read_text("utf-8")), "utf-8")


def _against_exhaustive(name: str) -> tuple[Sequence[object], bool]:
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
    ratio = max(r.efficiency for r in pruned.runs if r.verdict.meets) / max(
        r.efficiency for r in whole.runs if r.verdict.meets
    )
    reproduces = again["output_throughput"] == row["output_throughput"]
    holds = other["p90_ttft_ms"] <= search.ttft_ms and other["p90_tpot_ms"] <= search.tpot_ms
    times_s = round(middle_s - start_s), round(end_s - middle_s)
    checks = ("yes" if passed else "no" for passed in (reproduces, holds))
    cells = name, len(whole.runs), f"{ratio:.1%}", *times_s, *checks
    return cells, bool(GAIN * ratio >= 1 and reproduces and holds)


def _better_changes(seed: int) -> list[str]:
    search, traffic = problem(seed)
    winner = compare(search, traffic, workers=1, sweep=False).winner
    return list(better_changes(search, *winner)) if winner else []


def _tpot_ms(case: Case) -> float:
    return float(simulate(case.server, case.traffic).metrics["mean_tpot_ms"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (report, speed, settings, exhaustive, picking)}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else 1)
