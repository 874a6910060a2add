"""How well three runs calibrate a server: `python benchmarks/profiles.py [SEEDS]`.

For each large group of the `single` suite, it fits a profile to three runs and simulates the rest.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd

from servesim import Check, validate
from servesim.calibration.cases import Case, read_cases
from servesim.calibration.profile import ProfileFit, fit_profile
from servesim.calibration.runs import MeasuredRun
from servesim.calibration.validation import GROUP, error_summary
from servesim.executor.tasks import run_tasks
from servesim.workload.load import build_workload

LEAST_RUNS, FITTED_RUNS, TIMED_RUNS = 12, 3, 10
TARGETS = "Targets: TPOT 3.5%, TTFT 8%, 15% of groups worse by over a point, ten runs in 30 s."


def large_groups() -> list[list[Case]]:
    groups = defaultdict(list)
    for case in read_cases():
        if case.suite == "single":
            groups[case.group].append(case)
    return [cases for cases in groups.values() if len(cases) >= LEAST_RUNS]


def picks(cases: list[Case], seed: int) -> Iterator[tuple[str, list[Case]]]:
    """Three at random, and one at random from each third of the concurrencies."""
    random = np.random.default_rng([seed, len(cases)])
    order = random.permutation(len(cases))
    yield "random", [cases[index] for index in order[:FITTED_RUNS]]
    by_load = sorted(order, key=lambda index: cases[index].traffic.concurrency)
    yield "spread", [cases[random.choice(part)] for part in np.array_split(by_load, FITTED_RUNS)]


def fit_cases(cases: list[Case]) -> ProfileFit:
    runs = [
        MeasuredRun(case.name, case.server, build_workload(case.traffic), means_ms)
        for case in cases
        for means_ms in [(case.measured["ttft_ms"], case.measured["tpot_ms"])]
    ]
    return fit_profile(runs, workers=1)


def predict_rest(task: tuple[list[Case], int]) -> pd.DataFrame:
    cases, seeds = task
    shipped, frames = validate(cases, Check(workers=1)).results, []
    with TemporaryDirectory() as folder:
        for seed in range(seeds):
            for pick, chosen in picks(cases, seed):
                fit_cases(chosen).save(path := Path(folder, f"{pick}-{seed}.yaml"))
                rest = [case for case in cases if case not in chosen]
                after = validate(rest, Check(profile=path, workers=1)).results
                before = shipped[shipped["case"].isin(after["case"])]
                frames += [
                    frame.assign(pick=pick, seed=seed, stage=stage)
                    for stage, frame in (("before", before), ("after", after))
                ]
    return pd.concat(frames)


def main(seeds: int = 1) -> None:
    groups = large_groups()
    results = pd.concat(run_tasks(predict_rest, [(cases, seeds) for cases in groups]))
    results = results.reset_index(drop=True)
    latencies = ["tpot", "ttft"]
    by_group = error_summary(results, ["pick", "seed", *GROUP, "stage"])[latencies].unstack("stage")
    before, after = (by_group.xs(stage, axis=1, level="stage") for stage in ("before", "after"))
    shown = [f"{name}{part}" for name in latencies for part in ("", "_within", "_half_width")]
    tables = {
        "Median error by group": by_group.groupby(["pick", *GROUP]).mean(),
        "Over all runs predicted": error_summary(results, ["pick", "stage"])[shown],
        "In the median group": by_group.groupby("pick").median(),
        "Groups that get worse": (after > before).groupby("pick").mean(),
        "Groups that get worse by over a point": (after > before + 0.01).groupby("pick").mean(),
    }
    for title, table in tables.items():
        print(f"{title}, in %\n{(100 * table).round(1).to_string()}\n")
    heaviest = sorted(groups[0], key=lambda case: case.traffic.num_requests)[-TIMED_RUNS:]
    start_s = process_time()
    fit_cases(heaviest)
    print(f"A fit on {TIMED_RUNS} runs took {process_time() - start_s:.1f} CPU seconds.\n{TARGETS}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
